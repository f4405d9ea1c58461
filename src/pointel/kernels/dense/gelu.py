"""GELU on the CPU, to float32's accuracy, with its slope from the same pass."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from pointel.kernels import LANES, dispatch
from pointel.kernels.cpu.parallel import as_array, on_team


def gelu(x: Tensor) -> Tensor:
    if not (dispatch.dense("gelu", x) and x.numel() % LANES == 0 and x.is_contiguous()):
        return F.gelu(x)
    return _Gelu.apply(x) if x.requires_grad and torch.is_grad_enabled() else _run(x, False)[0]


def _run(x: Tensor, with_slope: bool) -> tuple[Tensor, Tensor]:
    out, slope = torch.empty_like(x), x.new_empty(x.shape if with_slope else 0)
    a, b, c = (as_array(part).reshape(-1, LANES) for part in (x, out, slope))
    on_team(dispatch.module("gelu").gelu, len(a), a, b, c)
    return out, slope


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
