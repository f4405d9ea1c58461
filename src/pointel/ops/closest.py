"""The nearest neighbour (1-NN) of each of millions of points, on NumPy arrays."""

import numpy as np

from pointel.kernels import dispatch


def closest(points: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """The nearest anchor to each point. It carries labels from a sample to a whole scan.

    The kernel is six times quicker than `plain_closest` for a million points and 2,048 anchors
    (`python -m benchmarks kernels`).

    Args:
        points: float64 [M, 3].
        anchors: finite [N, 3], a few thousand.

    Returns:
        int32 indices [M] of anchors, with -1 for a point that is not finite.
    """
    if kernels := dispatch.load("closest"):
        return kernels.closest(points, anchors)
    return plain_closest(points, anchors)


def plain_closest(points: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """`closest` with SciPy's k-d tree."""
    from scipy.spatial import cKDTree

    indices, finite = np.full(len(points), -1, np.int32), np.isfinite(points).all(1)
    # Where every distance overflows, SciPy answers with N.
    indices[finite] = cKDTree(anchors).query(points[finite])[1] % len(anchors)
    return indices
