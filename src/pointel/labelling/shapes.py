"""The data that `suggest` and `cluster` look at, with the labels that it already has."""

from pathlib import Path

import numpy as np

from pointel.data.dataset import Dataset
from pointel.inference.model import Model
from pointel.utils.logging import logger


def open_shapes(model: Model, data: Path, objects: str | None, skip_bad: bool) -> Dataset:
    dataset = Dataset.open_checked(data, model.preparation, skip_bad, objects=objects)
    if len(dataset.entries) == 1 and not objects:
        logger.warning(
            "The data is one shape. If that is a tile or an assembly of several objects, name the "
            "field of their ids with --objects"
        )
    return dataset


def given_labels(dataset: Dataset) -> list[str | None]:
    """Each shape's. If folders would label every shape, they are taken for mere storage."""
    labels = [entry.label for entry in dataset.entries]
    is_listed = dataset.listing.layout in ("table", "memory")
    return labels if is_listed or None in labels else [None] * len(labels)


def sample_of(dataset: Dataset, rows: np.ndarray, size: int) -> np.ndarray:
    """By their digests, so that neither the sample nor its order depends on the files' names."""
    return rows[dataset.cache.digests[rows].argsort(stable=True)[:size]]
