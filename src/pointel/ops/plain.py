"""The geometry operators in plain torch: the reference, and the form for other devices."""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor

_PAIRS_AT_ONCE = 1 << 26


def index_points(rows: Tensor, index: Tensor) -> Tensor:
    """rows [B, N, C] at index [B, ...] -> [B, ..., C]."""
    flat = index.flatten(1)[..., None].expand(-1, -1, rows.shape[-1])
    return rows.gather(1, flat).unflatten(1, index.shape[1:])


def squared_distance(a: Tensor, b: Tensor) -> Tensor:
    """From differences, in the kernels' order, so that both forms round alike."""
    x, y, z = ((a[..., axis] - b[..., axis]).square() for axis in range(3))
    return x + y + z


@cache
def traced_farthest_points() -> Any:
    """The whole loop as one operator, for an exported graph."""
    name = "pointel::farthest_points"
    torch.library.define(name, "(Tensor points, int count) -> Tensor")
    torch.library.impl(name, "default", _farthest_points)
    torch.library.register_fake(
        name, lambda points, count: points.new_empty(len(points), count, dtype=torch.long)
    )
    return torch.ops.pointel.farthest_points.default


def farthest_points(points: Tensor, count: int) -> Tensor:
    form = traced_farthest_points() if torch.compiler.is_exporting() else _farthest_points
    return form(points, count)


def _farthest_points(points: Tensor, count: int) -> Tensor:
    gap = points.new_full(points.shape[:2], math.inf)
    chosen = [torch.zeros(points.shape[0], 1, dtype=torch.long, device=points.device)]
    for _ in range(count - 1):
        gap = torch.minimum(gap, squared_distance(points, index_points(points, chosen[-1])))
        chosen.append(gap.argmax(-1, keepdim=True))
    return torch.cat(chosen, 1)


def nearest(
    queries: Tensor, points: Tensor, k: int, by_products: bool = False
) -> tuple[Tensor, Tensor]:
    def measure(some: Tensor) -> Tensor:
        if not by_products:
            return squared_distance(some[:, :, None], points[:, None])
        own, others = some.square().sum(-1, keepdim=True), points.square().sum(-1)[:, None]
        return (some @ points.mT).mul_(-2).add_(own).add_(others)

    at_once = max(1, _PAIRS_AT_ONCE // max(1, points.shape[0] * points.shape[1]))
    found = [measure(some).topk(k, largest=False) for some in queries.split(at_once, 1)]
    return torch.cat([f.values for f in found], 1), torch.cat([f.indices for f in found], 1)
