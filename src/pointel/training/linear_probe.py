"""`train` for an encoder with nothing to learn: embed each shape once, and solve for the head."""

from functools import partial
from typing import Any

import numpy as np
import torch

from pointel.runtime.batching import infer_rows
from pointel.runtime.distributed import World
from pointel.runtime.time_budget import TimeBudget, in_rounds
from pointel.tasks.base import EvalResult
from pointel.tasks.classification import round_robin
from pointel.tasks.learner import Learner
from pointel.utils.logging import logger

_FIRST_ROUND = 32


def solve(
    learner: Learner, world: World, budget: TimeBudget
) -> tuple[dict[str, Any], EvalResult | None]:
    """The run's metrics and its test."""
    encoder, dataset = learner.network.to(world.device).encoder, learner.dataset
    infer = partial(infer_rows, world=world)

    def embed(rows: np.ndarray) -> np.ndarray:
        nothing = np.empty((0, encoder.num_features), np.float32)
        return infer(encoder, dataset.cache, rows) if len(rows) else nothing

    val_features = embed(learner.splits.val)
    embed(learner.splits.test)  # into the feature cache, so that the time left is the training's
    train = round_robin(learner.rows, dataset.labels)
    first = max(_FIRST_ROUND, 2 * len(dataset.classes)) if budget.minutes else len(train)
    rounds = in_rounds(
        embed, train, 0.95 * budget.left, first, len(train), lambda size: world.mean([size])[0]
    )
    features = np.concatenate(rounds)
    if len(features) < len(train):
        logger.info(
            f"{budget.minutes:g} minutes left time for only {len(features):,} of {len(train):,} "
            "training shapes"
        )
    scores = learner.solve_head(
        train[: len(features)], torch.from_numpy(features), torch.from_numpy(val_features)
    )
    tested, chosen = learner.test(infer), {"epoch": 1, **scores} if scores else None
    return {"steps": 0, "epochs": 1, "seconds": round(budget.elapsed, 1), "chosen": chosen}, tested
