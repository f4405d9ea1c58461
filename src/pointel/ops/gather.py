"""Sums and maxima over rows picked by an index, without the [Q, k, C] tensor between.

A table is [P, C] and an index [B, Q, k]. No two of the index's B items may name the same row.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pointel.kernels.cpu import batchnorm as kernels
from pointel.kernels.cpu.parallel import as_array, fits_vectors, parallel_for
from pointel.kernels.triton import launch


def gather_sum(table: Tensor, index: Tensor) -> Tensor:
    """[B, Q, C]."""
    return _Gather.apply(table, index) if _has_kernel(table) else table[index].sum(2)


def gather_max(table: Tensor, index: Tensor) -> Tensor:
    """[B, Q, C]."""
    if not _has_kernel(table):
        return table[index].max(2).values
    return table.gather(0, _winners(table, index.flatten(0, 1))).unflatten(0, index.shape[:2])


def scatter(values: Tensor, index: Tensor, count: int, pooling: str = "sum") -> Tensor:
    """A table of `count` rows, each the sum, mean or max of the values [B, Q, C] sent to it.

    `index` may have several items in turn for each item of `values`. Unnamed rows are zero.
    """
    if pooling == "mean":
        hits = scatter(torch.ones_like(values[..., :1]), index, count)
        return scatter(values, index, count) / hits.clamp(min=1)
    if pooling == "sum" and _has_kernel(values):
        return _Scatter.apply(values, index, count)
    by_item = index.unflatten(0, (values.shape[0], -1))[..., None]
    places, spread = torch.broadcast_tensors(by_item, values[:, None, :, None])
    table = values.new_zeros(count, values.shape[2])
    if pooling == "sum":
        return table.scatter_add(0, places.flatten(0, 3), spread.flatten(0, 3))
    lowest = torch.finfo(values.dtype).min
    table = (table + lowest).scatter_reduce(0, places.flatten(0, 3), spread.flatten(0, 3), "amax")
    return table.masked_fill(table == lowest, 0)


def _has_kernel(rows: Tensor) -> bool:
    return fits_vectors(rows) or launch.has_cuda_kernel(rows)


def _winners(table: Tensor, index: Tensor) -> Tensor:
    if launch.has_cuda_kernel(table):
        return launch.gather_argmax(table, index)
    values, rows = as_array(table), as_array(index)
    winners = np.empty((len(rows), table.shape[1]), np.int64)
    parallel_for(
        lambda _, some: kernels.gather_argmax(values, rows[some], winners[some]), len(rows)
    )
    return torch.from_numpy(winners)


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, index: Tensor) -> Tensor:
        ctx.index, ctx.count = index, len(table)
        if launch.has_cuda_kernel(table):
            return launch.gather_sum(table, index)
        out = table.new_empty(*index.shape[:2], table.shape[1])
        values, rows, sums = map(as_array, (table, index.flatten(0, 1), out.flatten(0, 1)))
        parallel_for(lambda _, some: kernels.gather_sum(values, rows[some], sums[some]), len(rows))
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        return _Scatter.apply(gradient, ctx.index, ctx.count), None


class _Scatter(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, index: Tensor, count: int) -> Tensor:
        ctx.index, ctx.repeats = index, len(index) // len(values)
        if launch.has_cuda_kernel(values):
            return launch.scatter_sum(values, index, count)
        table = values.new_zeros(count, values.shape[2])
        given, rows, sums = map(as_array, (values, index, table))

        def work(_: int, some: slice) -> None:
            for item in range(some.start, some.stop):
                kernels.scatter_sum(given[item // ctx.repeats], rows[item], sums)

        parallel_for(work, len(index))
        return table

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        sums = _Gather.apply(gradient, ctx.index)
        return sums if ctx.repeats == 1 else sums.unflatten(0, (-1, ctx.repeats)).sum(1), None, None
