"""ViPFormer's part segmentation: three layers' tokens, propagated to the points."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pointel import ops
from pointel.config import Parts
from pointel.models.heads import Segmenter
from pointel.models.vipformer.encoder import PointBranch
from pointel.models.vipformer.transformer import pool

_CATEGORY_WIDTH = 64


class PartSegmenter(Segmenter):
    """The point branch with its part segmentation head."""

    encoder: PointBranch

    def __init__(self, encoder: PointBranch, parts: Parts) -> None:
        super().__init__(parts)
        self.encoder, self.head = encoder, PartHead(encoder, *self.allowed.shape)
        encoder.inference_precision = None  # int8 would move the borders between parts

    def logits(self, points: Tensor, category: Tensor) -> Tensor:
        return self.head(points[..., :3], *self.encoder.layers(points), category)


class PartHead(nn.Module):
    """The paper's part segmentation head, after Point-MAE's.

    Feature propagation (PointNet++) carries three layers' tokens to every point. An MLP then
    scores each point's feature together with the shape's global feature and its category.

    Args:
        encoder: the point branch whose tokens it takes.
        categories: how many kinds of shape it is told apart; 1 for none.
        parts: how many parts it scores.
    """

    def __init__(self, encoder: PointBranch, categories: int, parts: int) -> None:
        super().__init__()
        size, self.categories = encoder.size, categories
        self.out_indices = [math.ceil(size.depth * third / 3) - 1 for third in (1, 2, 3)]
        wide, hidden, width = 3 * size.dim, size.mlp_ratio * size.dim, size.head_width
        self.dropout, self.norm = size.dropout, nn.LayerNorm(size.dim)
        if categories > 1:
            self.category = nn.Sequential(
                nn.Linear(categories, _CATEGORY_WIDTH, bias=False),
                nn.BatchNorm1d(_CATEGORY_WIDTH),
                nn.LeakyReLU(0.2),
            )
        pooled = 2 * wide + _CATEGORY_WIDTH * (categories > 1)
        self.spread_in = PointwiseLayer(3 + wide, hidden)
        self.spread_out = PointwiseLayer(hidden, width)
        self.decide_in = PointwiseLayer(width + pooled, width // 2)
        self.decide_out = PointwiseLayer(width // 2, width // 4)
        self.out = nn.Linear(width // 4, parts)

    def forward(
        self, points: Tensor, centres: Tensor, layers: list[Tensor], category: Tensor
    ) -> Tensor:
        """Logits [B, N, parts].

        Args:
            points: coordinates [B, N, 3].
            centres: of the patches [B, G, 3].
            layers: each transformer layer's tokens [B, G, dim].
            category: each shape's index among the categories [B].
        """
        tokens = torch.cat([self.norm(layers[index]) for index in self.out_indices], -1)
        pooled = pool(tokens)
        if self.categories > 1:
            kind = self.category(F.one_hot(category, self.categories).to(points.dtype))
            pooled = torch.cat([pooled, kind], 1)
        return self.classify(self.propagate(points, centres, tokens), pooled)

    def propagate(self, points: Tensor, centres: Tensor, tokens: Tensor) -> Tensor:
        """Feature propagation: tokens [B, G, C] -> each point's feature [B, N, width]."""
        weights, indices = interpolation_weights(points, centres)
        interpolated = (ops.index_points(tokens, indices) * weights[..., None]).sum(2)
        return self.spread_out(self.spread_in(torch.cat([points, interpolated], 2)))

    def classify(self, local: Tensor, pooled: Tensor) -> Tensor:
        """The points' features [B, N, width] and the global one [B, C] -> logits [B, N, parts]."""
        both = torch.cat([local, pooled[:, None].expand(-1, local.shape[1], -1)], 2)
        mixed = F.dropout(self.decide_in(both), self.dropout, self.training)
        return self.out(self.decide_out(mixed))


def interpolation_weights(points: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
    """Inverse squared distances that sum to one, and indices, of the three nearest centres."""
    squared, indices = ops.nearest(points, centres, min(3, centres.shape[1]))
    # Not `squared + 1e-8`, which the ONNX optimiser takes for adding zero.
    return F.normalize(1 / (1e8 * squared + 1), p=1, dim=-1), indices


class PointwiseLayer(nn.Module):
    """Linear, BatchNorm and ReLU on each point of [B, N, C]."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear, self.norm = nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.linear(x).flatten(0, 1)).relu().unflatten(0, x.shape[:2])
