"""A classifier's logits as named classes and their probabilities."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pointel import io
from pointel.data.batches import PreparedInput, stacked
from pointel.io.labelled import Columns, free_name
from pointel.models.heads import Classifier, Judge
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
        unknown: Whether the shape seems to be of none of the classes. About one in twenty shapes
            that are of one is marked too.
        novelty: How unlike all the classes it is, from 0. Above 1, it is unknown.
    """

    label: str
    probability: float
    probabilities: dict[str, float] = field(repr=False)
    unknown: bool = False
    novelty: float = field(default=0.0, repr=False)

    def summary(self) -> dict[str, str]:
        """The cells of its line in a table, by their titles."""
        runner_up = islice(self.probabilities.items(), 1, 2)
        return {
            **{key: str(value) for key, value in self.subject().items()},
            "label": f"unknown (nearest: {self.label})" if self.unknown else self.label,
            "probability": f"{self.probability:.3f}",
            "runner-up": "".join(f"{name} {value:.3f}" for name, value in runner_up),
        }


class ClassDecoder(Decoder):
    columns = "file", "label", "probability", "unknown"
    output_names = "logits", "novelty"

    def decode(
        self,
        network: Any,
        batch: list[PreparedInput],
        infer: Callable[..., np.ndarray],
        category: str | None,
    ) -> list[Prediction]:
        judged, count = infer(Judge(network), stacked(batch)), len(self.config.classes)
        logits, novelties = torch.from_numpy(judged[:, :count]), judged[:, count].tolist()
        probabilities, indices = logits.softmax(1).sort(dim=1, descending=True, stable=True)
        predictions = []
        for each, values, order, novelty in zip(
            batch, probabilities.tolist(), indices.tolist(), novelties
        ):
            ranked = {self.config.classes[index]: value for index, value in zip(order, values)}
            label = next(iter(ranked))
            predictions.append(
                Prediction(each.name, label, values[0], ranked, novelty > 1, novelty)
            )
        return predictions

    def doubt(self, prediction: Prediction) -> float:
        """The lack of a margin over the runner-up, which is slight for a novel shape too."""
        first, second = islice(prediction.probabilities.values(), 2)
        return 1 - (first - second)

    def guess(self, prediction: Prediction) -> str | None:
        return None if prediction.unknown else prediction.label

    def point_fields(self, prediction: Prediction | None) -> dict[str, Any]:
        """A label is the index of a class."""
        if prediction is None:
            blank = {"label": np.int64(_UNLABELLED), "confidence": np.float32(0)}
            return blank | {"unknown": np.uint8(0)}
        index = self.config.classes.index(prediction.label)
        return {"label": index, "confidence": prediction.probability, "unknown": prediction.unknown}

    def write_fields(
        self, out: Path, shape: io.Shape, fields: Columns, face_fields: Columns, colour: bool
    ) -> None:
        names = dict(enumerate(self.config.classes))
        unknown = {free_name("unknown", "predicted", shape.fields): fields["unknown"]}
        io.write_labelled(
            out,
            replace(shape, fields=shape.fields | unknown),
            fields["label"],
            fields["confidence"],
            unlabelled=_UNLABELLED,
            colours=part_colours(fields["label"], list(names)) if colour else None,
            names=names,
            face_labels=face_fields.get("label"),
        )

    def lines(self, rows: list[Row]) -> Iterator[str]:
        return class_lines(rows)

    def exported(self, network: Classifier) -> nn.Module:
        return _LogitsAndNovelty(network)


class _LogitsAndNovelty(Judge):
    def forward(self, points: Tensor, features: Tensor | None = None) -> Any:
        return self.network.judge(points)[:2]


def class_lines(rows: list[Row]) -> Iterator[str]:
    return summary_lines(Prediction(**{k: v for k, v in row.items() if k != "out"}) for row in rows)
