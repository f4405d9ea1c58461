"""Gather and scatter with a reduction, without the [Q, k, C] tensor between where a kernel runs.

A table is [P, C] and an index [B, Q, k]. No two of the index's B items may name the same row, as
threads work on different items at once.
"""

from typing import Any

import torch
from torch import Tensor

from pointel.kernels import dispatch


def gather_sum(table: Tensor, index: Tensor) -> Tensor:
    """The sum of each query's k rows.

    Args:
        table: [P, C].
        index: int64 [B, Q, k], below P.

    Returns:
        [B, Q, C].
    """
    kernels = _kernels(table)
    return _GatherSum.apply(kernels, table, index) if kernels else table[index].sum(2)


def gather_max(table: Tensor, index: Tensor) -> Tensor:
    """For each channel, the maximum of each query's k rows.

    Args:
        table: [P, C].
        index: int64 [B, Q, k], below P.

    Returns:
        [B, Q, C].
    """
    if not (kernels := _kernels(table)):
        return table[index].max(2).values
    argmax = kernels.gather_argmax(table, index.flatten(0, 1))
    return table.gather(0, argmax).unflatten(0, index.shape[:2])


def scatter(values: Tensor, index: Tensor, count: int, pooling: str = "sum") -> Tensor:
    """Send each value to k rows of a table, and pool those that meet.

    Args:
        values: [B, Q, C].
        index: int64 [B x V, Q, k], below `count`: V items in turn for each item of `values`.
        count: the rows of the table.
        pooling: "sum", "mean" or "max".

    Returns:
        [count, C]. A row that nothing is sent to is zero.
    """
    if pooling == "mean":
        hits = scatter(torch.ones_like(values[..., :1]), index, count)
        return scatter(values, index, count) / hits.clamp(min=1)
    if pooling == "sum" and (kernels := _kernels(values)):
        return _ScatterSum.apply(kernels, values, index, count)
    by_item = index.unflatten(0, (values.shape[0], -1))[..., None]
    rows, sent = (
        each.flatten(0, 3) for each in torch.broadcast_tensors(by_item, values[:, None, :, None])
    )
    table = values.new_zeros(count, values.shape[2])
    if pooling == "sum":
        return table.scatter_add(0, rows, sent)
    lowest = torch.finfo(values.dtype).min
    table = (table + lowest).scatter_reduce(0, rows, sent, "amax")
    return table.masked_fill(table == lowest, 0)


def _kernels(rows: Tensor) -> Any:
    kernels = dispatch.geometry(rows)
    return kernels if kernels and rows.shape[-1] % kernels.CHANNEL_MULTIPLE == 0 else None


class _GatherSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernels: Any, table: Tensor, index: Tensor) -> Tensor:
        ctx.kernels, ctx.index, ctx.count = kernels, index, len(table)
        return kernels.gather_sum(table, index)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        return None, _ScatterSum.apply(ctx.kernels, gradient, ctx.index, ctx.count), None


class _ScatterSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernels: Any, values: Tensor, index: Tensor, count: int) -> Tensor:
        ctx.kernels, ctx.index, ctx.repeats = kernels, index, len(index) // len(values)
        return kernels.scatter_sum(values, index, count)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        sums = _GatherSum.apply(ctx.kernels, gradient, ctx.index)
        if ctx.repeats > 1:
            sums = sums.unflatten(0, (-1, ctx.repeats)).sum(1)
        return None, sums, None, None
