"""A whole `train` or `pretrain` command: settings, data, the loop, and the finished run."""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from pointel.config import (
    FitSettings,
    ModelConfig,
    PretrainSettings,
    UseSettings,
    validated,
    with_recipe,
)
from pointel.data.manifest import Manifest, ManifestEntry, changes, labels_seen, learned_from
from pointel.data.splits import Splits
from pointel.errors import PointelError
from pointel.inference.model import Model
from pointel.models.backbones.backbone import load_trained, trained_weights
from pointel.reporting.budget import Budget
from pointel.reporting.run_report import report_after_training
from pointel.runtime.batching import infer_rows
from pointel.runtime.distributed import World
from pointel.runtime.run_dir import RunFolder, RunMetadata
from pointel.tasks.base import EvalResult, Supervised, Task
from pointel.tasks.classification import Classification
from pointel.tasks.contrastive import ContrastiveLearning
from pointel.tasks.setup import build_task
from pointel.training.distill import Teacher
from pointel.training.finetune import load_pretrained, require_same_image_model
from pointel.training.linear_probe import solve
from pointel.training.progress import require_tensorboard
from pointel.training.resolve import OF_THE_COMMAND, resolve_settings
from pointel.training.trainer import Trainer
from pointel.utils.logging import abridged, logger


def fit(
    kind: type[FitSettings], data: Path, out: Path, keywords: Mapping[str, Any], started: float
) -> Model:
    folder = RunFolder(out)
    is_resumed = "recipe" in keywords and keywords.get("resume") and folder.holds_work
    if is_resumed and kind is not PretrainSettings and folder.read_config()[0].parts:
        keywords = {"task": "segment", **keywords}  # which a recipe depends on
    given = with_recipe(kind, keywords)
    asked = validated(kind, given)
    world = World(asked.device)
    settings, resumed = world.on_main_process(lambda: resolve_settings(asked, folder, data, world))
    if settings.tensorboard:
        require_tensorboard()
    inherited = world.on_main_process(lambda: _inherited(settings, folder if resumed else None))
    teacher = None
    if isinstance(settings, PretrainSettings) and settings.teacher:
        teacher = Teacher(settings, world)
        inherited += [] if resumed else teacher.labels_seen
    config, task, record = build_task(data, settings, inherited)
    if teacher and not resumed:
        settings = teacher.fit_into_minutes(task.dataset, task.rows, started)
    origin = resumed or _start(settings, config, task, data)
    if settings.init and not resumed:
        world.on_main_process(lambda: _note_pretraining_overlap(settings, record))
    for value in task.frozen:  # not sooner, as `load_pretrained` counts what can be trained
        value.requires_grad_(False)
    budget = Budget.after_training(settings.minutes)
    shapes = {split: len(record[split]) for split in Splits._fields}

    with ExitStack() as stack:

        def enter() -> bool:
            """Takes the folder. Returns whether there is training left to do."""
            stack.enter_context(folder.claimed())
            if not resumed:
                folder.check_free(settings.overwrite)
                folder.begin(config, origin, record, settings.self_contained)
                return True
            require_same_image_model(out, folder.read_config()[0], config)
            if changed := changes(folder.read_splits(), record):
                raise PointelError(
                    f"{out}: cannot resume, as {data} has changed ({'; '.join(changed)}); "
                    "restore the data, or start again with --overwrite"
                )
            return not folder.is_finished

        if world.on_main_process(enter):
            if teacher and isinstance(task, ContrastiveLearning):
                task.learn_from(teacher.features(task.dataset, task.rows))
            _announce(config, task, shapes, world)
            reserved = budget.reserve(task, bool(origin.init)) if settings.report else 0
            trained, tested = _train(task, settings, folder, world, started, reserved)
            metrics = {"shapes": shapes, "init": origin.init, **trained}
            metrics["test"] = tested and tested.scores
            if tested:
                world.on_main_process(lambda: folder.write_outputs(tested.outputs))
            world.on_main_process(lambda: folder.finish(task.network, metrics))
        else:
            logger.info(f"{out} is already finished")
            use = UseSettings(weights=settings.weights)
            finished = world.on_main_process(lambda: trained_weights(folder.read_network(use)[1]))
            load_trained(task.network, finished)
    for value in task.frozen:
        value.requires_grad_()
    model = Model(config, task.network, str(world.device), folder=folder)
    # Only the first worker's machine need have the folder.
    model.metrics, model.splits = world.on_main_process(folder.read_metrics), record
    # The others wait, as a launcher may end the first worker once one of them has gone.
    if settings.report and not world.on_main_process(lambda: folder.has_report):
        world.on_main_process(lambda: report_after_training(model, folder, task.dataset, budget))
    return model


def _inherited(settings: FitSettings, resumed: RunFolder | None) -> list[ManifestEntry]:
    """The shapes whose labels are already in the weights that the run starts from."""
    donor = resumed or (RunFolder(settings.init) if settings.init else None)
    if not donor:
        return []
    is_supervised = not resumed and donor.read_config()[0].task != "pretrain"
    return labels_seen(donor.read_splits(), is_supervised)


def _note_pretraining_overlap(settings: FitSettings, record: Manifest) -> None:
    assert settings.init
    known = {shape.fingerprint for shape in learned_from(RunFolder(settings.init).read_splits())}
    if count := sum(shape.fingerprint in known for shape in record["test"].values()):
        logger.info(
            f"{settings.init} was pretrained on {count:,} of the test shapes, without their labels."
        )


def _start(settings: FitSettings, config: ModelConfig, task: Task, data: Path) -> RunMetadata:
    # With every size spelled out, the run resumes alike even if the model's preset changes.
    saved = settings.model_dump(mode="json", exclude=OF_THE_COMMAND) | dict(config.architecture)
    if not settings.init:
        return RunMetadata(saved, None, str(data.resolve()))
    report = load_pretrained(settings.init, task.network, config)
    if saved.get("freeze") and (new := [part for part in report["new"] if part != "head"]):
        raise PointelError(
            f"{settings.init}: has no weights for {abridged(new)}; leave out --freeze"
        )
    return RunMetadata(
        saved, report, str(data.resolve()), RunFolder(settings.init).weights_digest()
    )


def _announce(config: ModelConfig, task: Task, shapes: Mapping[str, int], world: World) -> None:
    size = sum(value.numel() for value in task.parameters() if value.requires_grad)
    where = world.device.type if world.size == 1 else f"{world.size} workers"
    counts = ", ".join(f"{count:,} {split}" for split, count in shapes.items() if count)
    logger.info(
        f"Training {config.model} ({size / 1e6:.2f} M parameters) on {where}: {counts} shapes"
    )


def _train(
    task: Task,
    settings: FitSettings,
    folder: RunFolder,
    world: World,
    started: float,
    reserved: float,
) -> tuple[dict[str, Any], EvalResult | None]:
    if isinstance(task, Classification) and task.network.encoder.is_frozen:
        world.on_main_process(lambda: folder.write_history([]))
        return solve(task, world, started, reserved)
    loop = Trainer(task, settings, folder, world)
    state = loop.run(started, reserved)
    world.on_main_process(lambda: folder.write_history(state.history))
    if isinstance(task, Supervised) and state.best:
        task.network.sharpen(state.best.get("sharpness", 1))
    if settings.minutes and state.step < loop.steps_in_epoch:
        logger.info(
            f"{settings.minutes:g} minutes left time for only {state.step} steps: under one epoch"
        )
    metrics = {
        "steps": state.step,
        "epochs": round(state.step / loop.steps_in_epoch, 2),
        "seconds": round(state.seconds, 1),
        "chosen": state.best or (state.history[-1] if state.history else None),
    }
    return metrics, task.test(partial(infer_rows, world=world))
