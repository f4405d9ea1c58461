"""How much a report may evaluate. A shape costs from a millisecond to a second."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from pointel.runtime.time_budget import in_rounds
from pointel.tasks.classification import MOST_FEATURES
from pointel.tasks.learner import Learner

Result = TypeVar("Result")

_WRITING_SECONDS = 2.0  # imports, pictures and the file
_MAP_SECONDS = 0.003  # of t-SNE, for each shape
_AFTER_TRAINING_SECONDS = 4.0


@dataclass
class ReportBudget:
    """The seconds left for running networks, and the most shapes on a t-SNE map."""

    seconds: float = 60.0
    mapped: int = MOST_FEATURES

    @classmethod
    def after_training(cls, minutes: float | None) -> "ReportBudget":
        fraction = min(1.0, (minutes or np.inf) / 3)
        return cls(_AFTER_TRAINING_SECONDS * fraction, max(100, int(MOST_FEATURES * fraction)))

    def estimate(self, learner: Learner, fine_tuned: bool) -> float:
        """About how many seconds the report will take, for the run's `TimeBudget` to reserve."""
        tested = learner.scored_shapes[1]
        mapped = min(self.mapped, tested or len(learner.rows)) * (1 + fine_tuned)
        has_scores = tested or learner.network.encoder.is_frozen
        has_features = has_scores and "features" in learner.task.output_names
        evaluates = fine_tuned or not has_features or learner.network.encoder.num_views > 1
        return _WRITING_SECONDS + _MAP_SECONDS * mapped + self.seconds * evaluates

    def spend(
        self, work: Callable[[np.ndarray], Result], rows: np.ndarray, fraction: float = 1
    ) -> list[Result]:
        """`work` of the first row, and of as many more as `fraction` of the time left allows."""
        began = time.monotonic()
        results = in_rounds(work, rows, self.seconds * fraction)
        self.seconds -= time.monotonic() - began
        return results
