"""Linear layers with int16 products: half as fast again as float32 on a CPU with only AVX2.

Like autocast, it is a mode that a block of code turns on. Tensors stay float32.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from pointel.ops import product_kernels as kernels
from pointel.ops.product_kernels import DEPTH_AT_ONCE, Matrix
from pointel.ops.simd import LANES
from pointel.ops.threads import as_array, fits_vectors, in_shares, share_count

_LEAST_WIDTH = 32  # below it, scaling and rounding cost what the product saves
_is_on = ContextVar("int16", default=False)


@contextmanager
def enabled(on: bool = True) -> Iterator[None]:
    token = _is_on.set(on)
    try:
        yield
    finally:
        _is_on.reset(token)


def suits(*tensors: Tensor) -> bool:
    """Whether the mode is on and the kernels take these. The number of rows never decides."""
    return (
        all(fits_vectors(each) and each.shape[-1] >= _LEAST_WIDTH for each in tensors)
        and _is_on.get()
        and not torch.is_autocast_enabled("cpu")
    )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`."""
    if not suits(x, weight.T) or x.shape[-1] != weight.shape[1]:
        return F.linear(x, weight, bias)
    return (_Linear.apply if torch.is_grad_enabled() else _linear)(x, weight, bias)


def outer(a: Tensor, b: Tensor) -> Tensor:
    """a [..., M] and b [..., N] -> [M, N], summed over all rows. It has no gradient."""
    return _outer(a, b) if suits(a, b) else a.flatten(0, -2).T @ b.flatten(0, -2)


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    columns, depth = weight.shape
    out = torch.empty(*x.shape[:-1], columns, dtype=x.dtype, device=x.device)
    rows, by_rows = out.numel() // columns, not weight.T.is_contiguous()
    given, weights, result = map(_flat, (x, weight if by_rows else weight.T, out))
    biases = np.zeros(columns, np.float32) if bias is None else _flat(bias)
    # Each thread packs its own rows and weights, so the longer of the two is shared out.
    splits_rows = rows >= columns

    def work(_: int, some: slice) -> None:
        top, bottom = (some.start, some.stop) if splits_rows else (0, rows)
        left, right = (0, columns) if splits_rows else (some.start * LANES, some.stop * LANES)
        kernels.linear(
            (given, top * depth, depth),
            (weights, left * depth, depth) if by_rows else (weights, left, columns),
            by_rows,
            (bottom - top, right - left, depth),
            (biases, left, 0),
            (result, top * columns + left, columns),
        )

    in_shares(work, rows if splits_rows else columns // LANES)
    return out


def _outer(a: Tensor, b: Tensor) -> Tensor:
    shape, depth = (a.shape[-1], b.shape[-1]), a.numel() // a.shape[-1]
    chunks, first, second = -(-depth // DEPTH_AT_ONCE), _flat(a), _flat(b)
    sums = torch.zeros(share_count(chunks), *shape, dtype=a.dtype, device=a.device)
    flat = _flat(sums)

    def work(share: int, some: slice) -> None:
        top, bottom = some.start * DEPTH_AT_ONCE, min(depth, some.stop * DEPTH_AT_ONCE)
        out: Matrix = flat, share * shape[0] * shape[1], shape[1]
        kernels.add_outer(
            (first, top * shape[0], shape[0]),
            (second, top * shape[1], shape[1]),
            (*shape, bottom - top),
            out,
        )

    in_shares(work, chunks)
    return sums.sum(0) if len(sums) > 1 else sums[0]


def _flat(tensor: Tensor) -> np.ndarray:
    return as_array(tensor).reshape(-1)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        x = x.contiguous()
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weight)
        return _linear(x, weight, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        (x, weight), gradient = ctx.saved_tensors, gradient.contiguous()
        for_x, for_weight, for_bias = ctx.needs_input_grad
        return (
            _linear(gradient, weight.T) if for_x else None,
            _outer(gradient, x) if for_weight else None,
            gradient.view(-1, len(weight)).sum(0) if for_bias else None,
        )
