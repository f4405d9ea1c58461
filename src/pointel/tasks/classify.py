"""One label for each shape."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pointel.data.augment import augment_points
from pointel.models.networks import Classifier
from pointel.tasks.scores import class_scores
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
    predicted, kept = logits.argmax(1), in_turns(np.arange(len(truth)), truth)[:MOST_FEATURES]
    probability = torch.from_numpy(logits).softmax(1).amax(1).numpy()
    outputs = ClassOutputs(predicted, probability, kept, features[kept])
    return Tested(class_scores(truth, predicted, classes), outputs._asdict())


def in_turns(rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """One row of each class, then a second of each, so that any first few are balanced."""
    rows = np.random.default_rng(0).permutation(rows)
    rows = rows[labels[rows].argsort(stable=True)]
    nth = np.arange(len(rows)) - labels[rows].searchsorted(labels[rows])
    return rows[nth.argsort(stable=True)]


class Classify(Supervised):
    network: Classifier
    picks_by = "val_accuracy"

    def batch(
        self, rows: np.ndarray, random: np.random.Generator, device: torch.device
    ) -> tuple[Tensor, Tensor]:
        points = torch.from_numpy(self.dataset.cache.take(rows)).to(device)
        labels = torch.from_numpy(self.dataset.labels[rows]).to(device)
        return augment_points(points, self.settings, self.blueprint.preparation), labels

    def forward(self, points: Tensor, labels: Tensor) -> dict[str, Tensor]:
        smoothing = self.settings.label_smoothing
        return {"loss": F.cross_entropy(self.network(points), labels, label_smoothing=smoothing)}

    def validate(self, infer: Infer) -> dict[str, float]:
        if not len(rows := self.splits.val):
            return {}
        predicted = infer(self.network, self.dataset.cache, rows).argmax(1)
        return {self.picks_by: float((predicted == self.dataset.labels[rows]).mean())}

    def test(self, infer: Infer) -> Tested | None:
        if not len(rows := self.splits.test):
            return None
        described = infer(Described(self.network), self.dataset.cache, rows)
        return tested_classes(described, self.dataset.labels[rows], self.dataset.classes)
