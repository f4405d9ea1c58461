"""From a model's name, or a run's, to a `Model`."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pointel import models
from pointel.config import LoadSettings, ModelConfig, ModelSettings, PretrainSettings, validated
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
    kind: type[ModelSettings] = ModelSettings,
) -> Model:
    """An untrained model. `given` holds the caller's settings, which are of this `kind`."""
    kind = models.with_architectures(kind)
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


def with_pose(given: Mapping[str, Any], rotate: str | None, size: bool) -> dict[str, Any]:
    """`load`'s settings, from the keywords of a function whose own `inputs` are shapes."""
    return {
        **given,
        **({"rotate": rotate} if rotate else {}),
        **({"inputs": ["size"]} if size else {}),
    }


def load(name: str, given: Mapping[str, Any]) -> Model:
    """A run folder, a model that needs no training, or a run on the Hub, tried in that order."""
    use, folder = validated(LoadSettings, given), RunFolder(Path(name))
    if not folder.config.exists():
        if spec := models.find_model(name):
            if spec.pretrained:
                chosen = use.model_dump(exclude_none=True)
                return create(name, "pretrain", (), {}, chosen, PretrainSettings)
            raise PointelError(
                f"{name}: needs training, so give the run that `pointel train --model {name}` makes"
            )
        # A mistyped run in a folder that is here must not be fetched from a stranger.
        if (found := _HUB_ID.fullmatch(name)) and not Path(name.partition("/")[0]).exists():
            folder = RunFolder(_downloaded(name, found["id"], found["revision"]))
    config, network = folder.read_network(use)
    if not fits(config, use):
        raise PointelError(
            f"{name}: keeps the orientation and the inputs that it was trained with; leave out "
            "--rotate and --inputs, or give them with builtin as the model"
        )
    return Model(config, network, use.device, use.up, folder)


def fits(config: ModelConfig, use: LoadSettings) -> bool:
    """Whether a saved model treats rotation and inputs as `use` asks, if it asks."""
    is_invariant = not getattr(config.architecture, "upright", True)
    same_inputs = not use.inputs or set(use.inputs) == set(config.preparation.inputs)
    return same_inputs and (use.rotate is None or (use.rotate == "any") == is_invariant)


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
            f"({first_line(error)}); check the name, your connection and `hf auth login`"
        ) from None
