"""The contract that every model family meets."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn

from pointel.config import Precision
from pointel.kernels import dispatch
from pointel.kernels.dense import int16

_PIXELS_PER_THREAD, _PIXELS_ON_GPU = 20 * 224**2, 160 * 224**2


class Encoder(nn.Module, ABC):
    """A batch of inputs -> float32 features [B, width].

    A point encoder's input is prepared points [B, N, 3 + extra channels]. In evaluation mode, a
    shape's features depend on that shape alone. Weights stay float32 whatever `precision` is.
    """

    num_features: int
    precision: Precision = "auto"
    num_views = 1  # the forward passes that evaluation makes, where training makes one
    pass_cost = 1  # of each of those, in training's
    is_frozen = False  # it has nothing to train

    @abstractmethod
    def features(self, inputs: Tensor) -> Tensor: ...

    def forward(self, inputs: Tensor) -> Tensor:
        with self.autocast(inputs):
            return self.features(inputs).to(inputs.dtype)

    def votes(self, inputs: Tensor) -> Tensor:
        """[B, V, width]: features that a class head scores one by one. Their mean is `forward`."""
        return self(inputs)[:, None]

    def autocast(self, inputs: Tensor) -> AbstractContextManager:
        precision = self.precision_on(device := inputs.device.type)
        if precision == "bfloat16":
            return torch.autocast(device, torch.bfloat16)
        return int16.enabled() if precision == "int16" else nullcontext()

    def precision_on(self, device_type: str) -> Precision:
        if torch.compiler.is_exporting():
            return "float32"
        return fastest_precision(device_type) if self.precision == "auto" else self.precision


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
        on_cpu = inputs.device.type == "cpu"
        pixels = _PIXELS_PER_THREAD * torch.get_num_threads() if on_cpu else _PIXELS_ON_GPU
        at_once = max(1, pixels // self.image_size**2)
        grids = self.grid.tensor_split(math.ceil(self.num_views / at_once))
        return inputs.split(max(1, at_once // self.num_views)), grids


def fastest_precision(device_type: str) -> Precision:
    """What `precision="auto"` means on a kind of device."""
    if device_type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        return "bfloat16"
    if device_type == "cpu" and dispatch.cpu_has_bfloat16():
        return "bfloat16"
    if device_type == "cpu" and dispatch.dense("gemm_int16"):
        return "int16"
    return "float32"
