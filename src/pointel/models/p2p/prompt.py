"""The point-to-pixel prompt: geometry encoder, projection and colouring."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pointel import ops
from pointel.kernels.cpu.parallel import has_kernel
from pointel.models.fused import sparse_colouring
from pointel.models.p2p.config import P2PConfig
from pointel.models.p2p.edge_conv import EdgeConvolution
from pointel.models.p2p.projection import pixels_of, whole_canvas
from pointel.ops.render import normalise_images

_LIFTED, _VIEWS_FOR_STAMPS = 8, 6
_PIXELS_PER_THREAD = 60_000  # coloured at once in evaluation, so that they stay in the cache


class Prompt(nn.Module):
    """`deep` adds the second edge convolution, which segmentation has."""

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
        return normalise_images(self.paint(self.geometry(points), self.pixels(posed)))

    def geometry(self, points: Tensor) -> Tensor:
        """[B, N, width]. It is the same for every view."""
        with torch.autocast(points.device.type, enabled=False):
            xyz = points[..., :3].detach()
            first = torch.arange(xyz.shape[0], device=xyz.device) * xyz.shape[1]
            _, neighbours = ops.nearest(xyz, xyz, self.size.neighbours, by_products=True)
            neighbours += first[:, None, None]
            features = self.edge(_pointwise(self.lift, points), neighbours)
            if self.deep:
                return _pointwise(self.deep_mix, self.deep_edge(features, neighbours))
            return _pointwise(self.mix, features)

    def pixels(self, posed: Tensor) -> Tensor:
        size = self.size
        return pixels_of(posed.detach(), size.image_size, size.object_size or size.image_size)

    def paint(self, features: Tensor, pixels: Tensor) -> Tensor:
        """Images [V, 3, size, size] in 0 to 1. pixels [V, N] has each shape's views in turn."""
        side = self.size.image_size
        if not has_kernel(features):
            canvas = whole_canvas(features, pixels, side, self.size.pooling)
            if canvas.is_cuda and torch.is_autocast_enabled("cuda"):
                # Or the skip path would widen the largest tensors to float32 again.
                canvas = canvas.to(torch.get_autocast_dtype("cuda"))
            colours = self._colours(F.relu(canvas + self.smooth(canvas)).permute(0, 2, 3, 1))
            return colours.to(features.dtype).permute(0, 3, 1, 2)
        with torch.autocast("cpu", enabled=False):
            return self._paint_in_batches(features, pixels)

    def _paint_in_batches(self, features: Tensor, pixels: Tensor) -> Tensor:
        area, views = self.size.image_size**2, len(pixels) // len(features)
        at_once = torch.get_num_threads() * max(1, _PIXELS_PER_THREAD // area)
        if self.smooth[1].training or len(pixels) <= at_once:
            return self._paint_sparsely(features, pixels)
        worth_stamps = self.size.pooling == "sum" and views >= _VIEWS_FOR_STAMPS
        parts, done = [], 0
        for own in features.split(max(1, at_once // views)):
            stamps = sparse_colouring.stamps_of(self.smooth, own) if worth_stamps else None
            for some in pixels[done : done + len(own) * views].split(at_once):
                parts.append(self._paint_sparsely(own, some - done * area, stamps))
                done += len(some)
        return torch.cat(parts)

    def _paint_sparsely(
        self, features: Tensor, pixels: Tensor, stamps: Tensor | None = None
    ) -> Tensor:
        side, pooling = self.size.image_size, self.size.pooling
        values, rows = sparse_colouring.smoothed(
            self.smooth, features, pixels, side, pooling, stamps
        )
        colours = self._colours(values).gather(0, rows.view(-1, 1).expand(-1, 3))
        return colours.view(*rows.shape, 3).permute(0, 3, 1, 2)

    def _colours(self, values: Tensor) -> Tensor:
        """[..., width] -> [..., 3]. The two layers are linear, so they fold into one."""
        first, second = self.colour
        assert (
            isinstance(first, nn.Conv2d)
            and isinstance(second, nn.Conv2d)
            and first.bias is not None
        )
        weight = second.weight.flatten(1) @ first.weight.flatten(1)
        return F.linear(values, weight, _pointwise(second, first.bias)).sigmoid()


def _pointwise(layer: nn.Conv1d | nn.Conv2d, x: Tensor) -> Tensor:
    return F.linear(x, layer.weight.flatten(1), layer.bias)
