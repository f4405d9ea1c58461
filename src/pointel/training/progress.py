"""Log a run's progress to the user, and to TensorBoard."""

import importlib.util
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path

from pointel.errors import PointelError
from pointel.utils.logging import logger

_QUIET_SECONDS = 5


def require_tensorboard() -> None:
    if not importlib.util.find_spec("tensorboard"):
        raise PointelError("--tensorboard needs its package: pip install tensorboard")


class ProgressLogger:
    def __init__(self, tensorboard: Path | None) -> None:
        self._said_at, self._tracker = -float("inf"), None
        if tensorboard:
            from accelerate.tracking import TensorBoardTracker

            self._tracker = TensorBoardTracker(tensorboard.name, tensorboard.parent)
            self._tracker.start()

    def note(self, row: Mapping[str, float], seconds_left: float) -> None:
        if self._tracker:
            self._tracker.log(dict(row), step=row["step"])
        if row["seconds"] - self._said_at < _QUIET_SECONDS and row["progress"] < 1:
            return
        self._said_at = row["seconds"]
        plain = "epoch", "step", "progress", "seconds", "learning_rate", "sharpness"
        scores = "  ".join(
            f"{k.replace('_', ' ')} {v:.3f}" for k, v in row.items() if k not in plain
        )
        left = timedelta(seconds=round(seconds_left))
        logger.info(f"{row['progress']:4.0%}  epoch {row['epoch']:<4g} {scores}  {left} left")

    def close(self) -> None:
        if self._tracker:
            self._tracker.finish()
