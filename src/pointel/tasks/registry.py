"""The table from a task's name to its class, and the one place where networks are built."""

from typing import Any, TypeVar

import torch

from pointel.config import ModelConfig, Precision
from pointel.errors import PointelError
from pointel.models import model_spec
from pointel.models.backbones.backbone import backbone_of
from pointel.models.base import Encoder
from pointel.models.fused import optimize
from pointel.models.heads import Network
from pointel.tasks.base import Task

TaskType = TypeVar("TaskType", bound=type[Task])
TASKS: dict[str, type[Task]] = {}


def register_task(task: TaskType) -> TaskType:
    TASKS[task.name] = task
    return task


def task_type(name: str) -> type[Task]:
    if name not in TASKS:
        raise PointelError(f"unknown task {name!r}; choose one of {', '.join(TASKS)}")
    return TASKS[name]


def task_of(config: ModelConfig) -> Task:
    return task_type(config.task)(config)


def default_settings(model: str, task: str) -> dict[str, Any]:
    """The settings whose defaults differ for this task, and for this model on it."""
    spec = model_spec(model)
    return task_type(task).defaults(spec) | dict(spec.defaults.get(task, {}))


def build_network(
    config: ModelConfig, seed: int = 0, precision: Precision = "auto"
) -> tuple[ModelConfig, Network]:
    """The encoder with its task's head, and the config with the image model's checksum added."""
    task = task_of(config)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        encoder = task.spec.encoder(config)
        if not (isinstance(encoder, Encoder) and hasattr(encoder, "num_features")):
            raise PointelError(
                f"{config.model}: its encoder must be a pointel.Encoder that sets num_features"
            )
        network = task.with_head(encoder)
    for module in network.modules():
        if isinstance(module, Encoder):
            module.precision = precision
    if backbone := backbone_of(network):
        config = config.model_copy(update={"image_model": backbone.source})
    return config, optimize(network)
