"""Quaternions, as E57 poses and glTF nodes give them. SciPy's is too slow to import for this."""

import numpy as np


def rotation_matrix(w: float, x: float, y: float, z: float) -> np.ndarray:
    """The quaternion need not have unit length; all zeros, as some scanners write, is no turn."""
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    squared_length = w * w + x * x + y * y + z * z or 1
    return np.eye(3) + 2 * (w * cross + cross @ cross) / squared_length
