"""A segmenter's logits as a part for every original point of a shape."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pointel import io
from pointel.config import ModelConfig, Parts
from pointel.data.batches import PreparedInput, stacked
from pointel.io.labelled import Columns
from pointel.models.heads import Segmenter
from pointel.tasks.categories import category_index
from pointel.tasks.decoder import BasePrediction, Decoder, Row, columns_for
from pointel.tasks.part_transfer import LabelTransfer, TopParts
from pointel.utils.csv import as_csv
from pointel.utils.part_ids import part_colours


@dataclass(frozen=True, eq=False)
class PartPrediction(BasePrediction):
    """The part of each point of one shape.

    Attributes:
        file: The input's path, or "input N" for one in memory.
        labels: int64 [N], with the part ids of the training data. A point that is not finite has
            the id for unlabelled points.
        confidence: float32 [N], the probability of each point's part.
        parts: The name of each part id.
        counts: The number of points of each part that occurs, by its name.
        face_labels: int64 [F], for a mesh, if the model was trained on labelled faces.
    """

    labels: NDArray[np.int64] = field(repr=False)
    confidence: NDArray[np.float32] = field(repr=False)
    parts: dict[int, str] = field(repr=False)
    counts: dict[str, int]
    face_labels: NDArray[np.int64] | None = field(default=None, repr=False)

    def as_row(self) -> Row:
        """The counts of points, as `--json` prints them."""
        return self.subject() | {"points": len(self.labels), "parts": self.counts}

    def summary(self) -> dict[str, str]:
        """The cells of its line in a table, by their titles."""
        subject = {key: str(value) for key, value in self.subject().items()}
        return subject | {"points": f"{len(self.labels):,}", "parts": _listed(self.counts)}


class PartDecoder(Decoder):
    """The network labels the prepared points, and `LabelTransfer` the original ones."""

    columns = "file", "part", "points"
    labels_points = True
    batch_size = 32
    masked_output = Segmenter.RULED_OUT

    def __init__(self, config: ModelConfig, parts: Parts) -> None:
        super().__init__(config)
        self.parts = parts

    def check_category(self, category: str | None) -> None:
        category_index(self.parts, category)

    def decode(
        self,
        network: Any,
        batch: list[PreparedInput],
        infer: Callable[..., np.ndarray],
        category: str | None,
    ) -> list[PartPrediction]:
        categories = np.full(len(batch), category_index(self.parts, category))
        top = infer(TopParts(network), stacked(batch), categories)
        return list(map(self._on_original_points, batch, top))

    def _on_original_points(self, prepared: PreparedInput, top: np.ndarray) -> PartPrediction:
        assert prepared.shape and prepared.anchors is not None
        names, parts, shape = self.config.classes, self.parts, io.to_cartesian(prepared.shape)
        transfer = LabelTransfer(shape, prepared.anchors, top, parts.refined)
        indices, confidence = transfer.to_points()
        # What is not finite has the index -1, which selects the id appended here.
        ids = np.array([*parts.ids, parts.labelling.unlabelled])
        counts = np.bincount(indices + 1, minlength=len(ids))[1:].tolist()
        has_faces = parts.on_faces and shape.faces is not None and len(shape.faces)
        return PartPrediction(
            prepared.name,
            ids.take(indices),
            confidence,
            dict(zip(parts.ids, names)),
            {name: count for name, count in zip(names, counts) if count},
            ids.take(transfer.to_faces()) if has_faces else None,
        )

    def face_fields(self, prediction: PartPrediction) -> dict[str, Any]:
        return {} if prediction.face_labels is None else {"label": prediction.face_labels}

    def doubt(self, prediction: PartPrediction) -> float:
        return 1 - float(prediction.confidence[prediction.confidence > 0].mean())

    def point_fields(self, prediction: PartPrediction | None) -> dict[str, Any]:
        if prediction is None:
            return {"label": np.int64(self.parts.labelling.unlabelled), "confidence": np.float32(0)}
        return {"label": prediction.labels, "confidence": prediction.confidence}

    def write_fields(
        self, out: Path, shape: io.Shape, fields: Columns, face_fields: Columns, colour: bool
    ) -> None:
        io.write_labelled(
            out,
            shape,
            fields["label"],
            fields["confidence"],
            unlabelled=self.parts.labelling.unlabelled,
            colours=part_colours(fields["label"], self.parts.ids) if colour else None,
            names=dict(zip(self.parts.ids, self.config.classes)),
            face_labels=face_fields.get("label"),
        )

    def lines(self, rows: list[Row]) -> Iterator[str]:
        return part_lines(rows)

    def csv(self, rows: list[Row]) -> str:
        counts = [
            row | {"part": name, "points": count}
            for row in rows
            for name, count in row.get("parts", {}).items()
        ]
        return as_csv(counts, columns_for(counts, self.columns))

    def export_inputs(self, count: int) -> dict[str, np.ndarray]:
        categories = len(self.parts.categories)
        return {"category": np.arange(count)[::-1] % categories} if categories > 1 else {}

    def export_metadata(self, network: Any) -> dict[str, Any]:
        own = {"part_ids": self.parts.ids, "categories": list(self.parts.categories)}
        return super().export_metadata(network) | own


def part_lines(rows: list[Row]) -> Iterator[str]:
    for row in rows:
        name = row["file"] + (f"#{row['object']}" if "object" in row else "")
        yield f"{name}: {row['points']:,} points: {_listed(row['parts'])}"
        if "out" in row:
            yield f"Wrote {row['out']}"


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.items())
