"""ViPFormer's segmentation head, with as little as possible done for every point."""

import torch
from torch import Tensor
from torch.nn import functional as F

from pointel.kernels.dense import int16
from pointel.models.fused.base import Fused
from pointel.models.fused.norms import scale_and_shift
from pointel.models.vipformer.seg_head import PartHead, PointwiseLayer, interpolation_weights


class FusedPartHead(Fused, PartHead):
    """In evaluation each BatchNorm also folds into the linear layer before it."""

    def propagate(self, points: Tensor, centres: Tensor, tokens: Tensor) -> Tensor:
        """A linear layer commutes with interpolation, so the first one acts on the few tokens."""
        if not self.may_skip_layers():
            return super().propagate(points, centres, tokens)
        weights, indices = interpolation_weights(points, centres)
        blend = points.new_zeros(*points.shape[:2], centres.shape[1]).scatter(2, indices, weights)
        weight, bias = _folded(self.spread_in)
        # The interpolation weights add up to one, so the bias passes through them too.
        table = int16.linear(tokens, weight[:, 3:], bias)
        table = torch.cat([table, weight[:, :3].T.expand(points.shape[0], -1, -1)], 1)
        local = _finish(self.spread_in, torch.cat([blend, points], 2) @ table)
        return _apply(self.spread_out, local)

    def classify(self, local: Tensor, pooled: Tensor) -> Tensor:
        """What the global feature adds is the same for all points, so it is computed once."""
        if not self.may_skip_layers():
            return super().classify(local, pooled)
        weight, bias = _folded(self.decide_in)
        of_local, of_pooled = weight.split([local.shape[-1], pooled.shape[-1]], 1)
        mixed = int16.linear(local, of_local).add_(F.linear(pooled, of_pooled, bias)[:, None])
        mixed = F.dropout(_finish(self.decide_in, mixed), self.dropout, self.training)
        return self.out(_apply(self.decide_out, mixed))


def _apply(layer: PointwiseLayer, x: Tensor) -> Tensor:
    return _finish(layer, int16.linear(x, *_folded(layer)))


def _folded(layer: PointwiseLayer) -> tuple[Tensor, Tensor]:
    if layer.norm.training:
        return layer.linear.weight, layer.linear.bias
    scale, shift = scale_and_shift(layer.norm)
    return layer.linear.weight * scale[:, None], layer.linear.bias * scale + shift


def _finish(layer: PointwiseLayer, x: Tensor) -> Tensor:
    """The rest of the layer, after the product with `_folded`'s weights."""
    if layer.norm.training:
        return layer.norm(x.flatten(0, 1)).relu_().view_as(x)
    return x.relu_()
