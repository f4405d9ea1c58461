"""ViPFormer's patch embedding, with its linear layers and BatchNorms folded together."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pointel.kernels.dense.pooling import pooled_mlp
from pointel.models.fused.base import Fused
from pointel.models.fused.norms import Statistics, scale_and_shift
from pointel.models.vipformer.patch_embed import PatchEmbedding


class FusedPatchEmbedding(Fused, PatchEmbedding):
    """`local_out`, `mixed_in` and the BatchNorms become one product from the narrow hidden layer.

    That holds in training too, since a linear layer's batch statistics follow from the covariance
    of its input.
    """

    def forward(self, patches: Tensor) -> Tensor:
        return self._folded(patches) if self.may_skip_layers() else super().forward(patches)

    def _folded(self, rows: Tensor) -> Tensor:
        with torch.autocast(rows.device.type, enabled=False):
            bias = self.local_in.bias.expand(rows.shape[0], -1)
            weight, shift = _fold(self.local_norm, rows, self.local_in.weight, bias)
            hidden = F.linear(rows.flatten(0, 1), weight, shift[0]).relu_()
            hidden = hidden.unflatten(0, rows.shape[:2])
        summary = pooled_mlp(rows, weight, shift, self.local_out.weight) + self.local_out.bias
        with torch.autocast(rows.device.type, enabled=False):
            of_summary, of_local = self.mixed_in.weight.chunk(2, 1)
            bias = F.linear(
                summary, of_summary, self.mixed_in.bias + of_local @ self.local_out.bias
            )
            weight, shift = _fold(self.mixed_norm, hidden, of_local @ self.local_out.weight, bias)
        return pooled_mlp(hidden, weight, shift, self.mixed_out.weight) + self.mixed_out.bias


def _fold(
    norm: nn.BatchNorm1d, rows: Tensor, weight: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor]:
    """Weight [H, C] and shift [P, H] that equal `norm(rows @ weight.T + bias[:, None])`."""
    scale, shift = scale_and_shift(norm, lambda: _batch_statistics(rows, weight, bias))
    return weight * scale[:, None], torch.addcmul(shift, bias, scale)


def _batch_statistics(rows: Tensor, weight: Tensor, bias: Tensor) -> Statistics:
    """The variance is that within patches plus that between them."""
    centres, covariance = _PatchMoments.apply(rows)
    patch_means = torch.addmm(bias, centres, weight.T)
    mean = patch_means.mean(0)
    variance = (patch_means - mean).square().mean(0) + (weight @ covariance * weight).sum(1)
    return Statistics(mean, variance, rows.shape[0] * rows.shape[1])


class _PatchMoments(torch.autograd.Function):
    """rows [P, k, C] -> patch means [P, C] and the covariance within patches [C, C].

    Its gradient takes one pass over the rows, where autograd's would take five.
    """

    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> tuple[Tensor, Tensor]:
        centres, flat = rows.mean(1), rows.flatten(0, 1)
        ctx.save_for_backward(rows, centres)
        return centres, flat.T @ flat / len(flat) - centres.T @ centres / len(centres)

    @staticmethod
    def backward(ctx: Any, to_centres: Tensor, to_covariance: Tensor) -> Tensor:
        rows, centres = ctx.saved_tensors
        count, k, _ = rows.shape
        both = (to_covariance + to_covariance.T) / (count * k)
        return (rows @ both).add_((to_centres / k - centres @ both)[:, None])
