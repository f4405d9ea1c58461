"""A two-layer MLP on every row of a patch, then a maximum over the rows."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from pointel.kernels import dispatch
from pointel.kernels.cpu.parallel import as_array, on_team, shard_count
from pointel.kernels.dense import int16

_VALUES_PER_THREAD = 1 << 18  # of a block's hidden layer, so that it stays in the cache


def pooled_mlp(rows: Tensor, first: Tensor, shift: Tensor, second: Tensor) -> Tensor:
    """max over k of relu(rows @ first.T + shift) @ second.T, as [P, D].

    rows [P, k, C], first [H, C], shift [P, H], second [D, H]. Follows autocast. On the CPU the
    [P, k, H] and [P, k, D] tensors never exist whole, in either direction.
    """
    if not dispatch.dense("mlp_maxpool", rows):
        return plain_pooled_mlp(rows, first, shift, second)
    low = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16
    dtype = torch.bfloat16 if low else torch.float32
    return _Blockwise.apply(rows.to(dtype), first.to(dtype), shift.float(), second.to(dtype))


def plain_pooled_mlp(rows: Tensor, first: Tensor, shift: Tensor, second: Tensor) -> Tensor:
    hidden = F.linear(rows, first)
    return F.linear(F.relu(hidden + shift[:, None].to(hidden.dtype)), second).max(1).values


def _blocks(rows: Tensor, width: int) -> list[slice]:
    size = max(1, _VALUES_PER_THREAD // (rows.shape[1] * width)) * torch.get_num_threads()
    return [slice(start, start + size) for start in range(0, len(rows), size)]


def _hidden(rows: Tensor, first: Tensor, shift: Tensor) -> Tensor:
    hidden = int16.linear(rows, first)
    kernels = dispatch.module("mlp_maxpool")
    on_team(kernels.shift_and_rectify, len(rows), as_array(hidden), as_array(shift))
    return hidden


class _Blockwise(torch.autograd.Function):
    @staticmethod
    @torch.autocast("cpu", enabled=False)
    def forward(ctx: Any, rows: Tensor, first: Tensor, shift: Tensor, second: Tensor) -> Tensor:
        kernels = dispatch.module("mlp_maxpool")
        best = np.empty((len(rows), len(second)), np.float32)
        ctx.argmax = np.empty(best.shape, np.int32)
        for block in _blocks(rows, len(first)):
            values = int16.linear(_hidden(rows[block], first, shift[block]), second)
            on_team(kernels.maximum, len(values), as_array(values), best[block], ctx.argmax[block])
        ctx.save_for_backward(rows, first, shift, second)
        ctx.in_int16 = int16.suits(rows, first)
        return torch.from_numpy(best)

    @staticmethod
    @once_differentiable
    @torch.autocast("cpu", enabled=False)
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        kernels = dispatch.module("mlp_maxpool")
        rows, first, shift, second = ctx.saved_tensors
        incoming, weight = as_array(gradient), as_array(second.float())
        to_rows = rows.new_empty(rows.shape) if ctx.needs_input_grad[0] else None
        to_first = torch.zeros(first.shape)
        to_shift = np.empty(shift.shape, np.float32)
        to_seconds = np.zeros((shard_count(len(rows)), *second.shape), np.float32)
        for block in _blocks(rows, len(first)):
            with int16.enabled(ctx.in_int16):
                hidden = _hidden(rows[block], first, shift[block])  # cheaper than keeping it
                given = incoming[block], ctx.argmax[block], weight, as_array(hidden)
                on_team(kernels.route_gradient, len(hidden), *given, to_seconds, to_shift[block])
                to_first += int16.outer(hidden, rows[block])
                if to_rows is not None:
                    to_rows[block] = int16.linear(hidden, first.T)
        return to_rows, to_first, torch.from_numpy(to_shift), torch.from_numpy(to_seconds.sum(0))
