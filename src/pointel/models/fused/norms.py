"""BatchNorm as a scale and a shift, for layers that find a batch's statistics a cheaper way."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pointel.utils.collective import all_reduce_mean, world_size


class Statistics(NamedTuple):
    mean: Tensor
    variance: Tensor
    samples: int


def scale_and_shift(
    norm: nn.Module, measure: Callable[[], Statistics] | None = None
) -> tuple[Tensor, Tensor]:
    """`norm(x)` is x * scale + shift. In training this measures, and updates the running values."""
    assert isinstance(norm, nn.modules.batchnorm._BatchNorm)
    mean, variance = norm.running_mean, norm.running_var
    assert mean is not None and variance is not None
    if norm.training:
        assert measure
        mean, variance = _tracked(norm, *measure())
    scale = norm.weight * torch.rsqrt(variance + norm.eps)
    return scale, norm.bias - mean * scale


def _tracked(
    norm: nn.modules.batchnorm._BatchNorm, mean: Tensor, variance: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    if isinstance(norm, nn.SyncBatchNorm):
        shared = all_reduce_mean(mean)
        variance = all_reduce_mean(variance + (mean - shared).square())
        mean, count = shared, count * world_size()
    assert norm.running_mean is not None and norm.running_var is not None
    assert norm.num_batches_tracked is not None
    with torch.no_grad():
        norm.num_batches_tracked += 1
        rate = 1 / norm.num_batches_tracked.to(mean) if norm.momentum is None else norm.momentum
        norm.running_mean.lerp_(mean, rate)
        norm.running_var.lerp_(variance * count / (count - 1), rate)
    return mean, variance
