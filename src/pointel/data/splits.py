"""Train, validation and test rows.

Splits follow from the shapes' names, not from a seed, so every run on a data set holds out the same
shapes. Copies of a shape, and the shapes of one group, stay on one side.
"""

from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pointel.data.cache import text_digest
from pointel.data.dataset import Dataset
from pointel.utils.arrays import components
from pointel.utils.logging import abridged, logger

_TEST_FRACTION, _VAL_FRACTION, _MAX_VAL_SHAPES = 0.2, 0.1, 500


class Splits(NamedTuple):
    train: np.ndarray
    val: np.ndarray
    test: np.ndarray

    def labelled(self, dataset: Dataset) -> "Splits":
        return Splits(*(rows[dataset.labels[rows] >= 0] for rows in self))


def make_splits(
    dataset: Dataset,
    val_fraction: float | None = None,
    test_fraction: float | None = None,
    labels_per_class: int | None = None,
    seed: int = 0,
    test: np.ndarray | None = None,
    validates: bool = True,
) -> Splits:
    """The data's own splits where it has them, and stratified ones where it does not.

    `test` names rows that an earlier run set aside. Unless the model `validates`, the data's
    validation shapes join its training shapes.
    """
    groups = row_groups(dataset)
    given = np.array([entry.split or "train" for entry in dataset.entries], "U5")
    if not validates:
        given[given == "val"], val_fraction = "train", 0
    if test is not None:
        given[test] = "test"
    train, val, test = (np.flatnonzero(given == name) for name in Splits._fields)

    def apart(rows: np.ndarray, held: np.ndarray, where: str) -> np.ndarray:
        leaks = np.isin(groups[rows], groups[held])
        if leaks.any():
            names = abridged([dataset.entries[row].name for row in rows[leaks]])
            logger.info(f"Left out, as identical to or grouped with a {where} shape: {names}")
        return rows[~leaks]

    train, val = apart(train, test, "test"), apart(val, test, "test")
    if val_fraction == 0 and len(val):
        val = val[:0]
    train = apart(train, val, "validation")
    if not (dataset.labels[test] >= 0).any():
        fraction = _TEST_FRACTION if test_fraction is None else test_fraction
        train, held = _hold_out(dataset, groups, train, fraction)
        test = np.concatenate([test, held])
    if labels_per_class:
        shuffled = np.random.default_rng(seed).permutation(train)
        kept = [shuffled[dataset.labels[shuffled] == c] for c in range(dataset.labels.max() + 1)]
        train, val = np.sort(np.concatenate([k[:labels_per_class] for k in kept])), val[:0]
    if (dataset.labels[val] >= 0).any():
        return Splits(train, val, test)
    return with_validation(dataset, train, test, val_fraction)


def with_validation(
    dataset: Dataset, train: np.ndarray, test: np.ndarray, fraction: float | None
) -> Splits:
    """Splits whose validation rows are drawn from `train`."""
    if fraction is None:
        labelled = (dataset.labels[train] >= 0).sum()
        fraction = min(_VAL_FRACTION, _MAX_VAL_SHAPES / max(1, labelled))
    return Splits(*_hold_out(dataset, row_groups(dataset), train, fraction), test)


def row_groups(dataset: Dataset) -> np.ndarray:
    """The group of each row. Rows of one group must stay on one side of any split.

    Rows share a group if the label table gives them the same one or they are copies of one shape,
    directly or through other rows.

    Returns:
        int64 [rows], the index of the first row of each row's group.
    """
    named = defaultdict(list)
    for row, entry in enumerate(dataset.entries):
        if entry.group is not None:
            named[entry.group].append(row)
    pairs = [pair for rows in [*dataset.duplicates, *named.values()] for pair in pairwise(rows)]
    return components(len(dataset.entries), np.array(pairs, np.int64).reshape(-1, 2))


def with_groups(dataset: Dataset, marked: np.ndarray) -> np.ndarray:
    """bool [rows]: the rows that are `marked`, and the other rows of their groups."""
    if not marked.any():
        return marked
    groups = row_groups(dataset)
    return np.isin(groups, groups[marked])


def _hold_out(
    dataset: Dataset, groups: np.ndarray, rows: np.ndarray, fraction: float
) -> tuple[np.ndarray, np.ndarray]:
    """About `fraction` of each class, in whole groups, always leaving the class some shapes."""
    if not fraction or (len(dataset.classes) < 2 and not (dataset.labelling or dataset.target)):
        return rows, rows[:0]
    members = defaultdict(list)
    for group, label in zip(groups[rows].tolist(), dataset.labels[rows].tolist()):
        if label >= 0:
            members[group].append(label)
    left = Counter(label for labels in members.values() for label in labels)
    wanted = {label: max(int(count * fraction + 0.5), count > 2) for label, count in left.items()}
    held = []
    for group in sorted(members, key=lambda first: text_digest(dataset.entries[first].name)):
        labels = members[group]
        if any(wanted[label] > 0 for label in labels):
            taken = Counter(labels)
            # A large group must not leave less to train on than it holds out.
            if all(left[label] >= 2 * count for label, count in taken.items()):
                held.append(group)
                left.subtract(taken)
                wanted |= {label: wanted[label] - count for label, count in taken.items()}
    is_held = np.isin(groups[rows], held)
    return rows[~is_held], rows[is_held]
