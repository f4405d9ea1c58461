"""P2P's idea with a fixed prompt: a frozen image model looks at shaded depth views."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from pointel.config import ImageModel, ModelConfig
from pointel.models.backbones.backbone import Backbone
from pointel.models.base import ViewEncoder
from pointel.models.views.config import ViewsConfig
from pointel.ops.render import close_up, densified, normalise_images, view_rotations

_VERSION = 1  # raise it when the features change, so that caches are rebuilt
_DEPTHS = 8 / 12, 10 / 12  # of a ViT: these layers tell shapes apart as well as its last
_HEADINGS = 45


class Views(ViewEncoder):
    """For each ring of views, the average of two feature maps' means and maxima."""

    is_frozen = True

    def __init__(self, size: ViewsConfig, source: ImageModel) -> None:
        super().__init__(size.image_size, _rings(*size.views))
        self.backbone = Backbone(source, size.image_size, tuned=False).eval()
        self.around, rings = size.views
        self.levels = self.backbone.choose_levels(_DEPTHS)
        self.num_features = 2 * rings * sum(self.backbone.levels[level][0] for level in self.levels)

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def extra_repr(self) -> str:
        return f"{self.backbone.source.name}, {self.image_size} px, version {_VERSION}"

    def features(self, inputs: Tensor) -> Tensor:
        seen = [self.describe(images) for images in self._rendered(inputs)]
        return torch.cat(seen).unflatten(0, (-1, self.around)).mean(1).view(-1, self.num_features)

    def describe(self, images: Tensor) -> Tensor:
        """The features [B, D] of single views [B, 3, size, size] in 0 to 1."""
        described = self.backbone.model.pretrained_cfg
        normalised = normalise_images(images, described["mean"], described["std"])
        maps = [each.to(images.dtype) for each in self.backbone.maps(normalised, self.levels)]
        pooled = [part for each in maps for part in (each.mean((2, 3)), each.amax((2, 3)))]
        return torch.cat([F.normalize(part) for part in pooled], 1)

    def images(self, inputs: Tensor) -> Tensor:
        return torch.cat(list(self._rendered(inputs))).unflatten(0, (len(inputs), -1))

    def _rendered(self, inputs: Tensor) -> Iterator[Tensor]:
        shapes, grids = self.batches(inputs[..., :3])
        at_once = 8 if inputs.device.type == "cpu" else 256  # views whose points fit the cache
        exactly = partial(torch.autocast, inputs.device.type, enabled=False)
        for some in shapes:
            with exactly():
                axes = densified(_squared_up(some)).mT.contiguous()
            for views in grids:
                with exactly():
                    posed = (views.flatten(0, 1) @ axes).view(-1, 3, axes.shape[2])
                    images = torch.cat(
                        [close_up(each, self.image_size) for each in posed.split(at_once)]
                    )
                yield images


def _squared_up(points: Tensor) -> Tensor:
    """Turned about Z to the smallest footprint. Four views a ring then see any heading alike."""
    angles = torch.arange(_HEADINGS, device=points.device).to(points) * (math.pi / 2 / _HEADINGS)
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


def build_encoder(config: ModelConfig) -> Views:
    assert isinstance(config.architecture, ViewsConfig) and config.image_model
    return Views(config.architecture, config.image_model)
