"""A task owns its head, targets, loss, metrics, decoding, monitored score and report sections."""

# Importing a task's module registers it.
from pointel.tasks import classification, contrastive, regression, segmentation  # noqa: F401
from pointel.tasks.base import Task
from pointel.tasks.registry import build_network, default_settings, task_of, task_type

__all__ = ["Task", "build_network", "default_settings", "task_of", "task_type"]
