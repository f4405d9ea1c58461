"""The checks that the operators make of their arguments."""

import math

import torch
from torch import Tensor

from pointel.errors import PointelError


def checked_points(points: Tensor, **counts: int) -> Tensor:
    """Points [B, N, 3] as float32 or float64. Each of `counts` must be from 1 to N."""
    if not isinstance(points, Tensor):
        raise PointelError(f"points must be a torch tensor, not {type(points).__name__}")
    if points.ndim != 3 or points.shape[2] != 3:
        raise PointelError(f"points must have shape [B, N, 3], not {list(points.shape)}")
    for name, count in counts.items():
        if not 1 <= count <= points.shape[1]:
            raise PointelError(f"{name} is {count}; use 1 to the {points.shape[1]} points given")
    points = points if points.dtype == torch.float64 else points.float()
    if _has_readable_values(points) and not _is_finite(points.detach()):
        raise PointelError("points hold NaN or infinity; drop those rows first")
    return points


def _is_finite(points: Tensor) -> bool:
    """The sum is the quicker test, but huge coordinates can overflow it."""
    return math.isfinite(points.sum()) or bool(points.isfinite().all())


def _has_readable_values(points: Tensor) -> bool:
    """Reading a GPU's tensor would wait for its queue, and a traced one has no values."""
    return points.is_cpu and not torch.compiler.is_compiling()
