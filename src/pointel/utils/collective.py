"""Sums and gathers across workers that carry gradient. With one worker they do nothing."""

from typing import Any

import torch
from torch import Tensor, distributed


def world_size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def all_reduce_mean(tensor: Tensor) -> Tensor:
    return tensor if world_size() == 1 else _Sum.apply(tensor) / world_size()


def all_gather(rows: Tensor) -> Tensor:
    """Every worker's rows [B, ...], in worker order. B must be the same on all."""
    if world_size() == 1:
        return rows
    parts = [torch.zeros_like(rows)] * world_size()
    parts[distributed.get_rank()] = rows
    return _Sum.apply(torch.cat(parts))


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        total = tensor.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _Sum.apply(gradient)
