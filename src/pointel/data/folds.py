"""Folds for cross-validation."""

from collections import defaultdict

import numpy as np


def assign_folds(labels: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """Deals whole groups into at most `count` folds, each with about its part of every class.

    A fold never holds all of a class, as nothing would be left to learn that class from. Unlike
    scikit-learn's `StratifiedGroupKFold`, this accepts classes of fewer shapes than folds.

    Args:
        labels: [n], each shape's class. They may all be equal.
        groups: [n], equal for shapes that must stay together.

    Returns:
        int64 [n], each shape's fold, numbered from 0. It is -1 for a shape that is never held out,
        as its group is the only one with some class.
    """
    labels = np.unique(labels, return_inverse=True)[1]
    members = defaultdict(list)
    for row, group in enumerate(groups.tolist()):
        members[group].append(row)
    totals = np.bincount(labels)
    held = np.zeros((count, len(totals)), np.int64)
    folds = np.full(len(labels), -1)
    # Large groups go first, and a class's groups in a row, so that each is spread evenly.
    listed = list(members.values())
    shuffled = [listed[i] for i in np.random.default_rng(0).permutation(len(listed))]
    for rows in sorted(shuffled, key=lambda rows: (-len(rows), labels[rows[0]])):
        own = np.bincount(labels[rows], minlength=len(totals))
        allowed = np.flatnonzero((held + own < totals).all(1))
        if len(allowed):
            crowding = held[allowed] @ (own / totals)
            fold = allowed[np.lexsort((held[allowed].sum(1), crowding.round(9)))[0]]
            folds[rows] = fold
            held[fold] += own
    used = np.flatnonzero(held.any(1))
    return np.where(folds < 0, -1, used.searchsorted(folds))
