"""The two halves of a BatchNorm and ReLU on rows [P, C], each in one pass over them."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pointel.kernels import LANES, dispatch
from pointel.kernels.cpu.parallel import as_array, parallel_for


def moments(rows: Tensor) -> Tensor:
    """[2, C]: the sums of the rows and of their squares."""
    if _has_kernel(rows):
        return _Moments.apply(rows)
    return torch.stack([rows.sum(0), rows.square().sum(0)])


def rectify(
    rows: Tensor,
    scale: Tensor,
    shift: Tensor,
    skip: Tensor | None = None,
    less: Tensor | None = None,
) -> Tensor:
    """relu(rows x scale + shift + skip) - less. `skip` is [P, C], and the others [C]."""
    less = torch.zeros_like(shift) if less is None else less
    if _has_kernel(rows):
        return _Rectify.apply(rows, skip, torch.stack([scale, shift, less]))
    return (torch.addcmul(shift, rows, scale) + (0 if skip is None else skip)).relu() - less


def _has_kernel(rows: Tensor) -> bool:
    return rows.shape[1] % LANES == 0 and dispatch.dense("batchnorm", rows) is not None


def _chunk_count(rows: Tensor) -> int:
    return -(-len(rows) // dispatch.module("batchnorm").CHUNK)


def _rows_of(chunks: slice) -> slice:
    size = dispatch.module("batchnorm").CHUNK
    return slice(chunks.start * size, chunks.stop * size)


class _Moments(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        ctx.save_for_backward(rows)
        kernels, values = dispatch.module("batchnorm"), as_array(rows)
        sums = np.empty((_chunk_count(rows), 2, rows.shape[1]), np.float32)
        parallel_for(lambda _, some: kernels.moments(values[_rows_of(some)], sums[some]), len(sums))
        return torch.from_numpy(sums).sum(0)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:  # type: ignore[override]
        return torch.addcmul(gradient[0], ctx.saved_tensors[0], 2 * gradient[1])


class _Rectify(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, skip: Tensor | None, terms: Tensor) -> Tensor:
        skip = rows[:0] if skip is None else skip
        ctx.save_for_backward(rows, skip, terms)
        kernels, out = dispatch.module("batchnorm"), rows.new_empty(rows.shape)
        a, b, c, result = map(as_array, (rows, skip, terms, out))
        parallel_for(lambda _, some: kernels.rectify(a[some], b[some], c, result[some]), len(rows))
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        rows, skip, terms = ctx.saved_tensors
        to_rows, to_skip = rows.new_empty(rows.shape), skip.new_empty(skip.shape)
        to_terms = np.zeros((_chunk_count(rows), *terms.shape), np.float32)
        by_row = [as_array(part) for part in (rows, skip, gradient, to_rows, to_skip)]
        kernels, shared = dispatch.module("batchnorm"), as_array(terms)

        def work(_: int, some: slice) -> None:
            a, b, *rest = (part[_rows_of(some)] for part in by_row)
            kernels.rectify_backward(a, b, shared, *rest, to_terms[some])

        parallel_for(work, len(to_terms))
        return to_rows, to_skip if len(skip) else None, torch.from_numpy(to_terms).sum(0)
