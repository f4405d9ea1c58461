"""Small NumPy helpers for large arrays and for graphs."""

import numpy as np


def in_blocks(rows: np.ndarray, size: int = 1 << 15) -> list[np.ndarray]:
    """Views small enough that NumPy's temporaries stay in the CPU cache."""
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def row_keys(columns: np.ndarray) -> np.ndarray:
    """float64 [N] from coordinates [3, N]: equal for equal rows, and almost never for others."""
    return columns[0] + columns[1] * 0.7548776662466927 + columns[2] * 0.5698402909980532


def components(count: int, pairs: np.ndarray) -> np.ndarray:
    """For each of `count` nodes, the lowest node that the edges `pairs` [P, 2] connect it to."""
    if not len(pairs):
        return np.arange(count)
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), (count, count))
    labels = connected_components(graph, directed=False)[1]
    return np.unique(labels, return_index=True)[1][labels]
