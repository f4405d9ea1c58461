"""Small NumPy helpers for large arrays and for graphs."""

import numpy as np

_MULTIPLIERS = np.array([[0x9E3779B97F4A7C15], [0xBF58476D1CE4E5B9], [0x94D049BB133111EB]], "u8")


def in_blocks(rows: np.ndarray, size: int = 1 << 15) -> list[np.ndarray]:
    """Views small enough that NumPy's temporaries stay in the CPU cache."""
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def row_keys(columns: np.ndarray) -> np.ndarray:
    """uint64 [N], a hash of each point's exact coordinates, from float64 `columns` [3, N]."""
    bits = np.add(columns, 0.0, order="C").view(np.uint64)  # adding 0 turns -0 into 0
    bits ^= bits >> np.uint64(32)
    bits *= _MULTIPLIERS
    keys = bits[0] + bits[1] + bits[2]
    return keys ^ keys >> np.uint64(29)


def components(count: int, pairs: np.ndarray) -> np.ndarray:
    """For each of `count` nodes, the lowest node that the edges `pairs` [P, 2] connect it to."""
    if not len(pairs):
        return np.arange(count)
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), (count, count))
    labels = connected_components(graph, directed=False)[1]
    return np.unique(labels, return_index=True)[1][labels]
