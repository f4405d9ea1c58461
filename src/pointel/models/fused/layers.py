"""torch's layers with our CPU kernels, and their weights as they are."""

import torch
from torch import Tensor, nn

from pointel.kernels import LANES, dispatch
from pointel.kernels.dense import int16
from pointel.kernels.dense.convolution import convolve
from pointel.kernels.dense.gelu import gelu

# Below these, padding to whole tiles or transforming the weights costs more than the kernel saves.
_LEAST_IN_IMAGE, _LEAST_IN_BATCH = 16, 200


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return int16.linear(x, self.weight, self.bias)


class GELU(nn.GELU):
    approximate = "none"  # timm's class has no such attribute

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return gelu(x)


class Conv3x3(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        if x.ndim != 4 or torch.is_autocast_enabled("cpu") or not dispatch.dense("winograd", x):
            return super().forward(x)
        pixels = x.shape[2] * x.shape[3]
        if pixels < _LEAST_IN_IMAGE or pixels * len(x) < _LEAST_IN_BATCH:
            return super().forward(x)
        out = convolve(x, self.weight)
        return out if self.bias is None else out + self.bias[:, None, None]


def use_kernel_layers(network: nn.Module) -> None:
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
