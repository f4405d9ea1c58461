"""A classifier's logits as named classes and their probabilities."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pointel import io
from pointel.data.batches import PreparedInput, stacked
from pointel.io.labelled import Columns
from pointel.tasks.decoder import BasePrediction, Decoder, Row, summary_lines
from pointel.utils.part_ids import part_colours

_UNLABELLED = -1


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
            **{key: str(value) for key, value in self.subject().items()},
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

    def point_fields(self, prediction: Prediction | None) -> dict[str, Any]:
        """A label is the index of a class."""
        if prediction is None:
            return {"label": np.int64(_UNLABELLED), "confidence": np.float32(0)}
        index = self.config.classes.index(prediction.label)
        return {"label": index, "confidence": prediction.probability}

    def write_fields(
        self, out: Path, shape: io.Shape, fields: Columns, face_fields: Columns, colour: bool
    ) -> None:
        names = dict(enumerate(self.config.classes))
        io.write_labelled(
            out,
            shape,
            fields["label"],
            fields["confidence"],
            unlabelled=_UNLABELLED,
            colours=part_colours(fields["label"], list(names)) if colour else None,
            names=names,
            face_labels=face_fields.get("label"),
        )

    def lines(self, rows: list[Row]) -> Iterator[str]:
        return class_lines(rows)


def class_lines(rows: list[Row]) -> Iterator[str]:
    return summary_lines(Prediction(**{k: v for k, v in row.items() if k != "out"}) for row in rows)
