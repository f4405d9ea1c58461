"""Exact k nearest neighbours (kNN)."""

import torch
from torch import Tensor

from pointel.errors import PointelError
from pointel.kernels import dispatch
from pointel.ops.checks import checked_points
from pointel.ops.indexing import index_points

_PAIRS_AT_ONCE = 1 << 26


def nearest(
    queries: Tensor, points: Tensor, k: int, *, by_products: bool = False
) -> tuple[Tensor, Tensor]:
    """The k nearest neighbours (kNN) of each query, nearest first.

    Args:
        queries: [B, Q, 3].
        points: the clouds to search [B, N, 3], on the same device.
        k: from 1 to N.
        by_products: measure as |q|^2 - 2 q.p + |p|^2. That loses digits, but it breaks near-ties
            as the papers' code does, and in the plain form it is one matrix product.

    Returns:
        Squared distances [B, Q, k], which carry gradients, and int64 indices [B, Q, k].
    """
    queries, points = checked_points(queries), checked_points(points, k=k)
    if queries.shape[0] != points.shape[0]:
        raise PointelError(f"{len(queries)} sets of queries do not match {len(points)} clouds")
    if queries.device != points.device:
        raise PointelError(f"queries are on {queries.device} and points on {points.device}")
    kernels = dispatch.geometry(queries, points)
    if not kernels or points.shape[1] > kernels.MOST_TO_SEARCH:
        return plain_nearest(queries, points, k, by_products)
    squared, index = kernels.nearest(queries, points, k, by_products)
    if queries.requires_grad or points.requires_grad:
        return squared_distance(queries[:, :, None], index_points(points, index)), index
    return squared, index


def plain_nearest(
    queries: Tensor, points: Tensor, k: int, by_products: bool = False
) -> tuple[Tensor, Tensor]:
    """`nearest` in plain torch."""

    def measure(some: Tensor) -> Tensor:
        if not by_products:
            return squared_distance(some[:, :, None], points[:, None])
        own, others = some.square().sum(-1, keepdim=True), points.square().sum(-1)[:, None]
        return (some @ points.mT).mul_(-2).add_(own).add_(others)

    clouds = 1 if torch.compiler.is_exporting() else len(points)  # a traced batch has no size
    at_once = max(1, _PAIRS_AT_ONCE // max(1, clouds * points.shape[1]))
    found = [measure(some).topk(k, largest=False) for some in queries.split(at_once, 1)]
    return torch.cat([f.values for f in found], 1), torch.cat([f.indices for f in found], 1)


def squared_distance(a: Tensor, b: Tensor) -> Tensor:
    """Between points [..., 3] that broadcast, summed in the kernels' order to round as they do."""
    x, y, z = (a[..., axis] - b[..., axis] for axis in range(3))
    return x * x + y * y + z * z
