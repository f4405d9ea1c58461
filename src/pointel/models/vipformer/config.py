"""ViPFormer's settings, and its three sizes in the registry."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from pointel.config import Architecture, ModelSettings
from pointel.config.base import Count, Fraction
from pointel.config.model import ImageSize, Width
from pointel.models.registry import register_model
from pointel.utils.lazy import lazy


class ViPFormerConfig(Architecture):
    """A ViPFormer's sizes. The defaults are the paper's small model."""

    not_inherited = "dropout", "attention_dropout"
    of_the_head = ("head_width",)
    must_match = ("heads",)

    dim: Annotated[int, Field(ge=8, le=4096)] = 256
    """Token width."""
    heads: Count = 4
    """Attention heads."""
    mlp_ratio: Annotated[int, Field(ge=1, le=16)] = 2
    """Widening of each layer's MLP."""
    depth: Annotated[int, Field(ge=1, le=64)] = 9
    """Transformer layers."""
    groups: Annotated[int, Field(ge=2, le=4096)] = 128
    """Patches in a shape."""
    density: Annotated[int, Field(ge=1, le=16)] = 1
    """Outside training, a shape has this many times as many patches."""
    neighbours: Annotated[int, Field(ge=2, le=1024)] = 32
    """Points in a patch, or in an edge convolution."""
    patch_width: Annotated[int, Field(ge=1, le=1024)] = 64
    """Width of the patch embedding's first layer; the next are twice and four times that."""
    cross_attention: bool = True
    """Whether the first layer attends to all points, as the released ViPFormer does."""
    dropout: Fraction = 0
    """Dropout on residual branches. Default: 0."""
    attention_dropout: Fraction = 0
    """Dropout on attention weights. Default: 0."""
    image_size: ImageSize = 144
    """Side of the images of p2p, views or pretraining, in pixels."""
    image_patch: Count = 12
    """Side of an image patch, in pixels."""
    head_width: Width = 1024
    """Width of the segmentation head."""

    @model_validator(mode="after")
    def _divides(self) -> Self:
        for whole, part in ("dim", "heads"), ("image_size", "image_patch"):
            if getattr(self, whole) % getattr(self, part):
                raise ValueError(
                    f"{whole} ({getattr(self, whole)}) must be a multiple of "
                    f"{part} ({getattr(self, part)})"
                )
        return self

    def check(self, settings: ModelSettings) -> None:
        settings.require_points(max(self.groups, self.neighbours))


def _register(name: str, config: ViPFormerConfig, **for_segmentation: int) -> None:
    register_model(
        name,
        lazy("pointel.models.vipformer.encoder:build_encoder"),
        config,
        segmenter=lazy("pointel.models.vipformer.seg_head:PartSegmenter"),
        image_branch=lazy("pointel.models.vipformer.encoder:build_image_branch"),
        defaults={"segment": for_segmentation},
    )


_TINY = ViPFormerConfig(
    dim=128,
    depth=4,
    groups=48,
    density=2,
    neighbours=24,
    patch_width=16,
    cross_attention=False,
    image_size=48,
    head_width=128,
)
_register("vipformer-tiny", _TINY, groups=128, density=1)
_register("vipformer-small", ViPFormerConfig(), depth=12)
_register("vipformer-base", ViPFormerConfig(dim=384, heads=6, mlp_ratio=4), depth=12)
