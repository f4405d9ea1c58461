"""P2P's idea with a fixed prompt: a frozen image model looks at shaded depth views."""

import math
from collections.abc import Iterator
from typing import Self

import torch
from torch import Tensor

from pointel.config import ImageModel, ViewsSize
from pointel.models.encoder import ViewEncoder
from pointel.models.image.backbone import Backbone
from pointel.ops.render import close_up, standardise, view_rotations

_VERSION = 1  # raise it when the features change, so that caches are rebuilt
_DEPTH = 2 / 3  # of a ViT: its layers here tell shapes apart better than its last
_HEADINGS = 45


class Views(ViewEncoder):
    """For each ring of views, the mean of their feature maps' maxima."""

    is_fixed = True

    def __init__(self, size: ViewsSize, source: ImageModel) -> None:
        super().__init__(size.image_size, _rings(*size.views))
        self.backbone = Backbone(source, size.image_size, tuned=False).eval()
        self.around, rings = size.views
        self.levels = self.backbone.choose_levels([_DEPTH])
        self.width = rings * self.backbone.levels[self.levels[0]][0]

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def extra_repr(self) -> str:
        return f"{self.backbone.source.name}, {self.image_size} px, version {_VERSION}"

    def features(self, inputs: Tensor) -> Tensor:
        described, seen = self.backbone.model.pretrained_cfg, []
        for images in self._rendered(inputs):
            images = standardise(images, described["mean"], described["std"])
            seen.append(self.backbone.maps(images, self.levels)[0].amax((2, 3)).to(inputs.dtype))
        return torch.cat(seen).unflatten(0, (-1, self.around)).mean(1).view(-1, self.width)

    def images(self, inputs: Tensor) -> Tensor:
        return torch.cat(list(self._rendered(inputs))).unflatten(0, (len(inputs), -1))

    def _rendered(self, inputs: Tensor) -> Iterator[Tensor]:
        shapes, grids = self.batches(inputs[..., :3])
        for some in shapes:
            for views in grids:
                with torch.autocast(inputs.device.type, enabled=False):
                    posed = _squared_up(some)[:, None] @ views.mT
                    images = close_up(posed.flatten(0, 1), self.image_size)
                yield images


def _squared_up(points: Tensor) -> Tensor:
    """Turned about Z to the smallest footprint. Four views a ring then see any heading alike."""
    angles = torch.arange(_HEADINGS).to(points) * (math.pi / 2 / _HEADINGS)
    c, s = angles.cos(), angles.sin()
    along = torch.stack([c, s, -s, c], 1).view(-1, 2) @ points[..., :2].mT
    length, width = (along.amax(2) - along.amin(2)).unflatten(1, (-1, 2)).unbind(2)
    best = (length * width).argmin(1, keepdim=True)
    x, y, z = points.unbind(2)
    return torch.stack([x * c[best] + y * s[best], y * c[best] - x * s[best], z], 2)


def _rings(around: int, rings: int) -> Tensor:
    """Rings of views about 25 degrees up, each turned from the last."""
    ring = torch.arange(rings).repeat_interleave(around)
    azimuth = 20 + 40 * ring + 360 / around * torch.arange(around).repeat(rings)
    elevation = 25 + (ring - (rings - 1) / 2) * 80 / rings
    return view_rotations(azimuth.deg2rad(), elevation.deg2rad())
