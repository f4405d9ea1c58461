"""How far a run has got, and the learning rate there. Progress runs from 0 to 1."""

import math
import time

from pointel.config import FitSettings

_EPOCHS, _LEAST_STEPS = 20, 300
_CLOSING_SECONDS = 2.0  # saving, and the interpreter's exit


def learning_rate(settings: FitSettings, progress: float) -> float:
    cycle, within = divmod(min(progress, 1 - 1e-9) * settings.cycles, 1)
    peak = settings.learning_rate * settings.cycle_peak**cycle
    if within < settings.warmup:
        return peak * within / settings.warmup
    fallen = (within - settings.warmup) / (1 - settings.warmup)
    return peak * (
        1 - fallen if settings.decay == "linear" else math.cos(fallen * math.pi / 2) ** 2
    )


class Pace:
    """Turns steps, or time, into progress.

    Args:
        started: `time.monotonic()` when the command began.
        spent: seconds that earlier commands gave this run.
        reserved: seconds to leave for what follows the final score.
    """

    def __init__(
        self,
        settings: FitSettings,
        steps_in_epoch: int,
        started: float,
        spent: float,
        reserved: float = 0,
    ) -> None:
        self._origin, self._closing = started - spent, _CLOSING_SECONDS + reserved
        self._budget = settings.minutes and settings.minutes * 60
        epochs = settings.epochs
        if epochs is None:
            epochs = max(_EPOCHS, math.ceil(_LEAST_STEPS / steps_in_epoch))
        self.steps = None if self._budget else epochs * steps_in_epoch
        self.step_seconds = 0.0
        self._timed, self._last = -1, 0.0

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._origin

    def after(self, step: int, progress: float, scoring_seconds: float) -> float:
        """Progress once `step`, counted from 0, is done. Call it just before that step."""
        taken, self._last = self.elapsed - self._last, self.elapsed
        self._timed += 1
        if self._timed > 1:  # the first step may compile kernels, and says nothing of the rest
            self.step_seconds += (taken - self.step_seconds) / min(self._timed - 1, 100)
        if self.steps is not None:
            return min(1.0, (step + 1) / self.steps)  # other workers may have made more steps
        assert self._budget
        left = self._budget - self.elapsed - scoring_seconds - self._closing
        if left <= self.step_seconds:
            return 1.0
        return progress + (1 - progress) * self.step_seconds / left

    def seconds_left(self, step: int) -> float:
        if self.steps is not None:
            return max(0, self.steps - step) * self.step_seconds
        assert self._budget
        return max(0.0, self._budget - self.elapsed)
