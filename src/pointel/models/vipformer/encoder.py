"""ViPFormer's point and image branches: one architecture, separate weights."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pointel import ops
from pointel.config import ModelConfig
from pointel.models.base import Encoder
from pointel.models.vipformer.config import ViPFormerConfig
from pointel.models.vipformer.patch_embed import PatchEmbedding
from pointel.models.vipformer.transformer import Transformer, pool

_WIDTH_FOR_INT8 = 256  # a narrower model spends too little time in products to repay the rounding


class PointBranch(Encoder):
    """The point cloud branch: FPS and kNN patches, their embeddings, a transformer and pooling.

    It takes prepared points [B, N, channels] to a global feature [B, 2 dim].

    Args:
        size: the model's sizes.
        channels: of each point, with its coordinates first.
    """

    def __init__(self, size: ViPFormerConfig, channels: int = 3) -> None:
        super().__init__()
        self.size, self.num_features = size, 2 * size.dim
        self.pass_cost = size.density
        self.inference_precision = "int8" if size.dim >= _WIDTH_FOR_INT8 else "int16"
        self.embedding = PatchEmbedding(channels, size.patch_width, size.dim)
        self.position = nn.Sequential(nn.Linear(3, 128), nn.GELU(), nn.Linear(128, size.dim))
        # torch's default suits unit variance; coordinates in the unit ball have far less.
        nn.init.uniform_(self.get_parameter("position.0.weight"), -2, 2)
        if size.cross_attention:
            self.context_in = nn.Sequential(nn.Linear(3, 64), nn.LayerNorm(64), nn.ReLU())
            self.context_out = nn.Linear(64, size.dim)
        self.transformer = Transformer(size)

    def features(self, inputs: Tensor) -> Tensor:
        return pool(self.layers(inputs)[1][-1])

    def layers(self, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The patches' centres [B, G, 3], and each layer's tokens [B, G, dim]."""
        points = inputs[..., :3]
        groups = self.size.groups
        if not self.training:  # few patches train fastest, and more then see the shape better
            groups = max(groups, min(groups * self.size.density, points.shape[1]))
        centre_rows, rows = ops.patch_rows(points, groups, self.size.neighbours)
        centres = ops.index_points(points, centre_rows)
        patches = (
            ops.index_points(inputs, rows) - F.pad(centres, (0, inputs.shape[2] - 3))[:, :, None]
        )
        return centres, self.encode(patches, centres, points)

    def encode(self, patches: Tensor, centres: Tensor, points: Tensor) -> list[Tensor]:
        """Centred patches [B, G, k, channels] -> each layer's tokens."""
        tokens = self.embedding(patches.flatten(0, 1)).unflatten(0, centres.shape[:2])
        context = self.context(points) if self.size.cross_attention else None
        return self.transformer(tokens, self.position(centres), context)

    def context(self, points: Tensor) -> Tensor:
        """Every point's embedding [B, N, dim], which the first layer's cross-attention reads."""
        return self.context_out(self.context_in(points))


class ImageBranch(Encoder):
    """The image branch: square patches, embedded as in ViT, then the same transformer and pooling.

    It takes images [B, 3, size, size] to a global feature [B, 2 dim], for pretraining.

    Args:
        size: the model's sizes.
    """

    def __init__(self, size: ViPFormerConfig) -> None:
        super().__init__()
        self.patch, self.num_features = size.image_patch, 2 * size.dim
        self.embedding = nn.Linear(3 * self.patch**2, size.dim)
        self.position = nn.Parameter(torch.randn(1, (size.image_size // self.patch) ** 2, size.dim))
        self.transformer = Transformer(size)

    def features(self, inputs: Tensor) -> Tensor:
        """inputs [B, 3, H, W]; a patch is flattened as row, column, channel."""
        tiles = inputs.unfold(2, self.patch, self.patch).unfold(3, self.patch, self.patch)
        tokens = self.embedding(tiles.permute(0, 2, 3, 4, 5, 1).flatten(3).flatten(1, 2))
        return pool(self.transformer(tokens, self.position, tokens)[-1])


def build_encoder(config: ModelConfig) -> PointBranch:
    assert isinstance(config.architecture, ViPFormerConfig)
    return PointBranch(config.architecture, config.preparation.channels)


def build_image_branch(config: ModelConfig) -> ImageBranch:
    assert isinstance(config.architecture, ViPFormerConfig)
    return ImageBranch(config.architecture)
