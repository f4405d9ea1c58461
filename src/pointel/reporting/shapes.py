"""The shapes that a report shows, and where their points are now."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from pointel.data.dataset import Dataset
from pointel.data.manifest import make_manifest
from pointel.data.splits import Splits
from pointel.errors import PointelError
from pointel.inference.model import Model
from pointel.tasks.balance import round_robin

_SPLITS = {"test": "test", "val": "validation", "train": "training"}


@dataclass
class Shapes:
    """One split, in the order that the run recorded it.

    Attributes:
        kind: "test", "cross-validated", "validation", "training", or "given" if none is recorded.
        rows: each shape's row in `dataset`, or -1 if it is gone or has changed.
        has_classes: False if the labels are numbers.
    """

    kind: str
    names: list[str]
    labels: list[str | None]
    rows: np.ndarray
    dataset: Dataset | None
    has_classes: bool = True

    @cached_property
    def classes(self) -> list[str]:
        if not self.has_classes:
            return []
        return sorted({label for label in self.labels if label is not None})

    def indices(self, classes: list[str]) -> np.ndarray:
        """Each shape's label as its index among `classes`, or -1."""
        known: dict[str | None, int] = {name: index for index, name in enumerate(classes)}
        return np.array([known.get(label, -1) for label in self.labels], np.int64)

    @cached_property
    def present(self) -> np.ndarray:
        """The shapes that can be read, ordered so that any first few cover the classes."""
        return round_robin(np.flatnonzero(self.rows >= 0), self.indices(self.classes))

    def points(self, shapes: np.ndarray) -> np.ndarray:
        assert self.dataset
        return self.dataset.cache.take(self.rows[shapes])


def open_data(model: Model, path: Path, objects: str | None) -> Dataset:
    return model.task.open_data(path, model.config.preparation, objects=objects)


def find_shapes(model: Model, dataset: Dataset | None) -> Shapes:
    """The test split or, failing that, the next most telling one. Renamed files are found too."""
    record, kinds = model.splits, _SPLITS
    if dataset and not any(record.get(split) for split in _SPLITS):
        record, kinds = make_manifest(dataset, _unrecorded(dataset)), {"test": "given"}
    if "estimate" in (model.metrics.get("test") or ()):
        record, kinds = {"test": record["train"] | record["val"]}, {"test": "cross-validated"}
    split = next((split for split in kinds if record.get(split)), "test")
    shapes = record.get(split, {})
    found = {key: row for row, key in enumerate(dataset.cache.digests.tolist())} if dataset else {}
    rows = np.array([found.get(shape.digest, -1) for shape in shapes.values()], np.int64)
    return Shapes(
        kinds[split],
        list(shapes),
        [s.label for s in shapes.values()],
        rows,
        dataset,
        model.task.labels_are_classes,
    )


def require_some(shapes: Shapes, data: Path, run: Path) -> None:
    if not len(shapes.present):
        raise PointelError(
            f"{data}: has none of the {shapes.kind} shapes of {run}; give the data that it was "
            "trained on, or score it on this data with `pointel eval`"
        )


def _unrecorded(dataset: Dataset) -> Splits:
    """The data's test split, or else all of it."""
    is_test = np.array([entry.split == "test" for entry in dataset.entries], bool)
    rows = np.flatnonzero(is_test | ~is_test.any())
    return Splits(rows[:0], rows[:0], rows)
