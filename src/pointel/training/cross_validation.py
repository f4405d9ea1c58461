"""`--folds` for a trained network: train it again without each fold, and score it on that fold."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from pointel.config import TrainSettings
from pointel.data.folds import assign_folds
from pointel.data.splits import row_groups, with_validation
from pointel.errors import PointelError
from pointel.runtime.batching import infer_rows
from pointel.runtime.distributed import World
from pointel.runtime.run_dir import RunFolder
from pointel.runtime.time_budget import TimeBudget
from pointel.tasks.base import EvalResult
from pointel.tasks.learner import Learner
from pointel.training.trainer import Trainer
from pointel.utils.logging import logger


class CrossValidation:
    """The folds of a learner's training and validation shapes. Building it checks them.

    Args:
        seen: bool [rows], shapes whose labels the initial weights have seen. They are not scored.
    """

    def __init__(self, learner: Learner, settings: TrainSettings, seen: np.ndarray) -> None:
        assert settings.folds
        self.learner, self.settings, dataset = learner, settings, learner.dataset
        self.rows = np.concatenate([learner.splits.train, learner.splits.val])
        groups = row_groups(dataset)[self.rows]
        is_new = ~np.isin(groups, groups[seen[self.rows]])
        folds = assign_folds(dataset.labels[self.rows], groups, settings.folds)
        self.folds = np.where(is_new, folds, -1)
        self.used = np.unique(self.folds[self.folds >= 0])
        if not len(self.used):
            raise PointelError(
                f"{dataset.path}: has no shape that can be held out, as each is its class's only "
                "group or is known to --init; label more shapes, or leave out --folds"
            )

    def run(
        self, initialise: Callable[[Learner], object], world: World, seconds: float
    ) -> EvalResult:
        """Each fold carves out its own validation shapes, and gets an equal part of `seconds`."""
        whole, settings, dataset = self.learner, self.settings, self.learner.dataset
        infer, observed = partial(infer_rows, world=world), dict[int, object]()
        clock = TimeBudget(settings.minutes and seconds / 60)
        for done, fold in enumerate(self.used):
            logger.info(f"Cross-validating: fold {done + 1} of {len(self.used)}")
            held = np.flatnonzero(self.folds == fold)
            others = self.rows[self.folds != fold]
            splits = with_validation(dataset, others, self.rows[held], settings.val_fraction)
            learner = type(whole)(whole.config, dataset, splits, settings)
            initialise(learner)
            left = (clock.seconds - clock.elapsed) / (len(self.used) - done)
            budget = TimeBudget(
                settings.minutes and max(left, 1e-3) / 60, closing=learner.closing_seconds
            )
            quiet = settings.model_copy(update={"tensorboard": False})
            with tempfile.TemporaryDirectory() as scratch, learner.holding_still():
                state = Trainer(learner, quiet, RunFolder(Path(scratch)), world).run(budget)
            learner.calibrate(state.best or {})
            if learner.closing_seconds:  # what it then fits changes the scores
                learner.finish(infer)
            observations = whole.task.observe(learner.network, dataset, splits.test, infer)
            observed |= dict(zip(held.tolist(), observations))
        positions = np.array(sorted(observed))
        labels = [dataset.entries[row].label for row in self.rows[positions]]
        observations = [observed[position] for position in positions]
        return whole.task.as_estimate(
            whole.task.summarise(observations, labels), positions, len(self.used)
        )
