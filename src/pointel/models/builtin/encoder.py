"""`builtin`: a pretrained ViPFormer and hand-made descriptors, side by side and frozen."""

from contextlib import AbstractContextManager, nullcontext
from typing import Self

import torch
from safetensors.torch import load_file
from torch import Tensor

from pointel.config import ModelConfig
from pointel.models.base import Encoder, FeatureGroup
from pointel.models.builtin import descriptors
from pointel.models.builtin.config import WEIGHTS, BuiltinConfig, packaged_network
from pointel.models.builtin.frames import box_frame, upright_frame
from pointel.models.builtin.surface import local_shape, surface_of
from pointel.models.vipformer.encoder import PointBranch

STATISTICS = "statistics.safetensors"  # beside the weights
DESCRIPTORS = (
    FeatureGroup("proportions", 23),
    FeatureGroup("layout", 171),
    FeatureGroup("harmonics", 80),
    FeatureGroup("point pairs", 108),
    FeatureGroup("local shape", 108),
    FeatureGroup("local patterns", 128),
    FeatureGroup("upright proportions", 23, needs_up=True),
    FeatureGroup("upright layout", 171, needs_up=True),
    FeatureGroup("slopes", 108, needs_up=True),
    FeatureGroup("upright patterns", 192, needs_up=True),
)
_SIZES = FeatureGroup("size", 48, weight=2), FeatureGroup("upright size", 48, True)
_NETWORK_WEIGHT = 2


class Builtin(Encoder):
    """Prepared points [B, N, 3], with one more channel for size, -> features [B, num_features].

    The network and some descriptors see the shape in its box frame, which no rotation changes, and
    again standing upright. Each group of features is centred and scaled as on generated shapes, so
    that the cosine of two embeddings weighs the groups by their `weight`.
    """

    is_frozen = True
    feature_mean: Tensor
    feature_scale: Tensor
    local_frequencies: Tensor
    upright_frequencies: Tensor

    def __init__(self, config: BuiltinConfig, has_size: bool = False) -> None:
        super().__init__()
        self.config, self.has_size = config, has_size
        self.network = PointBranch(config.network or packaged_network()).requires_grad_(False)
        width = self.network.num_features
        learned = (
            FeatureGroup("network", width, False, _NETWORK_WEIGHT),
            FeatureGroup("upright network", width, True, _NETWORK_WEIGHT),
        )
        groups = (*DESCRIPTORS, *learned, *(_SIZES if has_size else ()))
        self._groups = [group for group in groups if config.upright or not group.needs_up]
        self.num_features = sum(group.width for group in self._groups)
        self.register_buffer("feature_mean", torch.zeros(self.num_features))
        self.register_buffer("feature_scale", torch.ones(self.num_features))
        random = torch.Generator().manual_seed(0)
        self.register_buffer("local_frequencies", torch.randn(64, 19, generator=random))
        self.register_buffer("upright_frequencies", torch.randn(96, 14, generator=random))
        self.train(False)

    @property
    def feature_groups(self) -> list[FeatureGroup]:
        return self._groups

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def extra_repr(self) -> str:
        return repr(self.config)  # with the descriptors' version, it names the cached features

    def autocast(self, inputs: Tensor) -> AbstractContextManager:
        """The network within chooses its own precision."""
        return without_autocast(inputs)

    def features(self, inputs: Tensor) -> Tensor:
        found = self.described(inputs)
        features = torch.cat([found[group.name] for group in self._groups], 1)
        return (features - self.feature_mean) * self.feature_scale

    def described(self, inputs: Tensor) -> dict[str, Tensor]:
        """Each group's features by its name, before they are centred and scaled."""
        surface = surface_of(inputs[..., :3])
        local, weights = local_shape(surface), surface.weights
        found = {
            "harmonics": descriptors.harmonics(surface),
            "point pairs": descriptors.point_pairs(surface, local),
            "local shape": descriptors.local_histograms(surface, local),
            "local patterns": descriptors.local_patterns(surface, local, self.local_frequencies),
        }
        frames = {"": box_frame}
        if self.config.upright:
            frames["upright "] = upright_frame
            found["slopes"] = descriptors.slopes(surface, local)
            found["upright patterns"] = descriptors.upright_patterns(
                surface, local, self.upright_frequencies
            )
        reach = surface.points[:, :1].norm(dim=2, keepdim=True).clamp(min=1e-6)
        turns = [frame(surface.points, weights, surface.centres) for frame in frames.values()]
        poses = torch.stack(turns).mT @ surface.points.mT
        learned = self.network((poses / reach).mT.flatten(0, 1)).chunk(len(frames))
        for prefix, posed, features in zip(frames, poses.unbind(), learned):
            found[f"{prefix}proportions"] = descriptors.proportions(posed, surface)
            found[f"{prefix}layout"] = descriptors.layout(posed, weights, upright=bool(prefix))
            found[f"{prefix}network"] = features
            if self.has_size:
                # The channel is the logarithm of the radius that preparation divided by.
                log_scale = inputs[:, 0, 3] - reach[:, 0, 0].log()
                found[f"{prefix}size"] = descriptors.size(posed, log_scale)
        return found

    def load_packaged(self) -> None:
        """Takes the weights and the statistics that this release ships."""
        stored, statistics = (load_file(WEIGHTS / n) for n in ("model.safetensors", STATISTICS))
        own = {k.removeprefix("encoder."): v for k, v in stored.items() if k.startswith("encoder.")}
        self.network.load_state_dict(own)
        means, scales = [], []
        for group in self._groups:
            if group in _SIZES:
                mean, variance = torch.zeros(group.width), torch.full((group.width,), 0.5)
            else:
                mean, variance = statistics[group.name]
            spread = variance.sqrt()
            scale = (spread + 0.1 * spread.mean()).rsqrt()
            means.append(mean)
            scales.append(scale * (group.weight / (variance * scale**2).sum()).sqrt())
        self.feature_mean, self.feature_scale = torch.cat(means), torch.cat(scales)


def without_autocast(inputs: Tensor) -> AbstractContextManager:
    """Descriptors need float32."""
    device = inputs.device.type
    is_on = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    return torch.autocast(device, enabled=False) if is_on else nullcontext()


def build_encoder(config: ModelConfig) -> Builtin:
    """With the packaged weights, unless the config is of a release that shipped another network."""
    assert isinstance(config.architecture, BuiltinConfig)
    encoder = Builtin(config.architecture, "size" in config.preparation.inputs)
    if encoder.network.size == packaged_network():
        encoder.load_packaged()
    return encoder
