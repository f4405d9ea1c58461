"""How much a report may evaluate. A shape costs from a millisecond to a second."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from pointel.tasks.base import Task
from pointel.tasks.classification import MOST_FEATURES, Classification

Result = TypeVar("Result")

_WRITING_SECONDS = 2.0  # imports, pictures and the file
_MAP_SECONDS = 0.003  # of t-SNE, for each shape
_AFTER_TRAINING_SECONDS, _LARGEST_ROUND = 4.0, 256


@dataclass
class Budget:
    """The seconds left for running networks, and the most shapes on a t-SNE map."""

    seconds: float = 60.0
    mapped: int = MOST_FEATURES

    @classmethod
    def after_training(cls, minutes: float | None) -> "Budget":
        share = min(1.0, (minutes or np.inf) / 3)
        return cls(_AFTER_TRAINING_SECONDS * share, max(100, int(MOST_FEATURES * share)))

    def reserve(self, task: Task, fine_tuned: bool) -> float:
        """About how many seconds the report of this task will take."""
        tested = task.scored_shapes[1]
        mapped = min(self.mapped, tested or len(task.rows)) * (1 + fine_tuned)
        evaluates = fine_tuned or not (tested and isinstance(task, Classification))
        evaluates = evaluates or task.network.encoder.num_views > 1
        return _WRITING_SECONDS + _MAP_SECONDS * mapped + self.seconds * evaluates

    def spend(
        self, work: Callable[[np.ndarray], Result], rows: np.ndarray, share: float = 1
    ) -> list[Result]:
        """`work` of the first row, and of as many more as `share` of the time left allows."""
        results, done, size = [], 0, 1
        floor = self.seconds * (1 - share)
        while size > 0 and done < len(rows):
            began = time.monotonic()
            results.append(work(rows[done : done + size]))
            done, taken = done + size, max(time.monotonic() - began, 1e-6)
            self.seconds -= taken
            size = min(_LARGEST_ROUND, int(size * min(4, (self.seconds - floor) / taken)))
        return results
