"""The one owner of `--minutes`. Every stage of a run asks it how much time is left."""

import math
import time
from collections.abc import Callable
from typing import TypeVar

import numpy as np

Result = TypeVar("Result")

_CLOSING_SECONDS = 2.0  # saving the run, and the interpreter's exit
_LARGEST_GROWTH = 4


class TimeBudget:
    """A command's clock.

    Args:
        minutes: the whole command's time, or None for no limit.
        started: `time.monotonic()` when the command began.
        closing: the seconds that are kept for the end.
    """

    def __init__(
        self, minutes: float | None, started: float | None = None, closing: float = _CLOSING_SECONDS
    ) -> None:
        self.minutes, self.seconds = minutes, 60 * minutes if minutes else math.inf
        self._started = time.monotonic() if started is None else started
        self._reserved = closing

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    @property
    def left(self) -> float:
        """The seconds that are neither spent nor reserved. It is infinite without a limit."""
        return self.seconds - self.elapsed - self._reserved

    def reserve(self, seconds: float) -> None:
        """Keep time back for a later stage."""
        self._reserved += seconds

    def resume(self, spent: float) -> None:
        """Count the seconds that earlier commands gave the same run."""
        self._started -= spent


def in_rounds(
    work: Callable[[np.ndarray], Result],
    rows: np.ndarray,
    seconds: float,
    first: int = 1,
    largest: int = 256,
    agree: Callable[[float], float] = float,
) -> list[Result]:
    """`work` of the `first` rows, and then of as many more as fit into `seconds`.

    Each round's time sizes the next. `agree` gives all ranks the same size.
    """
    results, done, size = [], 0, first
    while size > 0 and done < len(rows):
        began = time.monotonic()
        results.append(work(rows[done : done + size]))
        done, taken = done + size, max(time.monotonic() - began, 1e-6)
        seconds -= taken
        # A quick round may have come from a cache, so growth is limited.
        size = min(largest, int(agree(size * min(_LARGEST_GROWTH, seconds / taken))))
    return results
