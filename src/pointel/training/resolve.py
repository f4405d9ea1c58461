"""A run's full settings: those given, over a resumed run's, `--init`'s and the model's own."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pointel import models
from pointel.config import FitSettings, PretrainSettings, layered, validated
from pointel.errors import PointelError
from pointel.runtime.distributed import World
from pointel.runtime.run_dir import RunFolder, RunMetadata
from pointel.training.auto import choose
from pointel.training.distill import as_saved
from pointel.training.finetune import inherited_settings
from pointel.utils.logging import logger

# These say how to run the command, not what to learn, so they are not saved with the run.
OF_THE_COMMAND = {"resume", "overwrite", "device", "recipe"}
_MAY_CHANGE_ON_RESUME = OF_THE_COMMAND | {"report", "tensorboard", "skip_bad", "weights"}
# At a low temperature the loss mostly tells single shapes apart, and copies the teacher less.
_WITH_A_TEACHER: dict[str, Any] = {"objective": "cmc", "temperature": 0.7}


def resolve_settings(
    asked: FitSettings, folder: RunFolder, data: Path, world: World
) -> tuple[FitSettings, RunMetadata | None]:
    """The full settings and, if they continue a run in the folder, how that began."""
    kind, given = type(asked), asked.model_dump(mode="json", exclude_unset=True)
    given |= {
        name: str(Path(given[name]).resolve())
        for name in ("init", "probe", "weights")
        if name in given
    }
    if given.get("teacher"):
        given["teacher"] = as_saved(given["teacher"])
    if asked.model == "auto":  # then a resumed run, or the one to start from, has the choice
        given.pop("model", None)
    if asked.resume and (folder.holds_work or folder.config.exists()):
        config, origin = folder.read_config()
        if (config.task == "pretrain") != (kind is PretrainSettings):
            raise PointelError(f"{folder.path}: was made by the other of `train` and `pretrain`")
        if config.image_model:
            given = {"weights": folder.image_model_file(config.image_model)} | given
        if folder.holds_work:
            # A setting that is newer than the run takes the value that does what the run did.
            saved = dict(config.architecture) | ({"balance": 0} if config.classes else {})
            saved |= origin.settings
            before = validated(kind, saved, folder.config).model_dump(mode="json")
            _refuse_changes(folder, before, given)
            return validated(kind, saved | given), origin
        given = layered(origin.settings, given)  # it stopped before its first checkpoint
    folder.check_free(asked.overwrite)
    init = validated(kind, given).init
    if init == folder.path.resolve():
        raise PointelError(f"{folder.path}: is the run to start from; choose another --out")
    task = "pretrain" if kind is PretrainSettings else given.get("task", "classify")
    given = (inherited_settings(init, given, task) if init else {}) | given
    if "model" not in given:
        chosen, reason = choose(validated(kind, given), data, world)
        logger.info(f"Chose {chosen['model']}: {reason}")
        given = chosen | given
    usual = models.defaults(given["model"], task) | (
        _WITH_A_TEACHER if given.get("teacher") else {}
    )
    return validated(kind, usual | given), None


def _refuse_changes(folder: RunFolder, before: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    changed = [
        f"{name} was {before[name]} and is now {value}"
        for name, value in given.items()
        if name not in _MAY_CHANGE_ON_RESUME and value != before[name]
    ]
    if changed:
        raise PointelError(
            f"{folder.path}: cannot resume with other settings ({'; '.join(changed)}); "
            "leave them out, or start a new run with --init"
        )
