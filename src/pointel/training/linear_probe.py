"""`train` for an encoder with nothing to learn: embed each shape once, and solve for the head."""

import time
from typing import Any

import numpy as np
import torch
from torch import nn

from pointel.runtime.batching import infer_rows
from pointel.runtime.distributed import World
from pointel.tasks.base import EvalResult
from pointel.tasks.classification import Classification, class_weights, in_turns, tested_classes
from pointel.tasks.ridge import fit_linear_head
from pointel.utils.logging import logger

_FIRST_ROUND, _CLOSING_SECONDS = 32, 3.0


def solve(
    task: Classification, world: World, started: float, reserved: float
) -> tuple[dict[str, Any], EvalResult | None]:
    """The run's metrics and its test. It leaves `reserved` seconds of the minutes unused."""
    network, dataset, (_, val, test) = task.network.to(world.device), task.dataset, task.splits
    assert isinstance(network.head, nn.Linear)

    def embed(rows: np.ndarray) -> torch.Tensor:
        if not len(rows):
            return torch.empty(0, network.encoder.num_features)
        return torch.from_numpy(infer_rows(network.encoder, dataset.cache, rows, world=world))

    val_features, test_features = embed(val), embed(test)
    train, parts, done = in_turns(task.rows, dataset.labels), [], 0
    minutes = task.settings.minutes
    wanted = max(_FIRST_ROUND, 2 * len(dataset.classes)) if minutes else len(train)
    while wanted > 0 and done < len(train):
        began = time.monotonic()
        parts.append(embed(train[done : done + wanted]))
        done, now = done + len(parts[-1]), time.monotonic()
        left = 0.95 * 60 * (minutes or 0) - (now - started) - _CLOSING_SECONDS - reserved
        # A round may have come from the cache, so the next is at most twice its size.
        wanted = int(*world.mean([len(parts[-1]) * min(2, left / (now - began))]))
    if done < len(train):
        logger.info(
            f"{minutes:g} minutes left time for only {done:,} of {len(train):,} training shapes"
        )
    labels = torch.from_numpy(dataset.labels)
    head = network.head.cpu()
    used = labels[train[:done]]
    weights = class_weights(used.numpy(), len(dataset.classes), task.settings.balance)
    validated = fit_linear_head(
        head, torch.cat(parts), used, val_features, labels[val], torch.tensor(weights)
    )
    accuracy = (validated == labels[val]).float().mean().item()
    chosen, tested = {"epoch": 1, "val_accuracy": accuracy} if len(val) else None, None
    if len(test):
        described = torch.cat([head(test_features).detach(), test_features], 1).numpy()
        tested = tested_classes(described, dataset.labels[test], dataset.classes)
    seconds = round(time.monotonic() - started, 1)
    return {"steps": 0, "epochs": 1, "seconds": seconds, "chosen": chosen}, tested
