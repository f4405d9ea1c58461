"""torch's layers with our CPU kernels, and their weights as they are."""

import torch
from torch import Tensor, nn

from pointel.kernels.cpu.parallel import has_kernel
from pointel.kernels.cpu.simd import LANES
from pointel.ops import int16
from pointel.ops.activation import gelu
from pointel.ops.convolution import convolve

# Below these, padding to whole tiles or transforming the weights costs more than the kernel saves.
_LEAST_IN_IMAGE, _LEAST_IN_BATCH = 16, 200


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return int16.linear(x, self.weight, self.bias)


class GELU(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return gelu(x)


class Conv3x3(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        if not has_kernel(x) or torch.is_autocast_enabled("cpu"):
            return super().forward(x)
        pixels = x.shape[2] * x.shape[3]
        if pixels < _LEAST_IN_IMAGE or pixels * len(x) < _LEAST_IN_BATCH:
            return super().forward(x)
        out = convolve(x, self.weight)
        return out if self.bias is None else out + self.bias[:, None, None]


def speed_up(network: nn.Module) -> None:
    for layer in network.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = Linear
        # timm has a GELU of its own.
        elif type(layer).__name__ == "GELU" and getattr(layer, "approximate", "none") == "none":
            layer.__class__ = GELU
        elif (
            type(layer) is nn.Conv2d
            and (layer.kernel_size, layer.groups, layer.padding_mode) == ((3, 3), 1, "zeros")
            and layer.stride == layer.padding == layer.dilation == (1, 1)
            and layer.in_channels % LANES == layer.out_channels % LANES == 0
        ):
            layer.__class__ = Conv3x3
