"""From a model's name, or a run's, to a `Model`."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pointel import models
from pointel.config import ModelSettings, Parts, UseSettings, validated
from pointel.errors import PointelError
from pointel.inference.model import Model
from pointel.runtime.run_dir import RunFolder
from pointel.utils.logging import abridged, first_line

_HUB_ID = re.compile(r"(?:hf:)?(?P<id>\w[\w.-]*/\w[\w.-]*)(?:@(?P<revision>[\w./-]+))?")


def create(
    name: str,
    task: str,
    classes: Sequence[str],
    categories: Mapping[str, Sequence[str]],
    given: Mapping[str, Any],
) -> Model:
    if task not in ("classify", "segment", "pretrain"):
        raise PointelError(f"unknown task {task!r}; choose classify, segment or pretrain")
    if categories and task != "segment":
        raise PointelError('categories apply to task="segment"; leave them out')
    usual = models.defaults(name, task)
    own = {key: value for key, value in usual.items() if key in ModelSettings.model_fields}
    settings = validated(ModelSettings, own | dict(given) | {"model": name})
    objective = usual.get("objective", "both") if task == "pretrain" else None
    parts = _parts(classes, categories) if task == "segment" else None
    config = models.plan(settings, classes, objective, parts)
    return Model(*models.build(config, settings.seed, settings.precision), settings.device)


def _parts(names: Sequence[str], categories: Mapping[str, Sequence[str]]) -> Parts:
    places = {}
    for category, own in categories.items():
        if not own or not set(map(str, own)) <= set(names):
            raise PointelError(f"category {category!r} needs some of the parts {abridged(names)}")
        places[category] = tuple(sorted({names.index(str(part)) for part in own}))
    return Parts(ids=tuple(range(len(names))), categories=places)


def resolve(model: Model | str | os.PathLike[str], given: Mapping[str, Any]) -> Model:
    if not isinstance(model, Model):
        return load(os.fspath(model), given)
    if given:
        raise PointelError(f"give {', '.join(given)} to `load` or `create`, with the model")
    return model


def load(name: str, given: Mapping[str, Any]) -> Model:
    use, folder = validated(UseSettings, given), RunFolder(Path(name))
    if not folder.config.exists():
        family = name.partition(":")[0]
        if family == "views":
            return create(name, "pretrain", (), {}, given)
        if family in models.MODELS:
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
