"""A classifier's logits as named classes and their probabilities."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import torch

from pointel.data.batches import PreparedInput, stacked
from pointel.tasks.decoder import BasePrediction, Decoder, Row
from pointel.utils.tables import text_table


@dataclass(frozen=True)
class Prediction(BasePrediction):
    """The class of one shape.

    Attributes:
        file: The input's path, or "input N" for one in memory.
        label: The likeliest class.
        probability: Its calibrated probability.
        probabilities: Every class's, the likeliest first.
    """

    label: str
    probability: float
    probabilities: dict[str, float] = field(repr=False)

    def summary(self) -> dict[str, str]:
        """The cells of its line in a table, by their titles."""
        runner_up = islice(self.probabilities.items(), 1, 2)
        return {
            "file": self.file,
            "label": self.label,
            "probability": f"{self.probability:.3f}",
            "runner-up": "".join(f"{name} {value:.3f}" for name, value in runner_up),
        }


class ClassDecoder(Decoder):
    columns = "file", "label", "probability"

    def decode(
        self,
        network: Any,
        batch: list[PreparedInput],
        infer: Callable[..., np.ndarray],
        category: str | None,
    ) -> list[Prediction]:
        logits = torch.from_numpy(infer(network, stacked(batch)))
        probabilities, indices = logits.softmax(1).sort(dim=1, descending=True, stable=True)
        predictions = []
        for each, values, order in zip(batch, probabilities.tolist(), indices.tolist()):
            ranked = {self.config.classes[index]: value for index, value in zip(order, values)}
            predictions.append(Prediction(each.name, next(iter(ranked)), values[0], ranked))
        return predictions

    def lines(self, rows: list[Row]) -> Iterator[str]:
        return class_lines(rows)


def class_lines(rows: list[Row]) -> Iterator[str]:
    cells = [Prediction(**row).summary() for row in rows]
    return text_table(list(cells[0]), (list(line.values()) for line in cells), left=len(cells[0]))
