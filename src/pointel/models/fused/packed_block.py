"""A pre-norm transformer layer for inference on the CPU."""

from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from pointel.kernels.dense.attention import attend_to_self, attend_to_shared
from pointel.kernels.dense.packed import Chain, Linear, Norm


class PackedBlock(NamedTuple):
    """Three kernel calls. With a context, `qkv` gives only the queries."""

    qkv: Chain
    heads: int
    scale: float
    rest: Chain

    def update(self, x: np.ndarray, shapes: int, context: np.ndarray | None = None) -> None:
        """Tokens [shapes x T, dim], in place. A context [shapes, N, F] is both keys and values."""
        if context is None:
            mixed = attend_to_self(self.qkv(x), shapes, self.heads, self.scale)
        else:
            mixed = attend_to_shared(self.qkv(x), context, self.scale)
        self.rest(mixed, add_to=x)


def norm(layer: Any, activation: int = 0) -> Norm:
    return Norm(layer.weight, layer.bias, layer.eps, activation)


def linear(layer: Any, activation: int = 0, gain: Tensor | None = None) -> Linear:
    """`gain` multiplies the outputs, as LayerScale does."""
    weight = layer.weight
    bias = weight.new_zeros(len(weight)) if layer.bias is None else layer.bias
    if gain is not None:
        weight, bias = weight * gain[:, None], bias * gain
    return Linear(weight, bias, activation)
