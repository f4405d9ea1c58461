"""`train` for an encoder with nothing to learn: embed each shape once, and solve for the head."""

from functools import partial
from typing import Any

import numpy as np

from pointel.runtime.batching import infer_rows
from pointel.runtime.distributed import World
from pointel.runtime.feature_cache import remembering
from pointel.runtime.time_budget import TimeBudget, in_rounds
from pointel.tasks.base import EvalResult
from pointel.tasks.frozen import Embed
from pointel.tasks.learner import Learner

_FIRST_ROUND = 32
_FOR_EMBEDDING = 0.8  # of the time left; the rest is for solving


def solve(
    learner: Learner, world: World, budget: TimeBudget
) -> tuple[dict[str, Any], EvalResult | None, EvalResult | None]:
    """The run's metrics, its test, and its cross-validation."""
    encoder, dataset = learner.network.to(world.device).encoder, learner.dataset
    infer = partial(infer_rows, world=world)

    def within_time(embed: Embed, rows: np.ndarray) -> np.ndarray:
        first = max(_FIRST_ROUND, 2 * len(dataset.classes)) if budget.minutes else len(rows)
        seconds = _FOR_EMBEDDING * budget.left
        agree = lambda size: world.mean([size])[0]  # noqa: E731
        return np.concatenate(in_rounds(embed, rows, seconds, first, len(rows), agree))

    with remembering(encoder):
        # So that the time left is the training's.
        if budget.minutes and len(learner.splits.test) and not learner.closing_seconds:
            infer(encoder, dataset.cache, learner.splits.test)
        solution = learner.solve_head(infer, within_time)
        learner.network.to(world.device)
        tested = learner.test(infer)
    chosen = {"epoch": 1, **solution.scores} if solution.scores else None
    metrics = {"steps": 0, "epochs": 1, "seconds": round(budget.elapsed, 1), "chosen": chosen}
    return metrics | {"head": solution.findings}, tested, solution.cross_validated
