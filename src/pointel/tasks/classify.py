"""One label for each shape."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pointel.data.augment import augment_points
from pointel.models.networks import Classifier
from pointel.ops.upload import upload
from pointel.tasks.calibration import sharpness
from pointel.tasks.scores import head_scores, likeliest
from pointel.tasks.task import Infer, Supervised, Tested

MOST_FEATURES = 1000  # shapes whose features a run keeps


class ClassOutputs(NamedTuple):
    """Each shape's likeliest class and its probability, and the features of the `kept` shapes."""

    predicted: np.ndarray
    probability: np.ndarray
    kept: np.ndarray
    features: np.ndarray


class Described(nn.Module):
    """[B, classes + width]: the logits and the encoder's features, from one pass."""

    def __init__(self, network: Classifier) -> None:
        super().__init__()
        self.network = network

    def forward(self, points: Tensor) -> Tensor:
        votes: list[Tensor] = []
        with self.network.head.register_forward_pre_hook(lambda _, given: votes.append(given[0])):
            logits = self.network(points)
        return torch.cat([logits, votes[0].unflatten(0, (len(points), -1)).mean(1)], 1)


def tested_classes(described: np.ndarray, truth: np.ndarray, classes: Sequence[str]) -> Tested:
    logits, features = np.hsplit(described, [len(classes)])
    kept = in_turns(np.arange(len(truth)), truth)[:MOST_FEATURES]
    outputs = ClassOutputs(*likeliest(logits), kept, features[kept])
    return Tested(head_scores(truth, logits, classes), outputs._asdict())


def class_weights(labels: np.ndarray, count: int, balance: float) -> np.ndarray:
    """A weight for each class. Their mean over `labels` is 1.

    Only classes under half the average size gain: evening out the rest costs accuracy.
    """
    sizes = np.bincount(labels, minlength=count).clip(1, max(1, len(labels) / count / 2))
    weights = sizes ** -float(balance)
    return (weights / weights[labels].mean()).astype(np.float32)


def in_turns(rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """One row of each class, then a second of each, so that any first few are balanced."""
    rows = np.random.default_rng(0).permutation(rows)
    rows = rows[labels[rows].argsort(stable=True)]
    nth = np.arange(len(rows)) - labels[rows].searchsorted(labels[rows])
    return rows[nth.argsort(stable=True)]


class Classify(Supervised):
    network: Classifier
    # Plain accuracy would prefer a checkpoint that has not yet learned the rare classes.
    picks_by = "val_weighted_accuracy"
    shape_deviation = 0.3

    @cached_property
    def weights(self) -> np.ndarray:
        labels, count = self.dataset.labels[self.rows], len(self.dataset.classes)
        return class_weights(labels, count, self.settings.balance)

    def batch(
        self, rows: np.ndarray, random: np.random.Generator, device: torch.device
    ) -> tuple[Tensor, Tensor, Tensor]:
        points, labels = upload(self.dataset.cache.take(rows), device), self.dataset.labels[rows]
        points = augment_points(points, self.settings, self.blueprint.preparation)
        return points, upload(labels, device), upload(self.weights[labels], device)

    def forward(self, points: Tensor, labels: Tensor, weights: Tensor) -> dict[str, Tensor]:
        # Not cross_entropy's own weights, which would also move the smoothing to rare classes.
        smoothing = self.settings.label_smoothing
        logits = self.network(points)
        losses = F.cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)
        return {"loss": (losses * weights).mean()}

    def validate(self, infer: Infer) -> dict[str, float]:
        if not len(rows := self.splits.val):
            return {}
        logits, truth = infer(self.network, self.dataset.cache, rows), self.dataset.labels[rows]
        is_right = logits.argmax(1) == truth
        return {
            "val_accuracy": float(is_right.mean()),
            self.picks_by: float(np.average(is_right, weights=self.weights[truth])),
            "sharpness": sharpness(torch.from_numpy(logits), torch.from_numpy(truth))[0],
        }

    def test(self, infer: Infer) -> Tested | None:
        if not len(rows := self.splits.test):
            return None
        described = infer(Described(self.network), self.dataset.cache, rows)
        return tested_classes(described, self.dataset.labels[rows], self.dataset.classes)
