"""ViPFormer's part segmentation: three layers' tokens, spread to the points."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pointel import ops
from pointel.config import Parts
from pointel.models.fused.norms import scale_and_shift
from pointel.models.heads import Segmenter
from pointel.models.vipformer.encoder import PointBranch
from pointel.models.vipformer.transformer import pool
from pointel.ops import int16

_CATEGORY_WIDTH = 64


class PartSegmenter(Segmenter):
    encoder: PointBranch

    def __init__(self, encoder: PointBranch, parts: Parts) -> None:
        super().__init__(parts)
        self.encoder, self.head = encoder, PartHead(encoder, *self.allowed.shape)

    def logits(self, points: Tensor, category: Tensor) -> Tensor:
        return self.head(points[..., :3], *self.encoder.layers(points), category)


class PartHead(nn.Module):
    """The paper's head:

        local = spread([point, tokens blended from its three nearest centres])
        logits = decide([local, the shape's pooled tokens, its category])

    A linear layer commutes with blending, so the first acts on the tokens and not on every point.
    What `decide` takes from the whole shape is computed once.
    """

    def __init__(self, encoder: PointBranch, categories: int, parts: int) -> None:
        super().__init__()
        size, self.categories = encoder.size, categories
        self.taps = [math.ceil(size.depth * third / 3) - 1 for third in (1, 2, 3)]
        wide, hidden, width = 3 * size.dim, size.mlp_ratio * size.dim, size.head_width
        self.dropout, self.norm = size.dropout, nn.LayerNorm(size.dim)
        if categories > 1:
            self.category = nn.Sequential(
                nn.Linear(categories, _CATEGORY_WIDTH, bias=False),
                nn.BatchNorm1d(_CATEGORY_WIDTH),
                nn.LeakyReLU(0.2),
            )
        whole = 2 * wide + _CATEGORY_WIDTH * (categories > 1)
        self.spread_in, self.spread_out = _Step(3 + wide, hidden), _Step(hidden, width)
        self.decide_in = _Step(width + whole, width // 2)
        self.decide_out = _Step(width // 2, width // 4)
        self.out = nn.Linear(width // 4, parts)

    def forward(
        self, points: Tensor, centres: Tensor, layers: list[Tensor], category: Tensor
    ) -> Tensor:
        tokens = torch.cat([self.norm(layers[tap]) for tap in self.taps], -1)
        whole = pool(tokens)
        if self.categories > 1:
            kind = self.category(F.one_hot(category, self.categories).to(points.dtype))
            whole = torch.cat([whole, kind], 1)
        squared, nearest = ops.nearest(points, centres, min(3, centres.shape[1]))
        # Not `squared + 1e-8`, which the ONNX optimiser takes for adding zero.
        shares = F.normalize(1 / (1e8 * squared + 1), p=1, dim=-1)
        blend = points.new_zeros(*points.shape[:2], centres.shape[1]).scatter(2, nearest, shares)

        weight, bias = self.spread_in.folded()
        # The shares add up to one, so the bias passes through the blend too.
        table = int16.linear(tokens, weight[:, 3:], bias)
        table = torch.cat([table, weight[:, :3].T.expand(points.shape[0], -1, -1)], 1)
        local = self.spread_in.finish(torch.cat([blend, points], 2) @ table)
        local = self.spread_out(local)

        weight, bias = self.decide_in.folded()
        of_local, of_whole = weight.split([local.shape[-1], whole.shape[-1]], 1)
        mixed = int16.linear(local, of_local).add_(F.linear(whole, of_whole, bias)[:, None])
        mixed = F.dropout(self.decide_in.finish(mixed), self.dropout, self.training)
        return self.out(self.decide_out(mixed))


class _Step(nn.Module):
    """Linear, BatchNorm and ReLU on [B, N, C]. In evaluation the norm folds into the layer."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear, self.norm = nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.finish(int16.linear(x, *self.folded()))

    def folded(self) -> tuple[Tensor, Tensor]:
        if self.norm.training:
            return self.linear.weight, self.linear.bias
        scale, shift = scale_and_shift(self.norm)
        return self.linear.weight * scale[:, None], self.linear.bias * scale + shift

    def finish(self, x: Tensor) -> Tensor:
        if self.norm.training:
            return self.norm(x.flatten(0, 1)).relu_().view_as(x)
        return x.relu_()
