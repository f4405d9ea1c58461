"""Sampling, neighbours and patches: Numba or Triton for float32, plain torch elsewhere."""

import numpy as np
import torch
from torch import Tensor

from pointel.errors import PointelError
from pointel.kernels.cpu import fps_knn as kernels
from pointel.kernels.cpu.parallel import has_kernel, parallel_for
from pointel.kernels.triton import launch
from pointel.ops import plain


def farthest_points(points: Tensor, count: int) -> Tensor:
    """Indices [B, count] of a farthest-point sample of points [B, N, 3], from row 0."""
    points = _checked(points, count=count).detach()
    if has_kernel(points):
        return _sample(points, count, 0)[0]
    if launch.has_cuda_kernel(points) and points.shape[1] <= launch.MOST_TO_SAMPLE:
        return launch.farthest_points(points, count)
    return plain.farthest_points(points, count)


def nearest(
    queries: Tensor, points: Tensor, k: int, *, by_products: bool = False
) -> tuple[Tensor, Tensor]:
    """Squared distances and indices [B, Q, k] of the points nearest each query, nearest first.

    `by_products` measures as |q|^2 - 2 q.p + |p|^2. That loses digits, but it breaks near-ties as
    the papers' code does, and in the plain form it is one matrix product.
    """
    queries, points = _checked(queries), _checked(points, k=k)
    if queries.shape[0] != points.shape[0]:
        raise PointelError(f"{len(queries)} sets of queries do not match {len(points)} clouds")
    if queries.device != points.device:
        raise PointelError(f"queries are on {queries.device} and points on {points.device}")
    both = queries, points
    if all(map(has_kernel, both)):
        squared, index = _search(queries, points, k, by_products)
    elif all(map(launch.has_cuda_kernel, both)) and points.shape[1] <= launch.MOST_TO_SEARCH:
        squared, index = launch.nearest(queries, points, k, by_products)
    else:
        return plain.nearest(queries, points, k, by_products)
    if queries.requires_grad or points.requires_grad:
        return plain.squared_distance(queries[:, :, None], plain.index_points(points, index)), index
    return squared, index


def patch_rows(points: Tensor, groups: int, k: int) -> tuple[Tensor, Tensor]:
    """Indices of farthest-point centres [B, G] and of each one's neighbours [B, G, k]."""
    points = _checked(points, groups=groups, k=k).detach()
    if has_kernel(points):
        return _sample(points, groups, k)
    centres = farthest_points(points, groups)
    return centres, nearest(plain.index_points(points, centres), points, k)[1]


def patches(points: Tensor, groups: int, k: int) -> tuple[Tensor, Tensor]:
    """Farthest-point centres [B, G, 3] and their centred neighbours [B, G, k, 3]."""
    centre_rows, rows = patch_rows(points, groups, k)
    centres = plain.index_points(points, centre_rows)
    return centres, plain.index_points(points, rows) - centres[:, :, None]


def _checked(points: Tensor, **counts: int) -> Tensor:
    if not isinstance(points, Tensor):
        raise PointelError(f"points must be a torch tensor, not {type(points).__name__}")
    if points.ndim != 3 or points.shape[2] != 3:
        raise PointelError(f"points must have shape [B, N, 3], not {list(points.shape)}")
    for name, count in counts.items():
        if not 1 <= count <= points.shape[1]:
            raise PointelError(f"{name} is {count}; use 1 to the {points.shape[1]} points given")
    return points if points.dtype == torch.float64 else points.float()


def _finite_array(points: Tensor) -> np.ndarray:
    array = np.ascontiguousarray(points.detach().numpy())
    if not np.isfinite(array).all():
        raise PointelError("points hold NaN or infinity; drop those rows first")
    return array


def _search(queries: Tensor, points: Tensor, k: int, by_products: bool) -> tuple[Tensor, Tensor]:
    asked, clouds = _finite_array(queries), _finite_array(points)
    squared = np.empty((*asked.shape[:2], k), np.float32)
    rows = np.empty(squared.shape, np.int64)
    parallel_for(
        lambda _, some: kernels.nearest(
            asked, clouds, some.start, some.stop, by_products, squared, rows
        ),
        asked.shape[0] * asked.shape[1],
    )
    return torch.from_numpy(squared), torch.from_numpy(rows)


def _sample(points: Tensor, groups: int, k: int) -> tuple[Tensor, Tensor]:
    clouds = _finite_array(points)
    centres = np.empty((len(clouds), groups), np.int64)
    rows = np.empty((len(clouds), groups, k), np.int64)
    parallel_for(
        lambda _, some: kernels.sample(clouds[some], centres[some], rows[some]), len(clouds)
    )
    return torch.from_numpy(centres), torch.from_numpy(rows)
