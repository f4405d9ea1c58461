"""A whole `train` or `pretrain` command: settings, data, the loop, and the finished run."""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from pointel.config import (
    Blueprint,
    FitSettings,
    PretrainSettings,
    UseSettings,
    validated,
    with_recipe,
)
from pointel.data.record import Record, Recorded, changes, labels_seen, learned_from
from pointel.data.splits import Splits
from pointel.engine.inference import infer_rows
from pointel.engine.journal import require_tensorboard
from pointel.engine.loop import Loop
from pointel.engine.run import Origin, RunFolder
from pointel.engine.solve import solve
from pointel.engine.transfer import require_same_image_model, transfer
from pointel.engine.workers import Workers
from pointel.errors import PointelError
from pointel.messages import say, some
from pointel.model import Model
from pointel.models.image.backbone import load_trained, trained_weights
from pointel.reporting.budget import Budget
from pointel.reporting.run_report import report_after_training
from pointel.settling import OF_THE_COMMAND, settle
from pointel.tasks.classify import Classify
from pointel.tasks.contrast import Contrast
from pointel.tasks.setup import build_task
from pointel.tasks.task import Supervised, Task, Tested
from pointel.teaching import Teacher


def fit(
    kind: type[FitSettings], data: Path, out: Path, keywords: Mapping[str, Any], started: float
) -> Model:
    folder = RunFolder(out)
    is_resumed = "recipe" in keywords and keywords.get("resume") and folder.holds_work
    if is_resumed and kind is not PretrainSettings and folder.read_config()[0].parts:
        keywords = {"task": "segment", **keywords}  # which a recipe depends on
    given = with_recipe(kind, keywords)
    asked = validated(kind, given)
    workers = Workers(asked.device)
    settings, resumed = workers.on_first(lambda: settle(asked, folder, data, workers))
    if settings.tensorboard:
        require_tensorboard()
    inherited = workers.on_first(lambda: _inherited(settings, folder if resumed else None))
    teacher = None
    if isinstance(settings, PretrainSettings) and settings.teacher:
        teacher = Teacher(settings, workers)
        inherited += [] if resumed else teacher.labels_seen
    blueprint, task, record = build_task(data, settings, inherited)
    if teacher and not resumed:
        settings = teacher.fit_into_minutes(task.dataset, task.rows, started)
    origin = resumed or _start(settings, blueprint, task, data)
    if settings.init and not resumed:
        workers.on_first(lambda: _note_pretraining_overlap(settings, record))
    for value in task.frozen:  # not sooner, as `transfer` counts what can be trained
        value.requires_grad_(False)
    budget = Budget.after_training(settings.minutes)
    shapes = {split: len(record[split]) for split in Splits._fields}

    with ExitStack() as stack:

        def enter() -> bool:
            """Takes the folder. Returns whether there is training left to do."""
            stack.enter_context(folder.claimed())
            if not resumed:
                folder.check_free(settings.overwrite)
                folder.begin(blueprint, origin, record, settings.self_contained)
                return True
            require_same_image_model(out, folder.read_config()[0], blueprint)
            if changed := changes(folder.read_splits(), record):
                raise PointelError(
                    f"{out}: cannot resume, as {data} has changed ({'; '.join(changed)}); "
                    "restore the data, or start again with --overwrite"
                )
            return not folder.is_finished

        if workers.on_first(enter):
            if teacher and isinstance(task, Contrast):
                task.learn_from(teacher.features(task.dataset, task.rows))
            _announce(blueprint, task, shapes, workers)
            reserved = budget.reserve(task, bool(origin.init)) if settings.report else 0
            trained, tested = _train(task, settings, folder, workers, started, reserved)
            metrics = {"shapes": shapes, "init": origin.init, **trained}
            metrics["test"] = tested and tested.scores
            if tested:
                workers.on_first(lambda: folder.write_outputs(tested.outputs))
            workers.on_first(lambda: folder.finish(task.network, metrics))
        else:
            say(f"{out} is already finished")
            use = UseSettings(weights=settings.weights)
            finished = workers.on_first(lambda: trained_weights(folder.read_network(use)[1]))
            load_trained(task.network, finished)
    for value in task.frozen:
        value.requires_grad_()
    model = Model(blueprint, task.network, str(workers.device), folder=folder)
    # Only the first worker's machine need have the folder.
    model.metrics, model.splits = workers.on_first(folder.read_metrics), record
    # The others wait, as a launcher may end the first worker once one of them has gone.
    if settings.report and not workers.on_first(lambda: folder.has_report):
        workers.on_first(lambda: report_after_training(model, folder, task.dataset, budget))
    return model


def _inherited(settings: FitSettings, resumed: RunFolder | None) -> list[Recorded]:
    """The shapes whose labels are already in the weights that the run starts from."""
    donor = resumed or (RunFolder(settings.init) if settings.init else None)
    if not donor:
        return []
    is_supervised = not resumed and donor.read_config()[0].task != "pretrain"
    return labels_seen(donor.read_splits(), is_supervised)


def _note_pretraining_overlap(settings: FitSettings, record: Record) -> None:
    assert settings.init
    known = {shape.signature for shape in learned_from(RunFolder(settings.init).read_splits())}
    if count := sum(shape.signature in known for shape in record["test"].values()):
        say(
            f"{settings.init} was pretrained on {count:,} of the test shapes, without their labels."
        )


def _start(settings: FitSettings, blueprint: Blueprint, task: Task, data: Path) -> Origin:
    # With every size spelled out, the run resumes alike even if the model's preset changes.
    saved = settings.model_dump(mode="json", exclude=OF_THE_COMMAND) | dict(blueprint.architecture)
    if not settings.init:
        return Origin(saved, None, str(data.resolve()))
    report = transfer(settings.init, task.network, blueprint)
    if saved.get("freeze") and (new := [part for part in report["new"] if part != "head"]):
        raise PointelError(f"{settings.init}: has no weights for {some(new)}; leave out --freeze")
    return Origin(saved, report, str(data.resolve()), RunFolder(settings.init).weights_digest())


def _announce(
    blueprint: Blueprint, task: Task, shapes: Mapping[str, int], workers: Workers
) -> None:
    size = sum(value.numel() for value in task.parameters() if value.requires_grad)
    where = workers.device.type if workers.count == 1 else f"{workers.count} workers"
    counts = ", ".join(f"{count:,} {split}" for split, count in shapes.items() if count)
    say(f"Training {blueprint.model} ({size / 1e6:.2f} M parameters) on {where}: {counts} shapes")


def _train(
    task: Task,
    settings: FitSettings,
    folder: RunFolder,
    workers: Workers,
    started: float,
    reserved: float,
) -> tuple[dict[str, Any], Tested | None]:
    if isinstance(task, Classify) and task.network.encoder.is_fixed:
        workers.on_first(lambda: folder.write_history([]))
        return solve(task, workers, started, reserved)
    loop = Loop(task, settings, folder, workers)
    state = loop.run(started, reserved)
    workers.on_first(lambda: folder.write_history(state.history))
    if isinstance(task, Supervised) and state.best:
        task.network.sharpen(state.best.get("sharpness", 1))
    if settings.minutes and state.step < loop.steps_in_epoch:
        say(f"{settings.minutes:g} minutes left time for only {state.step} steps: under one epoch")
    metrics = {
        "steps": state.step,
        "epochs": round(state.step / loop.steps_in_epoch, 2),
        "seconds": round(state.seconds, 1),
        "chosen": state.best or (state.history[-1] if state.history else None),
    }
    return metrics, task.test(partial(infer_rows, workers=workers))
