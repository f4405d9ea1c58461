"""ViPFormer's point patch embedding: patches of points -> tokens."""

import torch
from torch import Tensor, nn


class PatchEmbedding(nn.Module):
    """The input adapter of the point branch: a small PointNet in two stages, as in Point-BERT.

    The first shared MLP gives each point a local feature. The second takes that feature together
    with the patch's maximum of it, and its own maximum over the patch is the token.

    Args:
        channels: of each input point.
        width: of the first hidden layer. The later ones are two and four times as wide.
        dim: of a token.
    """

    def __init__(self, channels: int, width: int, dim: int) -> None:
        super().__init__()
        self.local_in = nn.Linear(channels, width)
        self.local_norm = nn.BatchNorm1d(width)
        self.local_out = nn.Linear(width, 2 * width)
        self.mixed_in = nn.Linear(4 * width, 4 * width)
        self.mixed_norm = nn.BatchNorm1d(4 * width)
        self.mixed_out = nn.Linear(4 * width, dim)

    def forward(self, patches: Tensor) -> Tensor:
        """Centred patches [P, k, channels] -> tokens [P, dim]."""
        local = self.local_norm(self.local_in(patches.flatten(0, 1))).relu()
        local = self.local_out(local).unflatten(0, patches.shape[:2])
        pooled = local.max(1, keepdim=True).values.expand_as(local)
        mixed = self.mixed_norm(self.mixed_in(torch.cat([pooled, local], 2).flatten(0, 1))).relu()
        return self.mixed_out(mixed).unflatten(0, patches.shape[:2]).max(1).values
