"""P2P's settings, and its entry in the registry."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from pointel.config import Architecture, ModelSettings, Pooling
from pointel.config.base import Fraction, Positive
from pointel.config.model import ImageSize, ViewGrid, Width
from pointel.models.registry import register_model
from pointel.utils.lazy import lazy


class P2PConfig(Architecture):
    """The defaults are the paper's, for ModelNet40."""

    not_inherited = "head_dropout", "drop_path", "view_stretch"
    of_the_head = ("head_width",)
    derived = kept = "image_mean", "image_std"

    image_size: ImageSize = 224
    """Side of the images of p2p, views or pretraining, in pixels."""
    object_size: ImageSize | None = None
    """Pixels that p2p's projection spans. Default: the whole image."""
    views: ViewGrid = (10, 4)
    neighbours: Annotated[int, Field(ge=2, le=1024)] = 32
    """Points in a patch, or in an edge convolution."""
    pooling: Pooling = "sum"
    """How p2p joins the points that fall in one pixel. Default: sum."""
    prompt_width: Width = 64
    """Channels of p2p's point features and canvas."""
    head: Literal["linear", "mlp"] = "linear"
    """p2p's class head. Default: linear."""
    head_dropout: Fraction = 0.5
    """Dropout in p2p's MLP head. Default: 0.5."""
    head_width: Width = 256
    """Width of the segmentation head."""
    view_stretch: Annotated[float, Field(ge=1)] = 1.5
    """In training, p2p scales each axis of a view by between 1/this and this."""
    drop_path: Fraction = 0
    """Stochastic depth in p2p's image model."""
    # ImageNet's, which the authors gave every image model, as did the runs that record none.
    image_mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    image_std: tuple[Positive, Positive, Positive] = (0.229, 0.224, 0.225)

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if (self.object_size or 0) > self.image_size:
            raise ValueError(f"object_size must be at most image_size ({self.image_size})")
        return self

    def check(self, settings: ModelSettings) -> None:
        settings.require_points(self.neighbours)

    def for_image_model(self, name: str) -> Self:
        from pointel.models.backbones.weights import describe

        declared = describe(name)
        return self.model_copy(update={"image_mean": declared.mean, "image_std": declared.std})

    def with_views(self, views: ViewGrid) -> Self:
        return self.model_copy(update={"views": views})


# Geometry features come from the points as they are; P2P stretches its views instead.
_TRAINING = {"stretch": 1, "shift": 0, "batch_size": 32, "learning_rate": 4e-3, "norm_boost": 5}
# A pixel mixes a small part with what lies behind it, so unweighted votes would pass it over.
_PIXEL_LABELS = {"balance": 0.4, "label_smoothing": 0}

register_model(
    "p2p",
    lazy("pointel.models.p2p.encoder:build_encoder"),
    P2PConfig(),
    class_head=lazy("pointel.models.p2p.encoder:class_head"),
    segmenter=lazy("pointel.models.p2p.seg_head:PixelSegmenter"),
    image_model="resnet18.a1_in1k",
    defaults={"classify": _TRAINING | {"partial": 0}, "segment": _TRAINING | _PIXEL_LABELS},
)
