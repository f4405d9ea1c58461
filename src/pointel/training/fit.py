"""A whole `train` or `pretrain` command: settings, data, training, and the finished run."""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from pointel import models
from pointel.config import FitSettings, TrainSettings, UseSettings, validated
from pointel.data.manifest import (
    ManifestEntry,
    among,
    changes,
    labels_seen,
    learned_from,
    make_manifest,
)
from pointel.data.splits import Splits
from pointel.errors import PointelError
from pointel.inference.model import Model
from pointel.models.backbones.backbone import load_trained, trained_weights
from pointel.models.configure import keeping, kept_fields
from pointel.reporting.budget import ReportBudget
from pointel.reporting.run_report import report_after_training
from pointel.runtime.batching import infer, infer_rows
from pointel.runtime.distributed import World
from pointel.runtime.run_dir import RunFolder, RunMetadata
from pointel.runtime.threads import sharing_cpus
from pointel.runtime.time_budget import TimeBudget, in_rounds
from pointel.tasks import task_of, task_type
from pointel.tasks.base import EvalResult
from pointel.tasks.learner import Learner
from pointel.training.cross_validation import CrossValidation
from pointel.training.distill import Teacher, student_settings
from pointel.training.finetune import load_pretrained, require_same_image_model
from pointel.training.frozen_head import solve
from pointel.training.progress import require_tensorboard
from pointel.training.resolve import asked_settings, resolve_settings, saved_settings
from pointel.training.trainer import Trainer
from pointel.utils.allocator import keeping_freed_memory
from pointel.utils.csv import as_csv
from pointel.utils.fs import write_text
from pointel.utils.logging import abridged, logger


@keeping_freed_memory
@sharing_cpus
def fit(
    kind: type[FitSettings], data: Path, out: Path, keywords: Mapping[str, Any], started: float
) -> Model:
    """Trains a model on `data`, or resumes it, and writes the run folder `out`.

    Args:
        kind: the settings of `train` or of `pretrain`.
        keywords: the settings that the caller gave.
        started: `time.monotonic()` when the command began, from which `minutes` counts.
    """
    folder = RunFolder(out)
    asked = asked_settings(kind, keywords, folder)
    world = World(asked.device)
    values, resumed = world.on_main_process(lambda: resolve_settings(asked, folder, data, world))
    settings = validated(type(asked), values)
    return _Run(settings, data, folder, resumed, world, TimeBudget(settings.minutes, started)).fit()


class _Run:
    """Building it reads and checks everything, so that a fault leaves the folder as it was.

    Only the main process's machine need have the folder.
    """

    def __init__(
        self,
        settings: FitSettings,
        data: Path,
        folder: RunFolder,
        resumed: RunMetadata | None,
        world: World,
        budget: TimeBudget,
    ) -> None:
        self.settings, self.data, self.folder = settings, data, folder
        self.is_resumed, self.world, self.budget = resumed is not None, world, budget
        if settings.tensorboard:
            require_tensorboard()
        inherited = world.on_main_process(self._labels_in_initial_weights)
        self.teacher = Teacher.of(settings, world)
        if self.teacher and not resumed:
            inherited += self.teacher.labels_seen
        config = models.model_config(student_settings(settings), settings.task)
        config = keeping(config, world.on_main_process(self._kept_by_initial_weights))
        self.learner = learner = task_of(config).learner(data, settings, inherited)
        self.manifest = make_manifest(learner.dataset, learner.splits, inherited)
        if self.teacher and not resumed:
            self.settings = self.teacher.fit_into(budget, learner.dataset, learner.rows)
        self.folds = None
        is_trained = not learner.network.encoder.is_frozen  # a solved head has its own folds
        if isinstance(settings, TrainSettings) and settings.folds and is_trained:
            self.folds = CrossValidation(learner, settings, among(learner.dataset, inherited))
        self.metadata = resumed or self._initialise()

    def fit(self) -> Model:
        learner, folder, on_main = self.learner, self.folder, self.world.on_main_process
        report_budget = ReportBudget.after_training(self.settings.minutes)
        with learner.holding_still(), ExitStack() as lock:
            if on_main(lambda: self._claim(lock)):
                if self.settings.report:
                    self.budget.reserve(report_budget.estimate(learner, bool(self.metadata.init)))
                self._train_and_save()
            else:
                logger.info(f"{folder.path} is already finished")
                use = UseSettings(weights=self.settings.weights)
                finished = on_main(lambda: trained_weights(folder.read_network(use)[1]))
                load_trained(learner.network, finished)
        model = Model(learner.config, learner.network, str(self.world.device), folder=folder)
        model.metrics, model.history = on_main(lambda: (model.metrics, model.history))
        model.splits = self.manifest
        # The other ranks wait, as a launcher may end the main process once one of them has gone.
        if self.settings.report and not on_main(lambda: folder.has_report):
            on_main(lambda: report_after_training(model, folder, learner.dataset, report_budget))
        return model

    def _kept_by_initial_weights(self) -> dict[str, Any]:
        init = self.settings.init
        earlier = self.folder if self.is_resumed else init and RunFolder.named(init)
        return kept_fields(earlier.read_config()[0].architecture) if earlier else {}

    def _labels_in_initial_weights(self) -> list[ManifestEntry]:
        if self.is_resumed:
            return labels_seen(self.folder.read_splits(), False)
        if not self.settings.init:
            return []
        donor = RunFolder.named(self.settings.init)
        is_supervised = task_type(donor.read_config()[0].task).is_supervised
        return labels_seen(donor.read_splits(), is_supervised)

    def _initialise(self) -> RunMetadata:
        """Loads the weights of `init`, if there is one, and says how the run begins."""
        learner, init = self.learner, self.settings.init
        saved, data = saved_settings(self.settings, learner.config), str(self.data.resolve())
        if not init:
            return RunMetadata(saved, None, data)
        donor = RunFolder.named(init)
        loaded = load_pretrained(donor, learner.network, learner.config)
        if learner.frozen and (new := [part for part in loaded["new"] if part != "head"]):
            raise PointelError(f"{init}: has no weights for {abridged(new)}; leave out --freeze")
        seen = self.world.on_main_process(lambda: learned_from(donor.read_splits()))
        if count := among(learner.dataset, seen)[learner.splits.test].sum():
            logger.info(
                f"{init} was pretrained on {count:,} of the test shapes, without their labels."
            )
        return RunMetadata(saved, loaded, data, donor.weights_digest())

    def _claim(self, lock: ExitStack) -> bool:
        """Locks the folder until `lock` closes. Returns whether there is training left to do."""
        folder, config = self.folder, self.learner.config
        lock.enter_context(folder.claimed())
        if not self.is_resumed:
            folder.check_free(self.settings.overwrite)
            folder.begin(config, self.metadata, self.manifest, self.settings.self_contained)
            return True
        require_same_image_model(folder.path, folder.read_config()[0], config)
        if changed := changes(folder.read_splits(), self.manifest):
            raise PointelError(
                f"{folder.path}: cannot resume, as {self.data} has changed ({'; '.join(changed)}); "
                "restore the data, or start again with --overwrite"
            )
        return not folder.is_finished

    def _train_and_save(self) -> None:
        learner, folder, world = self.learner, self.folder, self.world
        if self.teacher:
            learner.use_teacher(self.teacher.features(learner.dataset, learner.rows))
        shapes = {split: len(self.manifest[split]) for split in Splits._fields}
        size = sum(value.numel() for value in learner.parameters() if value.requires_grad) / 1e6
        where = world.device.type if world.size == 1 else f"{world.size} workers"
        counts = ", ".join(f"{count:,} {split}" for split, count in shapes.items() if count)
        what = f"{learner.config.model} ({size:.2f} M parameters)"
        what = f"a head on {learner.config.model}" if learner.network.encoder.is_frozen else what
        logger.info(f"Training {what} on {where}: {counts} shapes")
        trained, tested, estimated = self._train()
        metrics = {"shapes": shapes, "init": self.metadata.init, **trained}
        if estimated:
            metrics["cross_validation"], tested = estimated.scores, tested or estimated
        metrics["test"] = tested and tested.scores
        if tested:
            world.on_main_process(lambda: folder.write_outputs(tested.outputs))
        world.on_main_process(self._write_tables)
        world.on_main_process(lambda: folder.finish(learner.network, metrics))

    def _write_tables(self) -> None:
        folder, seconds = self.folder, self.budget.left
        suspects, predictions = self.learner.tables(infer, partial(in_rounds, seconds=seconds))
        for file, rows in (folder.suspects, suspects), (folder.predictions, predictions):
            if rows:
                write_text(file, as_csv(rows, list(dict.fromkeys(k for row in rows for k in row))))
        if suspects:
            names = abridged(
                [
                    Path(row["file"]).name + f"#{row.get('object')}" * ("object" in row)
                    for row in suspects
                ]
            )
            logger.info(f"Labels that look wrong: {names}. See {folder.suspects}")
        if predictions:
            logger.info(
                f"Predictions for {len(predictions):,} unlabelled shapes, the most doubtful first, "
                f"are in {folder.predictions}"
            )

    def _train(self) -> tuple[dict[str, Any], EvalResult | None, EvalResult | None]:
        """The metrics of training, the test, and the cross-validation."""
        learner, folder, world, budget = self.learner, self.folder, self.world, self.budget
        budget.reserve(learner.closing_seconds)
        if learner.network.encoder.is_frozen:
            world.on_main_process(lambda: folder.write_history([]))
            return solve(learner, world, budget)
        for_folds = 0.0
        if self.folds and budget.minutes:
            for_folds = budget.left * len(self.folds.used) / (len(self.folds.used) + 1)
            budget.reserve(for_folds)
        trainer = Trainer(learner, self.settings, folder, world)
        state = trainer.run(budget)
        world.on_main_process(lambda: folder.write_history(state.history))
        learner.calibrate(state.best or {})
        learner.finish(partial(infer_rows, world=world))
        if budget.minutes and state.step < trainer.steps_in_epoch:
            logger.info(
                f"{budget.minutes:g} minutes left time for only {state.step} steps: under one epoch"
            )
        metrics = {
            "steps": state.step,
            "epochs": round(state.step / trainer.steps_in_epoch, 2),
            "seconds": round(state.seconds, 1),
            "chosen": state.best or (state.history[-1] if state.history else None),
        }
        tested = learner.test(partial(infer_rows, world=world))
        estimated = self.folds.run(self._start_fold, world, for_folds) if self.folds else None
        budget.reserve(-for_folds)
        return metrics, tested, estimated

    def _start_fold(self, learner: Learner) -> None:
        if init := self.settings.init:
            load_pretrained(RunFolder.named(init), learner.network, learner.config)
