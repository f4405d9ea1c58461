"""The settings of `views`, and its entry in the registry."""

from typing import Self

from pointel.config import Architecture, ModelSettings
from pointel.config.model import ImageSize, ViewGrid
from pointel.errors import PointelError
from pointel.models.registry import register_model
from pointel.utils.lazy import lazy


class ViewsConfig(Architecture):
    image_size: ImageSize = 112
    """Side of the images of p2p, views or pretraining, in pixels."""
    views: ViewGrid = (4, 2)

    def check(self, settings: ModelSettings) -> None:
        if settings.inputs:
            raise PointelError(
                f"{settings.model} sees coordinates alone; leave out --inputs, or use p2p"
            )
        if getattr(settings, "rotate", None) == "any":
            raise PointelError(
                "views needs shapes that have an up; for --rotate any use another model"
            )

    def for_image_model(self, name: str) -> Self:
        # Seven patches a side: DINOv2's are 14 pixels wide, and most others' 16.
        return self.model_copy(update={"image_size": 98}) if "dinov2" in name else self

    def with_views(self, views: ViewGrid) -> Self:
        if views != self.views:
            raise PointelError(
                "a trained views keeps the views that it was trained on; leave out --views"
            )
        return self


register_model(
    "views",
    lazy("pointel.models.views.encoder:build_encoder"),
    ViewsConfig(),
    class_head=lazy("pointel.models.heads:linear_head"),
    image_model="vit_small_patch14_dinov2.lvd142m",
    pretrained=True,
    frozen=True,
)
