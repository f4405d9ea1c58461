"""Farthest-point sampling (FPS; Eldar et al., 1997), as PointNet++ uses it."""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor

from pointel.kernels import dispatch
from pointel.ops.checks import checked_points
from pointel.ops.indexing import index_points
from pointel.ops.knn import squared_distance


def farthest_points(points: Tensor, count: int) -> Tensor:
    """Farthest-point sampling (FPS): each pick is the point farthest from those picked so far.

    The result is exact. It starts from row 0, and a tie goes to the lower row.

    Args:
        points: [B, N, 3], on any device.
        count: how many to pick from each cloud, from 1 to N.

    Returns:
        int64 indices [B, count], in the order picked.
    """
    points = checked_points(points, count=count).detach()
    if torch.compiler.is_exporting():
        return traced_farthest_points()(points, count)
    kernels = dispatch.geometry(points)
    if kernels and points.shape[1] <= kernels.MOST_TO_SAMPLE:
        return kernels.farthest_points(points, count)
    return plain_farthest_points(points, count)


def plain_farthest_points(points: Tensor, count: int) -> Tensor:
    """`farthest_points` in plain torch."""
    gap = points.new_full(points.shape[:2], math.inf)
    chosen = [torch.zeros(points.shape[0], 1, dtype=torch.long, device=points.device)]
    for _ in range(count - 1):
        gap = torch.minimum(gap, squared_distance(points, index_points(points, chosen[-1])))
        chosen.append(gap.argmax(-1, keepdim=True))
    return torch.cat(chosen, 1)


@cache
def traced_farthest_points() -> Any:
    """The whole loop as one operator, so that an exported graph does not unroll it."""
    name = "pointel::farthest_points"
    torch.library.define(name, "(Tensor points, int count) -> Tensor")
    torch.library.impl(name, "default", plain_farthest_points)
    torch.library.register_fake(
        name, lambda points, count: points.new_empty(points.shape[0], count, dtype=torch.long)
    )
    return torch.ops.pointel.farthest_points.default
