"""The point-to-pixel prompt: geometry encoder, projection and colouring."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pointel import ops
from pointel.models.p2p.config import P2PConfig
from pointel.models.p2p.edge_conv import EdgeConvolution
from pointel.models.p2p.projection import pixels_of, project
from pointel.ops.render import normalise_images

_LIFTED = 8  # the channels of the input projection


class Prompt(nn.Module):
    """Point-to-pixel prompting: points -> a colour image for a frozen image model.

    A geometry encoder (EdgeConv) gives each point a feature, the geometry-preserved projection
    pools those into pixels, and the geometry-aware colouring turns each pixel's into a colour.

    Args:
        size: the model's sizes.
        channels: of each point, with its coordinates first.
        deep: add the second EdgeConv, which segmentation has.
    """

    def __init__(self, size: P2PConfig, channels: int = 3, deep: bool = False) -> None:
        super().__init__()
        self.size, self.deep, width = size, deep, size.prompt_width
        self.lift = nn.Conv1d(channels, _LIFTED, 1)
        self.edge = EdgeConvolution(_LIFTED, width)
        if deep:
            self.deep_edge = EdgeConvolution(width, 2 * width)
            self.deep_mix = nn.Conv1d(2 * width, width, 1)
        else:
            self.mix = nn.Conv1d(width, width, 1)
        self.smooth = nn.Sequential(
            nn.Conv2d(width, width, 3, padding=1, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(inplace=True),
            nn.Conv2d(width, width, 3, padding=1, bias=False),
            nn.BatchNorm2d(width),
        )
        self.colour = nn.Sequential(nn.Conv2d(width, width, 1), nn.Conv2d(width, 3, 1))
        self._start_legibly()

    @torch.no_grad()
    def _start_legibly(self) -> None:
        """With torch's defaults the first images are faint noise, and learning starts slowly."""
        mix = self.deep_mix if self.deep else self.mix
        for layer in self.lift, mix:
            layer.weight *= 3
            layer.get_parameter("bias").zero_()
        self.get_parameter("edge.0.weight")[:, :_LIFTED] *= 6  # offsets are small beside positions
        self.get_parameter("smooth.4.weight").fill_(0.1)

    def forward(self, points: Tensor, posed: Tensor) -> Tensor:
        """Upright points [B, N, C], and the same posed for one view -> standardised images."""
        return self.standardised(self.paint(self.geometry(points), self.pixels(posed)))

    def standardised(self, images: Tensor) -> Tensor:
        """Images [V, 3, size, size] in 0 to 1, as the image model takes them."""
        return normalise_images(images, self.size.image_mean, self.size.image_std)

    def geometry(self, points: Tensor) -> Tensor:
        """The geometry encoder: points [B, N, C] -> features [B, N, width], for every view."""
        with torch.autocast(points.device.type, enabled=False):
            xyz = points[..., :3].detach()
            _, neighbours = ops.nearest(xyz, xyz, self.size.neighbours, by_products=True)
            features = self.edge(self.pointwise(self.lift, points), neighbours)
            if self.deep:
                return self.pointwise(self.deep_mix, self.deep_edge(features, neighbours))
            return self.pointwise(self.mix, features)

    def pointwise(self, layer: nn.Conv1d, x: Tensor) -> Tensor:
        """A convolution of width 1, on [B, N, C]."""
        return layer(x.mT).mT

    def pixels(self, posed: Tensor) -> Tensor:
        """Posed points [V, N, 3] -> the pixel that each falls in [V, N]."""
        size = self.size
        return pixels_of(posed.detach(), size.image_size, size.object_size or size.image_size)

    def paint(self, features: Tensor, pixels: Tensor) -> Tensor:
        """Projection and colouring: a residual block, then two 1 x 1 convolutions and a sigmoid.

        Args:
            features: from `geometry` [B, N, width].
            pixels: [V, N], with each shape's views in turn.

        Returns:
            Images [V, 3, size, size] in 0 to 1.
        """
        canvas = project(features, pixels, self.size.image_size, self.size.pooling)
        return self.colour(F.relu(canvas + self.smooth(canvas))).sigmoid().to(features.dtype)
