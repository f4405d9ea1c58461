"""P2P's part segmentation: label the pixels of each view, and carry votes back to the points."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pointel.config import Parts
from pointel.models.heads import Segmenter
from pointel.models.p2p.encoder import P2P
from pointel.models.p2p.projection import footprint
from pointel.ops.scatter import scatter

_FINEST = 4  # the stride of the pyramid's first level


class PixelSegmenter(Segmenter):
    encoder: P2P

    def __init__(self, encoder: P2P, parts: Parts) -> None:
        super().__init__(parts)
        self.encoder = encoder
        self.levels = encoder.backbone.choose_levels([1 / 4, 2 / 4, 3 / 4, 1])
        widths = [encoder.backbone.levels[level][0] for level in self.levels]
        self.head = SemanticFPN(widths, encoder.size.head_width, *self.allowed.shape)

    def logits(self, points: Tensor, category: Tensor) -> Tensor:
        """The logarithm of the mean, over the views, of the probabilities at a point's pixel."""
        views = 1 if self.encoder.training else self.encoder.num_views
        kinds, probabilities, start = category[:, None].expand(-1, views).flatten(), [], 0
        for images, pixels in self.encoder.painted(points):
            own = kinds[start : (start := start + images.shape[0])]
            at_points = self._pixel_logits(images, own).flatten(0, 1)[pixels].to(points.dtype)
            probabilities.append(self.limited(at_points, own).softmax(-1))
        return torch.cat(probabilities).unflatten(0, (-1, views)).mean(1).clamp(min=1e-30).log()

    def supervised(self, points: Tensor, category: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """A pixel's target is the distribution of the labels in it; an empty one has none."""
        with self.encoder.autocast(points):
            ((images, pixels),) = self.encoder.painted(points)
            logits = self.limited(self._pixel_logits(images, category).to(points.dtype), category)
        counts = scatter(labels, footprint(pixels, images.shape[-1]), logits.shape[:2].numel())
        return logits, F.normalize(counts, p=1).view_as(logits)

    def _pixel_logits(self, images: Tensor, category: Tensor) -> Tensor:
        """[V, pixels, parts]."""
        maps = self.encoder.backbone.maps(self.encoder.prompt.standardised(images), self.levels)
        return self.head(maps, category, images.shape[-1]).flatten(2).mT


class SemanticFPN(nn.Module):
    """Kirillov et al., 2019. A plain ViT's maps are resized to a pyramid's strides."""

    def __init__(self, widths: Sequence[int], width: int, categories: int, parts: int) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(nn.Conv2d(each, width, 1) for each in widths)
        self.blend = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in widths)
        self.rise = nn.ModuleList(
            nn.ModuleList(
                _step(width // 2 if i else width, width // 2) for i in range(max(1, level))
            )
            for level in range(len(widths))
        )
        self.category = nn.Embedding(categories, width) if categories > 1 else None
        self.out = nn.Conv2d(width // 2, parts, 1)

    def forward(self, maps: list[Tensor], category: Tensor, side: int) -> Tensor:
        """Finest map first -> logits [V, parts, side, side]."""
        sides = [math.ceil(side / (_FINEST << level)) for level in range(len(maps))]
        above = None if self.category is None else self.category(category)[..., None, None]
        branches = []
        for level in reversed(range(len(maps))):
            x = _resized(self.lateral[level](maps[level]), sides[level])
            above = x if above is None else x + F.interpolate(above, x.shape[2:], mode="nearest")
            x = self.blend[level](above)
            for done, step in enumerate(self.rise[level].children(), 1):
                x = _resized(step(x), sides[max(0, level - done)])
            branches.append(x)
        return _resized(self.out(sum(branches[1:], branches[0])), side)


def _step(inputs: int, outputs: int) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.GroupNorm(8, outputs), nn.ReLU(inplace=True))


def _resized(x: Tensor, side: int) -> Tensor:
    if side == 1:  # older ONNX exporters would take a corner for the middle
        middle = slice((x.shape[-1] - 1) // 2, x.shape[-1] // 2 + 1)
        return x[..., middle, middle].mean((2, 3), keepdim=True)
    return x if x.shape[-1] == side else F.interpolate(x, (side, side), mode="bilinear")
