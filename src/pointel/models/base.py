"""The contract that every model family meets."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pointel.config import Precision
from pointel.kernels import dispatch
from pointel.kernels.dense import int16, packed

_PIXELS_PER_THREAD, _MOST_PIXELS_ON_GPU = 20 * 224**2, 160 * 224**2
_BYTES_PER_PIXEL = 1500  # twice what P2P's prompt needs, which leaves room for the image model


class FeatureGroup(NamedTuple):
    """Consecutive features of one kind, which a head may weigh against the others.

    Attributes:
        needs_up: whether they change when a shape is tilted.
        weight: how much the group counts, until labels say otherwise.
    """

    name: str
    width: int
    needs_up: bool = False
    weight: float = 1


class Encoder(nn.Module, ABC):
    """A batch of inputs -> float32 features [B, num_features].

    A subclass sets `num_features` and defines `features`. Calling it applies the precision.

    A point encoder's input is prepared points [B, N, 3 + extra channels]. In evaluation mode, a
    shape's features depend on that shape alone. Weights stay float32 whatever `precision` is.

    Attributes:
        num_features: the width of an embedding.
        precision: of its matrix products.
        inference_precision: what "auto" is in evaluation on an x86 CPU, if its layers are packed.
        num_views: the forward passes that evaluation makes of a shape, where training makes one.
        pass_cost: the work of one such pass, as a multiple of a training pass's forward work.
        is_frozen: whether it has nothing to train, so that its features can be cached.
    """

    num_features: int
    precision: Precision = "auto"
    inference_precision: Precision | None = None
    num_views = 1
    pass_cost = 1
    is_frozen = False

    @abstractmethod
    def features(self, inputs: Tensor) -> Tensor:
        """Inputs [B, N, C] -> [B, num_features]."""

    @property
    def feature_groups(self) -> list[FeatureGroup]:
        return [FeatureGroup("features", self.num_features)]

    def forward(self, inputs: Tensor) -> Tensor:
        with self.autocast(inputs):
            return self.features(inputs).to(inputs.dtype)

    def votes(self, inputs: Tensor) -> Tensor:
        """[B, V, width]: features that a class head scores one by one. Their mean is `forward`."""
        return self(inputs)[:, None]

    def autocast(self, inputs: Tensor) -> AbstractContextManager:
        """A context that applies the precision on the inputs' device."""
        precision = self.precision_on(device := inputs.device.type)
        if precision == "bfloat16":
            return torch.autocast(device, torch.bfloat16)
        if precision == "int8":
            return packed.in_int8()
        return int16.enabled() if precision == "int16" else nullcontext()

    def precision_on(self, device_type: str) -> Precision:
        """`precision`, with "auto" resolved. An exported graph is always float32."""
        if torch.compiler.is_exporting():
            return "float32"
        if self.precision != "auto":
            return self.precision
        is_packed = device_type == "cpu" and not self.training and dispatch.cpu_packs()
        return (is_packed and self.inference_precision) or fastest_precision(device_type)


class ViewEncoder(Encoder):
    """One that looks at images of a shape, from the rotations in `grid` [V, 3, 3]."""

    grid: Tensor

    def __init__(self, image_size: int, grid: Tensor) -> None:
        super().__init__()
        self.image_size, self.num_views = image_size, len(grid)
        self.register_buffer("grid", grid, persistent=False)

    @abstractmethod
    def images(self, inputs: Tensor) -> Tensor:
        """[B, V, 3, size, size] in 0 to 1."""

    def batches(self, inputs: Tensor) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        """The shapes and the views, split so that each pairing's images suit the device."""
        if torch.compiler.is_exporting():
            return [inputs], [self.grid]
        at_once = max(1, pixels_at_once(inputs.device) // self.image_size**2)
        grids = self.grid.tensor_split(math.ceil(self.num_views / at_once))
        return inputs.split(max(1, at_once // self.num_views)), grids


def pixels_at_once(device: torch.device) -> int:
    """How much of a batch of images suits a CPU's cache, or fits a GPU's free memory."""
    if device.type != "cuda":
        return _PIXELS_PER_THREAD * (torch.get_num_threads() if device.type == "cpu" else 2)
    spare = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    free = torch.cuda.mem_get_info(device)[0] + spare
    return min(_MOST_PIXELS_ON_GPU, free // _BYTES_PER_PIXEL)


def fastest_precision(device_type: str) -> Precision:
    """What `precision="auto"` means on a kind of device."""
    if device_type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        return "bfloat16"
    if device_type == "cpu" and dispatch.cpu_has_bfloat16():
        return "bfloat16"
    if device_type == "cpu" and dispatch.dense("gemm_int16"):
        return "int16"
    return "float32"
