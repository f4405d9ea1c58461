"""How far a run has got, and the learning rate there. Progress runs from 0 to 1."""

import math

from pointel.config import OptimiserSettings
from pointel.runtime.time_budget import TimeBudget

_EPOCHS, _LEAST_STEPS = 20, 300


def learning_rate(settings: OptimiserSettings, progress: float) -> float:
    cycle, within = divmod(min(progress, 1 - 1e-9) * settings.cycles, 1)
    peak = settings.learning_rate * settings.cycle_peak**cycle
    if within < settings.warmup:
        return peak * within / settings.warmup
    fallen = (within - settings.warmup) / (1 - settings.warmup)
    return peak * (
        1 - fallen if settings.decay == "linear" else math.cos(fallen * math.pi / 2) ** 2
    )


class ProgressClock:
    """Turns steps into progress or, under a time limit, the time that they take."""

    def __init__(self, epochs: int | None, steps_in_epoch: int, budget: TimeBudget) -> None:
        if epochs is None:
            epochs = max(_EPOCHS, math.ceil(_LEAST_STEPS / steps_in_epoch))
        self.budget, self.steps = budget, None if budget.minutes else epochs * steps_in_epoch
        self.step_seconds = 0.0
        self._timed, self._last = -1, 0.0

    def after(self, step: int, progress: float, scoring_seconds: float) -> float:
        """Progress once `step`, counted from 0, is done. Call it just before that step."""
        now = self.budget.elapsed
        taken, self._last = now - self._last, now
        self._timed += 1
        if self._timed > 1:  # the first step may compile kernels, and says nothing of the rest
            self.step_seconds += (taken - self.step_seconds) / min(self._timed - 1, 100)
        if self.steps is not None:
            return min(1.0, (step + 1) / self.steps)  # another world size may have made more steps
        left = self.budget.left - scoring_seconds
        if left <= self.step_seconds:
            return 1.0
        return progress + (1 - progress) * self.step_seconds / left

    def seconds_left(self, step: int) -> float:
        if self.steps is not None:
            return max(0, self.steps - step) * self.step_seconds
        return max(0.0, self.budget.seconds - self.budget.elapsed)
