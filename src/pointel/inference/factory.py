"""From a model's name, or a run's, to a `Model`."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pointel import models
from pointel.config import ModelSettings, UseSettings, validated
from pointel.errors import PointelError
from pointel.inference.model import Model
from pointel.runtime.run_dir import RunFolder
from pointel.tasks import build_network, default_settings, task_of
from pointel.utils.logging import first_line

_HUB_ID = re.compile(r"(?:hf:)?(?P<id>\w[\w.-]*/\w[\w.-]*)(?:@(?P<revision>[\w./-]+))?")


def create(
    name: str,
    task: str,
    classes: Sequence[str],
    categories: Mapping[str, Sequence[str]],
    given: Mapping[str, Any],
) -> Model:
    """An untrained model. `given` holds the caller's settings."""
    kind = models.with_architectures(ModelSettings)
    usual = {k: v for k, v in default_settings(name, task).items() if k in kind.model_fields}
    settings = validated(kind, usual | models.flattened(given) | {"model": name})
    config = task_of(models.model_config(settings, task)).for_classes(classes, categories)
    return Model(*build_network(config, settings.seed, settings.precision), settings.device)


def resolve(model: Model | str | os.PathLike[str], given: Mapping[str, Any]) -> Model:
    """The model that a public function was given, loaded if it is a name or a path."""
    if not isinstance(model, Model):
        return load(os.fspath(model), given)
    if given:
        raise PointelError(f"give {', '.join(given)} to `load` or `create`, with the model")
    return model


def load(name: str, given: Mapping[str, Any]) -> Model:
    """A run folder, a model that needs no training, or a run on the Hub, tried in that order."""
    use, folder = validated(UseSettings, given), RunFolder(Path(name))
    if not folder.config.exists():
        if spec := models.find_model(name):
            if spec.pretrained:
                return create(name, "pretrain", (), {}, given)
            raise PointelError(
                f"{name}: needs training, so give the run that `pointel train --model {name}` makes"
            )
        # A mistyped run in a folder that is here must not be fetched from a stranger.
        if (found := _HUB_ID.fullmatch(name)) and not Path(name.partition("/")[0]).exists():
            folder = RunFolder(_downloaded(name, found["id"], found["revision"]))
    return Model(*folder.read_network(use), use.device, use.up, folder)


def _downloaded(name: str, repository: str, revision: str | None) -> Path:
    import huggingface_hub

    files = RunFolder(Path())
    wanted = (
        files.config,
        files.weights,
        files.image_model,
        files.metrics,
        files.history,
        files.splits,
    )
    try:
        return Path(
            huggingface_hub.snapshot_download(
                repository, revision=revision, allow_patterns=[file.name for file in wanted]
            )
        )
    except Exception as error:  # the hub client's errors share no base
        raise PointelError(
            f"{name}: is no folder here, and could not be fetched from the Hugging Face Hub "
            f"({first_line(error)}); check the name, the network and `hf auth login`"
        ) from None
