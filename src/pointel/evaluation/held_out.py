"""Which shapes of a data set a model may be scored on."""

from collections import Counter

import numpy as np

from pointel.data.dataset import Dataset
from pointel.data.manifest import among, labels_seen, learned_from
from pointel.data.splits import Splits, make_splits, with_groups
from pointel.errors import PointelError
from pointel.inference.model import Model
from pointel.utils.logging import logger


def probe_splits(dataset: Dataset, model: Model) -> Splits:
    """Train and test rows: the data's own, those that the run set aside, or a new split."""
    aside = None if _has_test_split(dataset) else _set_aside(dataset, model)
    train, val, test = make_splits(dataset, val_fraction=0, test=aside).labelled(dataset)
    if model.network.encoder.is_frozen and len(test):  # its features have learned from no shape
        return Splits(train, val, test)
    return Splits(train, val, _unseen(dataset, model, test))


def is_estimated_on(dataset: Dataset, model: Model) -> bool:
    """Whether the data's labelled shapes are those on which the run was cross-validated."""
    if "estimate" not in (model.metrics.get("test") or ()) or _has_test_split(dataset):
        return False
    trained = [shape for split in ("train", "val") for shape in model.splits[split].values()]
    is_labelled = dataset.labels >= 0
    labels = [entry.label for entry, has in zip(dataset.entries, is_labelled) if has]
    same_labels = Counter(labels) == Counter(shape.label for shape in trained)
    return same_labels and bool(among(dataset, trained)[is_labelled].all())


def rows_to_score(dataset: Dataset, model: Model) -> np.ndarray:
    """The data's test split, or the one that the run set aside; in other data, every shape."""
    if _has_test_split(dataset):
        rows = np.flatnonzero([entry.split == "test" for entry in dataset.entries])
    elif (aside := _set_aside(dataset, model)) is not None:
        rows = aside
    else:
        rows = np.arange(len(dataset.entries))
    return _unseen(dataset, model, rows[dataset.labels[rows] >= 0])


def _has_test_split(dataset: Dataset) -> bool:
    return any(
        e.split == "test" and label >= 0 for e, label in zip(dataset.entries, dataset.labels)
    )


def _set_aside(dataset: Dataset, model: Model) -> np.ndarray | None:
    """The run's test rows, if this is the data that it was trained on, moved or not."""
    names = [entry.name for entry in dataset.entries]
    trained, tested = model.splits.get("train", {}), model.splits.get("test", {})
    if 2 * sum(name in trained for name in names) <= len(trained):
        return None
    rows = np.flatnonzero([name in tested for name in names])
    # Other data can have the same names.
    return rows if among(dataset, tested.values())[rows].any() else None


def _unseen(dataset: Dataset, model: Model, rows: np.ndarray) -> np.ndarray:
    if not len(rows):
        raise PointelError(
            f"{dataset.path}: has no labelled shapes to score; add more of each class"
        )
    trained = among(dataset, labels_seen(model.splits, model.task.is_supervised))
    seen = with_groups(dataset, trained)[rows]
    if seen.all():
        which = "all of these shapes" if trained[rows].all() else "the groups of all these shapes"
        logger.info(f"The model was trained on {which}, so this score flatters it.")
    elif seen.any():
        grouped = "" if trained[rows][seen].all() else ", or that share a group with those"
        logger.info(f"Left out {seen.sum():,} shapes that the model was trained on{grouped}.")
        rows = rows[~seen]
    if not seen.all() and (count := among(dataset, learned_from(model.splits))[rows].sum()):
        logger.info(f"The model was pretrained on {count:,} of these shapes, without their labels.")
    return rows
