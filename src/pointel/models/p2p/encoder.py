"""A prompt in front of a frozen image model."""

from collections.abc import Iterator
from itertools import pairwise

import torch
from torch import Tensor, nn

from pointel.config import ImageModel, ModelConfig
from pointel.models.backbones.backbone import Backbone
from pointel.models.base import ViewEncoder
from pointel.models.p2p.config import P2PConfig
from pointel.models.p2p.projection import random_views, view_grid
from pointel.models.p2p.prompt import Prompt


class P2P(ViewEncoder):
    """Training draws one view of each shape. Evaluation takes every view of the grid."""

    def __init__(self, size: P2PConfig, channels: int, source: ImageModel, deep: bool) -> None:
        super().__init__(size.image_size, view_grid(*size.views))
        self.size = size
        self.backbone = Backbone(source, size.image_size, tuned=True, drop_path=size.drop_path)
        self.prompt = Prompt(size, channels, deep)
        self.num_features = self.backbone.num_features

    def features(self, inputs: Tensor) -> Tensor:
        return self.votes(inputs).mean(1)

    def votes(self, inputs: Tensor) -> Tensor:
        with self.autocast(inputs):
            seen = [
                self.backbone(self.prompt.standardised(images))
                for images, _ in self.painted(inputs)
            ]
        return torch.cat(seen).to(inputs.dtype).view(inputs.shape[0], -1, self.num_features)

    def images(self, inputs: Tensor) -> Tensor:
        images = torch.cat([images for images, _ in self.painted(inputs)])
        return images.unflatten(0, (len(inputs), -1))

    def painted(self, inputs: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Batches of images, with each point's pixel in them. Each shape's views come in turn."""
        if self.training:
            views = random_views(len(inputs), self.size.view_stretch, inputs.device)
            yield self._paint(inputs, self.prompt.geometry(inputs), views[:, None].to(inputs))
            return
        shapes, grids = self.batches(inputs)
        for some in shapes:
            features = self.prompt.geometry(some)
            for views in grids:
                yield self._paint(some, features, views)

    def _paint(self, points: Tensor, features: Tensor, views: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast(points.device.type, enabled=False):
            pixels = self.prompt.pixels((points[:, None, :, :3] @ views.mT).flatten(0, 1))
        return self.prompt.paint(features, pixels), pixels


def class_head(encoder: P2P, classes: int) -> nn.Module:
    if encoder.size.head == "linear":
        return nn.Linear(encoder.num_features, classes)
    steps = (
        (nn.Linear(a, b), nn.BatchNorm1d(b), nn.ReLU(), nn.Dropout(encoder.size.head_dropout))
        for a, b in pairwise([encoder.num_features, 512, 256])
    )
    return nn.Sequential(*(layer for step in steps for layer in step), nn.Linear(256, classes))


def build_encoder(config: ModelConfig) -> P2P:
    """A segmenter's prompt is deeper, with a second edge convolution."""
    assert isinstance(config.architecture, P2PConfig) and config.image_model
    channels, deep = config.preparation.channels, config.parts is not None
    return P2P(config.architecture, channels, config.image_model, deep)
