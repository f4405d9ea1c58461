"""The vectorised passes over a cloud that sampling and neighbour search are made of.

Squared distances are compared as their int32 bits, which order alike and vectorise better.
"""

import numpy as np

from pointel.kernels.cpu.simd import helper, multiply_add

FAR = np.int32(0x7FFFFFFF)


@helper
def by_axis(cloud: np.ndarray, axes: np.ndarray) -> None:
    for i in range(len(cloud)):
        axes[0, i], axes[1, i], axes[2, i] = cloud[i, 0], cloud[i, 1], cloud[i, 2]


@helper
def measure(axes: np.ndarray, origin: np.ndarray, squared: np.ndarray) -> None:
    x, y, z = origin[0], origin[1], origin[2]
    for i in range(axes.shape[1]):
        dx, dy, dz = axes[0, i] - x, axes[1, i] - y, axes[2, i] - z
        squared[i] = dx * dx + dy * dy + dz * dz


@helper
def measure_by_products(axes: np.ndarray, origin: np.ndarray, squared: np.ndarray) -> None:
    x, y, z = origin[0], origin[1], origin[2]
    own = x * x + y * y + z * z
    for i in range(axes.shape[1]):
        a, b, c = axes[0, i], axes[1, i], axes[2, i]
        dot = multiply_add(z, c, multiply_add(y, b, x * a))
        squared[i] = max(np.float32(0), own - (dot + dot) + (a * a + b * b + c * c))


@helper
def farthest(bits: np.ndarray, gap: np.ndarray) -> int:
    """Lower each point's gap to its new distance, and return the row with the widest."""
    widest = np.int32(0)
    for i in range(len(gap)):
        gap[i] = min(gap[i], bits[i])
        widest = max(widest, gap[i])
    row = FAR
    for i in range(len(gap)):
        row = min(row, np.int32(i) if gap[i] == widest else FAR)
    return int(row)
