"""ViPFormer's attention in one kernel, and its cross-attention on the points' narrow features."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pointel.kernels import LANES, dispatch
from pointel.kernels.dense import int16
from pointel.kernels.dense.attention import attend
from pointel.models.fused.base import Fused
from pointel.models.vipformer.transformer import Block


class Factored(NamedTuple):
    """A context [B, N, dim] that is `layer(features)`, left as its narrow features."""

    features: Tensor
    layer: nn.Linear


class FusedBlock(Fused, Block):
    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if not dispatch.enabled():
            return super().attend(query, key, value)
        return attend(query, key, value, self.scale, self.attention_dropout if self.training else 0)

    def cross_attention(self, x: Tensor, context: Any) -> Tensor:
        if not self.may_skip_layers():
            return super().cross_attention(x, context)
        assert self.context_norm is not None
        to_query, to_key, to_value = self.qkv.weight.chunk(3)
        query = self.split_heads(int16.linear(x, to_query))
        if isinstance(context, Factored):
            return self._attend_factored(query, to_key, to_value, context, self.context_norm)
        context = self.context_norm(context)
        key, value = (self.split_heads(int16.linear(context, w)) for w in (to_key, to_value))
        return self.attend(query, key, value)

    def _attend_factored(
        self, query: Tensor, to_key: Tensor, to_value: Tensor, context: Factored, norm: nn.LayerNorm
    ) -> Tensor:
        """Attend to the narrow features, and move the key and value layers to the few queries."""
        with torch.autocast(query.device.type, enabled=False):
            features, basis = _normalised(context, norm)
            keys, values = ((w @ basis).unflatten(0, (self.heads, -1)) for w in (to_key, to_value))
        asked = torch.einsum("bhtd,hdf->bhtf", query, keys).flatten(1, 2)[:, None]
        mixed = self.attend(asked, features[:, None], features[:, None])
        return torch.einsum("bhtf,hdf->bhtd", mixed[:, 0].unflatten(1, query.shape[1:3]), values)


def _normalised(context: Factored, norm: nn.LayerNorm) -> tuple[Tensor, Tensor]:
    """Features [B, N, F] and a basis [dim, F] whose product is `norm` of the context."""
    weight, bias = (value - value.mean(0) for value in (context.layer.weight, context.layer.bias))
    features = context.features.to(weight.dtype)
    dim = len(weight)
    product = F.linear(features, weight.T @ weight / dim, 2 * bias @ weight / dim)
    variance = (product * features).sum(-1, keepdim=True) + bias.square().mean()
    scale = torch.rsqrt(variance + norm.eps)
    # Two more columns carry the layer's bias and the norm's; the rest pad to a vector's width.
    spare = -(weight.shape[1] + 2) % LANES
    ones = torch.ones_like(scale).expand(-1, -1, 1 + spare)
    basis = torch.cat([weight, bias[:, None]], 1) * norm.weight[:, None]
    basis = F.pad(torch.cat([basis, norm.bias[:, None]], 1), (0, spare))
    return torch.cat([features * scale, scale, ones], -1), basis
