"""One label for each shape."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pointel.data.augment import augment_points
from pointel.models.networks import Classifier
from pointel.tasks.scores import class_scores
from pointel.tasks.task import Infer, Supervised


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
        scores = self._score(infer, self.splits.val)
        return {self.picks_by: scores["accuracy"]} if scores else {}

    def test(self, infer: Infer) -> dict[str, Any] | None:
        return self._score(infer, self.splits.test)

    def _score(self, infer: Infer, rows: np.ndarray) -> dict[str, Any] | None:
        if not len(rows):
            return None
        predicted = infer(self.network, self.dataset.cache, rows).argmax(1)
        return class_scores(self.dataset.labels[rows], predicted, self.dataset.classes)
