"""Give rare classes their due."""

import numpy as np


def class_weights(labels: np.ndarray, count: int, balance: float) -> np.ndarray:
    """A weight for each class. Their mean over `labels` is 1.

    Only classes under half the average size gain: evening out the rest costs accuracy.
    """
    sizes = np.bincount(labels, minlength=count).clip(1, max(1, len(labels) / count / 2))
    weights = sizes ** -float(balance)
    return (weights / weights[labels].mean()).astype(np.float32)


def round_robin(rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """One row of each class, then a second of each, so that any first few are balanced."""
    rows = np.random.default_rng(0).permutation(rows)
    rows = rows[labels[rows].argsort(stable=True)]
    nth = np.arange(len(rows)) - labels[rows].searchsorted(labels[rows])
    return rows[nth.argsort(stable=True)]
