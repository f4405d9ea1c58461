"""The settings of `builtin`, and its entry in the registry."""

import json
from pathlib import Path
from typing import Literal, Self

from pointel.config import Architecture, ModelSettings
from pointel.errors import PointelError
from pointel.models.registry import register_model
from pointel.models.vipformer.config import ViPFormerConfig
from pointel.utils.lazy import lazy

WEIGHTS = Path(__file__).parent / "weights"  # the pretrained network, as a run folder
_LEAST_POINTS = 128


class BuiltinConfig(Architecture):
    """What a run or an index records, so that it does not depend on the release that opens it.

    Attributes:
        descriptor_version: a change to what the descriptors compute needs a new one.
        network: the sizes of the pretrained ViPFormer.
        upright: whether it also has the features that depend on which way is up.
    """

    derived = "descriptor_version", "network", "upright"

    descriptor_version: Literal[1] = 1
    network: ViPFormerConfig | None = None
    upright: bool = True

    def check(self, settings: ModelSettings) -> None:
        settings.require_points(_LEAST_POINTS)
        if others := sorted(set(settings.inputs) - {"size"}):
            raise PointelError(
                f"{settings.model} sees coordinates and size alone; leave out --inputs "
                f"{others[0]}, or use --model vipformer-tiny"
            )

    def for_settings(self, settings: ModelSettings) -> Self:
        upright = getattr(settings, "rotate", None) != "any"
        return self.model_copy(update={"network": packaged_network(), "upright": upright})


def packaged_network(weights: Path | None = None) -> ViPFormerConfig:
    """The sizes of the network whose weights this release ships, or that lies in `weights`."""
    saved = json.loads(((weights or WEIGHTS) / "config.json").read_bytes())["architecture"]
    # Beside the descriptors, twice the patches would cost twice the time and gain nothing.
    return ViPFormerConfig(**saved | {"density": 1})


register_model(
    "builtin",
    lazy("pointel.models.builtin.encoder:build_encoder"),
    BuiltinConfig(),
    class_head=lazy("pointel.models.heads:linear_head"),
    segmenter=lazy("pointel.models.builtin.parts.segmenter:FrozenSegmenter"),
    defaults={"segment": {"balance": 0.5}},
    pretrained=True,
    frozen=True,
)
