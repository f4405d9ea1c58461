"""A regressor's outputs as values with their intervals."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pointel import io
from pointel.data.batches import PreparedInput, stacked
from pointel.errors import PointelError
from pointel.io.labelled import Columns
from pointel.tasks.conformal import LEVEL, interval_terms, with_interval
from pointel.tasks.decoder import BasePrediction, Decoder, Row, summary_lines


@dataclass(frozen=True)
class ValuePrediction(BasePrediction):
    """The number that a regressor gives one shape.

    Attributes:
        file: The input's path, or "input N" for one in memory.
        value: In the units of the values that the model was trained on.
        low, high: An interval that holds the true value for about 9 in 10 shapes like the training
            ones. They are None if training held no shape out.
    """

    value: float
    low: float | None
    high: float | None

    def summary(self) -> dict[str, str]:
        """The cells of its line in a table, by their titles."""
        ends = [short(end) for end in (self.low, self.high) if end is not None]
        return {
            **{key: str(value) for key, value in self.subject().items()},
            "value": short(self.value),
            f"{LEVEL:.0%} interval": " to ".join(ends),
        }


def short(value: float) -> str:
    """Four significant digits, or all the whole ones."""
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


class ValueDecoder(Decoder):
    columns = "file", "value", "low", "high"
    output_names = ("value",)
    marker_field = "value_low"

    def decode(
        self,
        network: Any,
        batch: list[PreparedInput],
        infer: Callable[..., np.ndarray],
        category: str | None,
    ) -> list[ValuePrediction]:
        values, head = infer(network, stacked(batch))[:, 0], network.head
        # Seven digits are all that float32 holds.
        rows = (
            [float(f"{value:.7g}") for value in row]
            for row in with_interval(values, float(head.margin), head.is_log)
        )
        return [
            ValuePrediction(each.name, value, *(None if math.isnan(end) else end for end in ends))
            for each, (value, *ends) in zip(batch, rows)
        ]

    def point_fields(self, prediction: ValuePrediction | None) -> dict[str, Any]:
        ends = (prediction.value, prediction.low, prediction.high) if prediction else (None,) * 3
        numbers = (np.float32(np.nan if each is None else each) for each in ends)
        return dict(zip(("value", "value_low", "value_high"), numbers))

    def write_fields(
        self, out: Path, shape: io.Shape, fields: Columns, face_fields: Columns, colour: bool
    ) -> None:
        if colour:
            raise PointelError("--colour shows classes or parts, not numbers; leave it out")
        io.write_values(out, shape, fields, face_fields)

    def lines(self, rows: list[Row]) -> Iterator[str]:
        fields = ({key: value for key, value in row.items() if key != "out"} for row in rows)
        return summary_lines(ValuePrediction(**row) for row in fields)

    def export_metadata(self, network: Any) -> dict[str, Any]:
        factor, offset = interval_terms(float(network.head.margin), network.head.is_log)
        interval = {"level": LEVEL, "factor": factor, "offset": offset}
        return {"target": self.config.target, "interval": None if math.isnan(factor) else interval}
