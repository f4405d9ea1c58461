"""timm's ViT and ResNet layers, packed for inference on the CPU. Importing this imports timm."""

from itertools import chain
from typing import Any

import torch
from timm.models import resnet, vision_transformer
from torch import Tensor, nn

from pointel.kernels import GELU, LANES, SKIP, dispatch
from pointel.kernels.dense.convolution import PackedConvolution
from pointel.kernels.dense.packed import Chain
from pointel.models.fused.base import Fused
from pointel.models.fused.norms import scale_and_shift
from pointel.models.fused.packed_block import PackedBlock, linear, norm


class VitBlock(Fused, vision_transformer.Block):
    def forward(self, x: Tensor, *arguments: Any, **keywords: Any) -> Tensor:  # type: ignore[override]
        is_plain_call = not (arguments or keywords) and x.ndim == 3
        if not (is_plain_call and self.packs(x)):
            return super().forward(x, *arguments, **keywords)
        out = x.clone(memory_format=torch.contiguous_format)
        self.packed(self._pack).update(out.flatten(0, 1).numpy(), len(x))
        return out

    def _pack(self) -> PackedBlock:
        first, second = (getattr(scale, "gamma", None) for scale in (self.ls1, self.ls2))
        attention: Any = self.attn
        mlp = norm(self.norm2), linear(self.mlp.fc1, GELU), linear(self.mlp.fc2, gain=second)
        return PackedBlock(
            Chain(norm(self.norm1), linear(attention.qkv)),
            attention.num_heads,
            attention.scale,
            Chain(linear(attention.proj, SKIP, first), *mlp),
        )


class ResNet(Fused, resnet.ResNet):
    def forward_features(self, x: Tensor) -> Tensor:
        if not (x.ndim == 4 and self.packs(x) and dispatch.dense("winograd", x)):
            return super().forward_features(x)
        stem, blocks = self.packed(self._pack)
        # A few images at a time, as the stem's output is too large for the cache.
        x = torch.cat([self.maxpool(stem(some)) for some in x.split(torch.get_num_threads())])
        for shortcut, *layers, last in blocks:
            skip = shortcut(x) if shortcut else x
            for layer in layers:
                x = layer(x)
            x = last(x, skip)
        return x

    def _pack(self) -> tuple[PackedConvolution, list[list[Any]]]:
        blocks = []
        stages: Any = self.layer1, self.layer2, self.layer3, self.layer4
        for block in chain.from_iterable(stages):
            steps = range(1, 4 if isinstance(block, resnet.Bottleneck) else 3)
            *layers, last = ((getattr(block, f"conv{i}"), getattr(block, f"bn{i}")) for i in steps)
            shortcut = block.downsample and _folded(*block.downsample)
            blocks.append([shortcut, *(_folded(*each, True) for each in layers), _folded(*last)])
        return _folded(self.conv1, self.bn1, True), blocks


def _folded(layer: Any, after: nn.Module, rectifies: bool = False) -> PackedConvolution:
    scale, shift = scale_and_shift(after)
    weight = layer.weight * scale[:, None, None, None]
    return PackedConvolution(weight, shift, layer.stride[0], rectifies)


def fused_form(module: nn.Module) -> type[Fused] | None:
    """timm has many variants, such as gated MLPs and grouped convolutions. They keep its code."""
    if type(module) is vision_transformer.Block and _is_usual_block(module):
        return VitBlock
    return ResNet if type(module) is resnet.ResNet and _is_usual_resnet(module) else None


def _kinds(module: nn.Module) -> dict[str, str]:
    """The class of each layer that does something in evaluation."""
    kinds = {name: type(layer).__name__ for name, layer in module.named_modules() if name}
    return {k: v for k, v in kinds.items() if v not in ("Identity", "Dropout", "DropPath")}


_USUAL_BLOCK = {
    "norm1": "LayerNorm",
    "attn": "Attention",
    "attn.qkv": "Linear",
    "attn.proj": "Linear",
    "ls1": "LayerScale",
    "norm2": "LayerNorm",
    "mlp": "Mlp",
    "mlp.fc1": "Linear",
    "mlp.act": "GELU",
    "mlp.fc2": "Linear",
    "ls2": "LayerScale",
}


def _is_usual_block(block: Any) -> bool:
    return (
        {"ls1": "LayerScale", "ls2": "LayerScale"} | _kinds(block) == _USUAL_BLOCK
        and getattr(block.mlp.act, "approximate", "none") == "none"
        and all(each.bias is not None for each in (block.norm1, block.norm2))
        and block.attn.head_dim % LANES == block.mlp.fc1.out_features % LANES == 0
    )


_USUAL_IN_RESNET = {
    *("Conv2d", "Conv3x3", "BatchNorm2d", "ReLU", "MaxPool2d"),
    *("Sequential", "BasicBlock", "Bottleneck"),
}


def _is_usual_resnet(model: Any) -> bool:
    kinds = {kind for name, kind in _kinds(model).items() if not name.startswith("global_pool")}
    shortcuts = (layer for name, layer in model.named_modules() if name.endswith("downsample"))
    return (
        kinds <= _USUAL_IN_RESNET
        and isinstance(model.conv1, nn.Conv2d)
        and all(len(shortcut) == 2 for shortcut in shortcuts)
        and all(_is_usual(layer) for layer in model.modules() if isinstance(layer, nn.Conv2d))
    )


def _is_usual(layer: nn.Conv2d) -> bool:
    side, stride = layer.kernel_size[0], layer.stride[0]
    return (
        (layer.kernel_size, layer.padding) == ((side, side), (side // 2, side // 2))
        and (layer.stride, layer.dilation, layer.groups) == ((stride, stride), (1, 1), 1)
        and layer.bias is None
        and layer.out_channels % LANES == 0
    )
