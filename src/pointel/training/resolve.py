"""A run's settings, resolved once.

From the weakest to the strongest: the defaults, the task's and the model's own, what `auto` chose,
those of the run in `init`, the recipe, and the keywords. A resumed run keeps its saved settings.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pointel import models
from pointel.config import FitSettings, ModelConfig, layered, validated, with_recipe
from pointel.errors import PointelError
from pointel.runtime.distributed import World
from pointel.runtime.run_dir import BUILTIN, RunFolder, RunMetadata
from pointel.tasks import default_settings, task_type
from pointel.training.auto import choose
from pointel.training.distill import as_saved
from pointel.training.finetune import fine_tuning_defaults, inherited_settings
from pointel.utils.logging import logger

Settings = TypeVar("Settings", bound=FitSettings)

# These say how to run the command, not what to learn, so they are not saved with the run.
_NOT_SAVED = {"resume", "overwrite", "device", "recipe"}
_MAY_CHANGE_ON_RESUME = _NOT_SAVED | {"report", "tensorboard", "skip_bad", "weights"}
# At a low temperature the loss mostly tells single shapes apart, and copies the teacher less.
_WITH_A_TEACHER: dict[str, Any] = {"objective": "cmc", "temperature": 0.7}


def asked_settings(
    kind: type[Settings], keywords: Mapping[str, Any], folder: RunFolder
) -> Settings:
    """The keywords over their recipe, checked. Only these count as set."""
    kind = models.with_architectures(kind)
    keywords = models.flattened(keywords)
    if "task" in kind.model_fields and keywords.get("resume") and folder.holds_work:
        saved = folder.read_config()[1].settings
        keywords = {"task": saved.get("task")} | keywords  # which a recipe depends on
    return validated(kind, with_recipe(kind, keywords))


def resolve_settings(
    asked: FitSettings, folder: RunFolder, data: Path, world: World
) -> tuple[dict[str, Any], RunMetadata | None]:
    """The values of the full settings and, if they continue a run in the folder, how that began."""
    kind, given = type(asked), _with_full_paths(asked.model_dump(mode="json", exclude_unset=True))
    if asked.model == "auto":  # then a resumed run, or the one to start from, has the choice
        given.pop("model", None)
    if asked.resume and (folder.holds_work or folder.config.exists()):
        config, metadata = folder.read_config()
        if task_type(config.task).is_supervised != task_type(asked.task).is_supervised:
            raise PointelError(f"{folder.path}: was made by the other of `train` and `pretrain`")
        if config.image_model:
            given = {"weights": folder.image_model_file(config.image_model)} | given
        saved = _with_own_architecture(metadata.settings, config)
        if folder.holds_work:
            # A run of format 1 has no `balance`, and weighed all classes alike.
            saved = ({"balance": 0} if "balance" in kind.model_fields else {}) | saved
            _refuse_changes(folder, validated(kind, saved, folder.config), given)
            return saved | given, metadata
        given = layered(saved, given)  # it stopped before its first checkpoint
    folder.check_free(asked.overwrite)
    task = given.get("task", asked.task)
    if "model" not in given and not given.get("init"):
        chosen, reason = choose(validated(kind, given), data, world)
        logger.info(f"Chose {chosen.get('model') or 'to fine-tune ' + chosen['init']}: {reason}")
        given = chosen | given
    usual = _WITH_A_TEACHER if given.get("teacher") else {}
    if init := given.get("init"):
        if Path(init) == folder.path.resolve():
            raise PointelError(f"{folder.path}: is the run to start from; choose another --out")
        inherited = inherited_settings(Path(init), given, task)
        given = inherited | fine_tuning_defaults(Path(init), task) | given
    return default_settings(given["model"], task) | usual | given, None


def saved_settings(settings: FitSettings, config: ModelConfig) -> dict[str, Any]:
    """Every size is spelled out, so that the run resumes alike even if a default changes."""
    return _with_own_architecture(settings.model_dump(mode="json", exclude=_NOT_SAVED), config)


def _with_own_architecture(settings: Mapping[str, Any], config: ModelConfig) -> dict[str, Any]:
    foreign = models.architecture_names() - {"views"}  # which may be a teacher's
    general = {name: value for name, value in settings.items() if name not in foreign}
    return general | config.architecture.as_settings()


def _with_full_paths(given: dict[str, Any]) -> dict[str, Any]:
    """So that resuming finds them from any folder."""
    for name in "init", "probe", "weights":
        if given.get(name) and RunFolder.named(Path(given[name])).path != BUILTIN:
            given[name] = str(Path(given[name]).resolve())
    return given | ({"teacher": as_saved(given["teacher"])} if given.get("teacher") else {})


def _refuse_changes(folder: RunFolder, saved: FitSettings, given: Mapping[str, Any]) -> None:
    before = saved.model_dump(mode="json")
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
