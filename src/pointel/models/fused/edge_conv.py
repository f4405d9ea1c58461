"""EdgeConv without its [N, k, C] tensor of edges."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pointel.models.fused.base import Fused
from pointel.models.p2p.edge_conv import NEGATIVE_SLOPE, NORM_GROUPS, EdgeConvolution
from pointel.ops.scatter import gather_max, gather_sum


class FusedEdgeConvolution(Fused, EdgeConvolution):
    """Before the norm, the edge from i to j is a(j) + b(i).

    So the norm's statistics follow from sums of `a`, and the maximum is at the greatest `a`, or at
    the least where the norm's scale is negative.
    """

    def forward(self, x: Tensor, neighbours: Tensor) -> Tensor:  # type: ignore[override]
        if not self.may_skip_layers():
            return super().forward(x, neighbours)
        first_rows = torch.arange(x.shape[0], device=x.device) * x.shape[1]
        neighbours = neighbours + first_rows[:, None, None]  # as rows of all B x N points
        layer, norm = self
        assert isinstance(layer, nn.Conv2d) and isinstance(norm, nn.GroupNorm)
        of_offset, of_own = layer.weight.flatten(1).chunk(2, 1)
        sign = torch.where(norm.weight < 0, -1.0, 1.0).to(x.dtype)
        # Centred, so that the variance below loses no digits. Both carry the scale's sign.
        centre = x.mean(1, keepdim=True)
        x, level = x - centre, F.linear(centre, of_own)
        a = F.linear(x, of_offset * sign[:, None])
        b = F.linear(x, (of_own - of_offset) * sign[:, None])

        rows, k = a.flatten(0, 1), neighbours.shape[2]
        flat = neighbours.flatten()
        uses = torch.zeros_like(rows[:, 0]).scatter_add(0, flat, torch.ones_like(flat).to(a))
        weights = uses.view(-1, 1, x.shape[1]) / (k * x.shape[1])
        shift = weights @ a
        cross = (b * torch.add(b, gather_sum(rows, neighbours), alpha=2 / k)).mean(1, keepdim=True)
        within = weights @ a.square() + cross - shift.square()

        means = level + shift * sign
        mean = _over_groups(means)
        variance = _over_groups(within + (means - mean).square()).clamp(min=0)
        scale = norm.weight * torch.rsqrt(variance + norm.eps)
        top = gather_max(rows, neighbours) + b
        return F.leaky_relu(
            torch.addcmul(norm.bias + (level - mean) * scale, top, scale * sign), NEGATIVE_SLOPE
        )


def _over_groups(values: Tensor) -> Tensor:
    grouped = values.unflatten(2, (NORM_GROUPS, -1))
    return grouped.mean(3, keepdim=True).expand_as(grouped).flatten(2)
