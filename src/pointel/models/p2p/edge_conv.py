"""DGCNN's edge convolution, without its [N, k, C] tensor."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pointel.ops.gather import gather_max, gather_sum

_GROUPS = 4


class EdgeConvolution(nn.Sequential):
    """max over neighbours j of LeakyReLU(GroupNorm(W [x_j - x_i, x_i])).

    Before the norm an edge is a(j) + b(i). So its statistics follow from sums of `a`, and the
    maximum is at the greatest `a`, or at the least where the norm's scale is negative.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(
            nn.Conv2d(2 * inputs, outputs, 1, bias=False), nn.GroupNorm(_GROUPS, outputs)
        )

    def forward(self, x: Tensor, neighbours: Tensor) -> Tensor:  # type: ignore[override]
        """x [B, N, C]; neighbours [B, N, k], as rows of all B x N points."""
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
        places = neighbours.flatten()
        uses = torch.zeros_like(rows[:, 0]).scatter_add(0, places, torch.ones_like(places).to(a))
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
            torch.addcmul(norm.bias + (level - mean) * scale, top, scale * sign), 0.2
        )


def _over_groups(values: Tensor) -> Tensor:
    grouped = values.unflatten(2, (_GROUPS, -1))
    return grouped.mean(3, keepdim=True).expand_as(grouped).flatten(2)
