"""One label for each shape."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pointel.data.transforms import augment_points
from pointel.models.heads import Classifier
from pointel.tasks.base import EvalResult, Infer, Supervised
from pointel.tasks.calibration import sharpness
from pointel.tasks.metrics import head_scores, likeliest
from pointel.utils.tensors import to_device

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


def tested_classes(described: np.ndarray, truth: np.ndarray, classes: Sequence[str]) -> EvalResult:
    logits, features = np.hsplit(described, [len(classes)])
    kept = in_turns(np.arange(len(truth)), truth)[:MOST_FEATURES]
    outputs = ClassOutputs(*likeliest(logits), kept, features[kept])
    return EvalResult(head_scores(truth, logits, classes), outputs._asdict())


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


class Classification(Supervised):
    network: Classifier
    # Plain accuracy would prefer a checkpoint that has not yet learned the rare classes.
    monitor = "val_weighted_accuracy"
    shape_deviation = 0.3

    @cached_property
    def weights(self) -> np.ndarray:
        labels, count = self.dataset.labels[self.rows], len(self.dataset.classes)
        return class_weights(labels, count, self.settings.balance)

    def batch(
        self, rows: np.ndarray, random: np.random.Generator, device: torch.device
    ) -> tuple[Tensor, Tensor, Tensor]:
        points, labels = to_device(self.dataset.cache.take(rows), device), self.dataset.labels[rows]
        points = augment_points(points, self.settings, self.config.preparation)
        return points, to_device(labels, device), to_device(self.weights[labels], device)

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
            self.monitor: float(np.average(is_right, weights=self.weights[truth])),
            "sharpness": sharpness(torch.from_numpy(logits), torch.from_numpy(truth))[0],
        }

    def test(self, infer: Infer) -> EvalResult | None:
        if not len(rows := self.splits.test):
            return None
        described = infer(Described(self.network), self.dataset.cache, rows)
        return tested_classes(described, self.dataset.labels[rows], self.dataset.classes)
