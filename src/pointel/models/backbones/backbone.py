"""Any timm model, frozen but for its normalisation layers."""

import inspect
import math
import warnings
import zlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pointel.config import ImageModel
from pointel.errors import PointelError
from pointel.models.backbones.weights import describe, fetch
from pointel.utils.logging import abridged


class Backbone(nn.Module):
    """Standardised images [B, 3, size, size] -> features [B, width].

    Attributes:
        source: where the weights came from, with their hash.
        levels: the width and stride of each feature map that `maps` can give.
    """

    def __init__(self, source: ImageModel, size: int, tuned: bool, drop_path: float = 0) -> None:
        super().__init__()
        weights, self.source = fetch(source)
        self.model: Any = _create(source, weights, size, drop_path)
        self.model.to(memory_format=torch.channels_last)
        self.num_features = getattr(self.model, "head_hidden_size", self.model.num_features)
        described = getattr(self.model, "feature_info", [])
        self.levels = [(level["num_chs"], level["reduction"]) for level in described]
        if size < (coarsest := max((stride for _, stride in self.levels), default=1)):
            raise PointelError(f"{source.name}: needs an --image-size of {coarsest} or more")
        for module in self.model.modules():
            for value in module.parameters(recurse=False):
                value.requires_grad_(tuned and "norm" in type(module).__name__.lower())
        frozen = {name for name, value in self.named_parameters() if not value.requires_grad}
        self._checksums = {
            name: _checksum(value)
            for name, value in self.state_dict().items()
            if name in frozen or not tuned
        }

    def forward(self, images: Tensor) -> Tensor:
        return self.model(images)

    def maps(self, images: Tensor, levels: Sequence[int]) -> list[Tensor]:
        """Feature maps [B, C, H, W], at rising indices into `self.levels`."""
        return self.model.forward_intermediates(
            images, list(levels), norm=True, stop_early=True, intermediates_only=True
        )

    def choose_levels(self, depths: Sequence[float]) -> list[int]:
        """The last stages of a pyramid, or a plain ViT's layers at these fractions of its depth."""
        if not self.levels or not hasattr(self.model, "forward_intermediates"):
            raise PointelError(
                f"{self.source.name}: timm gives no feature maps for it; choose another image model"
            )
        count = len(self.levels)
        if len({stride for _, stride in self.levels}) > 1:
            return list(range(count))[-len(depths) :]
        return sorted({math.ceil(depth * count - 1e-6) - 1 for depth in depths})

    def as_published(self) -> set[str]:
        """The names of the frozen tensors that nobody has changed, so that need no saving."""
        state = self.state_dict()
        return {name for name, was in self._checksums.items() if _checksum(state[name]) == was}


def _checksum(tensor: Tensor) -> int:
    return zlib.crc32(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data)


def _create(source: ImageModel, weights: dict[str, Tensor], size: int, drop_path: float) -> Any:
    """timm's own loader would pass over missing weights, and leave them random."""
    import timm

    sized = size if describe(source.name).fixed_input_size else None
    try:
        model: Any = timm.create_model(
            source.name, num_classes=0, img_size=sized, drop_path_rate=drop_path or None
        )
        classifiers = model.pretrained_cfg.get("classifier") or ()
        wanted = {name: value.shape for name, value in model.state_dict().items()}
        given = {k: v.shape for k, v in weights.items() if not k.startswith(classifiers)}
        # Each family's filter renames older layouts, and resizes what depends on the image's size.
        adapt = getattr(inspect.getmodule(model), "checkpoint_filter_fn", None)
        if adapt and given != wanted:
            with warnings.catch_warnings(action="ignore"):  # timm's own deprecations
                weights = adapt(dict(weights), model)
        missing, spare = model.load_state_dict(weights, strict=False)
        if strange := missing + [name for name in spare if not name.startswith(classifiers)]:
            raise ValueError(f"they do not match at {abridged(strange, 2)}")
    except (RuntimeError, AssertionError, ValueError, TypeError, KeyError, IndexError) as error:
        cause = " ".join(str(error).split())[:200]
        raise PointelError(
            f"{source.name}: cannot be built for {size} px images from the weights in "
            f"{source.file or 'the hub'} ({cause}); check the name, --weights and --image-size"
        ) from None
    patch = getattr(getattr(model, "patch_embed", None), "patch_size", (1,))
    if size % (side := patch if isinstance(patch, int) else patch[0]):
        raise PointelError(
            f"{source.name}: would cut off the edge of {size} px images; "
            f"make --image-size a multiple of {side}"
        )
    return model


def backbone_of(network: nn.Module) -> Backbone | None:
    return next((part for part in network.modules() if isinstance(part, Backbone)), None)


def trained_weights(network: nn.Module) -> dict[str, Tensor]:
    """The state dict, less what the image model's published weights give again."""
    published = {
        f"{prefix}.{name}"
        for prefix, part in network.named_modules()
        if isinstance(part, Backbone)
        for name in part.as_published()
    }
    return {name: value for name, value in network.state_dict().items() if name not in published}


def load_trained(network: nn.Module, weights: dict[str, Tensor]) -> None:
    """Raises `RuntimeError` unless `weights` has all that the published ones do not give."""
    missing, unexpected = network.load_state_dict(weights, strict=False)
    if unexpected or (missing and not trained_weights(network).keys().isdisjoint(missing)):
        raise RuntimeError("the weights do not fit the network")
