"""EdgeConv, from DGCNN (Wang et al., 2019), which is P2P's geometry encoder."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pointel import ops

NORM_GROUPS = 4
NEGATIVE_SLOPE = 0.2


class EdgeConvolution(nn.Sequential):
    """For each point i, the maximum over its neighbours j of h([x_j - x_i, x_i]).

    The edge function h is a linear layer, GroupNorm and LeakyReLU.

    Args:
        inputs: the channels of x.
        outputs: the channels of the result.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(
            nn.Conv2d(2 * inputs, outputs, 1, bias=False), nn.GroupNorm(NORM_GROUPS, outputs)
        )

    def forward(self, x: Tensor, neighbours: Tensor) -> Tensor:  # type: ignore[override]
        """Features [B, N, inputs] and kNN indices [B, N, k] -> [B, N, outputs]."""
        others = ops.index_points(x, neighbours)
        own = x[:, :, None].expand_as(others)
        edges = torch.cat([others - own, own], 3).permute(0, 3, 1, 2)
        return F.leaky_relu(super().forward(edges), NEGATIVE_SLOPE).max(3).values.mT
