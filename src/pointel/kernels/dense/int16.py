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

from pointel.kernels import LANES, dispatch
from pointel.kernels.cpu.parallel import as_array, on_team, shard_count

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
        not torch.compiler.is_compiling()
        and _is_on.get()
        and all(each.shape[-1] % LANES == 0 and each.shape[-1] >= _LEAST_WIDTH for each in tensors)
        and not torch.is_autocast_enabled("cpu")
        and dispatch.cpu("gemm_int16", *tensors) is not None
    )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`."""
    outputs, inputs = weight.shape
    fits = x.shape[-1] == inputs and outputs >= _LEAST_WIDTH and outputs % LANES == 0
    is_plain_bias = bias is None or (bias.shape == (outputs,) and bias.dtype == x.dtype)
    if not (fits and is_plain_bias and suits(x, weight)):
        return F.linear(x, weight, bias)
    return (_Linear.apply if torch.is_grad_enabled() else _linear)(x, weight, bias)


def outer(a: Tensor, b: Tensor) -> Tensor:
    """a [..., M] and b [..., N] -> [M, N], summed over all rows. It has no gradient."""
    return _outer(a, b) if suits(a, b) else a.flatten(0, -2).T @ b.flatten(0, -2)


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    out = x.new_empty(*x.shape[:-1], weight.shape[0])
    given, result, by_rows = _rows(x), _rows(out), weight.stride(0) != 1
    weights = as_array(weight if by_rows else weight.T)
    rows, columns = result.shape
    biases = np.zeros(columns, np.float32) if bias is None else as_array(bias)
    # Each thread packs its own rows and weights, so the longer of the two is shared out.
    splits_rows = rows >= columns
    count = rows if splits_rows else columns // LANES
    kernels = dispatch.module("gemm_int16")
    on_team(kernels.linear, count, by_rows, splits_rows, given, weights, biases, result)
    return out


def _outer(a: Tensor, b: Tensor) -> Tensor:
    kernels, first, second = dispatch.module("gemm_int16"), _rows(a), _rows(b)
    blocks = -(-len(first) // kernels.DEPTH_AT_ONCE)
    sums = a.new_zeros(shard_count(blocks), a.shape[-1], b.shape[-1])
    on_team(kernels.outer, blocks, first, second, sums.numpy())
    return sums.sum(0) if len(sums) > 1 else sums[0]


def _rows(tensor: Tensor) -> np.ndarray:
    return as_array(tensor).reshape(-1, tensor.shape[-1])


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
