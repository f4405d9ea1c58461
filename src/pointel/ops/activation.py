"""GELU on the CPU, to float32's accuracy, with its slope from the same pass."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from pointel.kernels.cpu.openmp import Plan, launcher
from pointel.kernels.cpu.parallel import as_array, fits_vectors, on_team
from pointel.kernels.cpu.simd import LANES, exp2, fill, if_greater, kernel, load, store


def gelu(x: Tensor) -> Tensor:
    if torch.compiler.is_compiling() or not (fits_vectors(x) and x.is_contiguous()):
        return F.gelu(x)
    return _Gelu.apply(x) if x.requires_grad and torch.is_grad_enabled() else _run(x, False)[0]


def _run(x: Tensor, with_slope: bool) -> tuple[Tensor, Tensor]:
    out, slope = torch.empty_like(x), x.new_empty(x.shape if with_slope else 0)
    a, b, c = (as_array(part).reshape(-1, LANES) for part in (x, out, slope))
    on_team(_launch, len(a), a, b, c)
    return out, slope


@kernel
def _gelu(
    _: int, start: int, stop: int, values: np.ndarray, out: np.ndarray, slope: np.ndarray
) -> None:
    """The normal distribution's tail is formula 26.2.17 of Abramowitz and Stegun."""
    zero = fill(0)
    for at in range(start * LANES, stop * LANES, LANES):
        x = load(values, at)
        density = 0.3989422804 * exp2(-0.7213475204 * x * x)
        t = 1 / (1 + 0.2316419 * if_greater(x, zero, x, zero - x))
        series = ((1.330274429 * t - 1.821255978) * t + 1.781477937) * t - 0.356563782
        tail = (series * t + 0.319381530) * t * density
        below = if_greater(x, zero, 1 - tail, tail)
        store(out, at, x * below)
        if len(slope):
            store(slope, at, below + x * density)


_each_gelu = launcher(_gelu)


@kernel
def _launch(plan: Plan, arguments: tuple) -> None:
    _each_gelu(plan, arguments)


class _Gelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        out, slope = _run(x, True)
        ctx.save_for_backward(slope)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Tensor:  # type: ignore[override]
        return gradient * ctx.saved_tensors[0]
