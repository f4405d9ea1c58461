"""The transformer that both branches use."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pointel.models.fused.layers import GELU, Linear
from pointel.models.vipformer.config import ViPFormerConfig
from pointel.ops import int16
from pointel.ops.attention import attend


class Factored(NamedTuple):
    """A context [B, N, dim] given as `features @ weight.T + bias`, with narrow features."""

    features: Tensor
    layer: nn.Linear


class Block(nn.Module):
    """Pre-norm attention and MLP. With `cross`, keys and values come from a context."""

    def __init__(self, size: ViPFormerConfig, cross: bool) -> None:
        super().__init__()
        dim, self.heads = size.dim, size.heads
        self.attention_dropout, self.mlp_dropout = size.attention_dropout, size.dropout
        self.mixed_dropout = size.attention_dropout if cross else size.dropout
        self.norm = nn.LayerNorm(dim)
        self.context_norm = nn.LayerNorm(dim) if cross else None
        self.qkv = Linear(dim, 3 * dim, bias=False)
        self.out = Linear(dim, dim)
        self.mlp = nn.Sequential(
            nn.LayerNorm(dim),
            Linear(dim, size.mlp_ratio * dim),
            GELU(),
            Linear(size.mlp_ratio * dim, dim),
        )

    def forward(self, x: Tensor, context: Tensor | Factored | None) -> Tensor:
        own = self.norm(x)
        if self.context_norm is None:
            mixed = self._attend(*map(self._by_head, self.qkv(own).chunk(3, -1)))
        else:
            to_query, to_key, to_value = self.qkv.weight.chunk(3)
            query = self._by_head(int16.linear(own, to_query))
            if isinstance(context, Factored):
                mixed = self._attend_factored(query, to_key, to_value, context, self.context_norm)
            else:
                other = self.context_norm(context)
                key, value = (self._by_head(int16.linear(other, w)) for w in (to_key, to_value))
                mixed = self._attend(query, key, value)
        x = self._add(x, self.out(mixed.transpose(1, 2).flatten(2)), self.mixed_dropout)
        return self._add(x, self.mlp(x), self.mlp_dropout)

    def _add(self, x: Tensor, branch: Tensor, dropout: float) -> Tensor:
        return x + F.dropout(branch, dropout, self.training)

    def _by_head(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def _attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        dropout = self.attention_dropout if self.training else 0.0
        scale = (self.out.in_features / self.heads) ** -0.5
        return attend(query, key, value, scale, dropout)

    def _attend_factored(
        self, query: Tensor, to_key: Tensor, to_value: Tensor, context: Factored, norm: nn.LayerNorm
    ) -> Tensor:
        """Attend to the narrow features, and move the key and value layers to the few queries."""
        with torch.autocast(query.device.type, enabled=False):
            features, basis = _normalised(context, norm)
            keys, values = ((w @ basis).unflatten(0, (self.heads, -1)) for w in (to_key, to_value))
        asked = torch.einsum("bhtd,hdf->bhtf", query, keys).flatten(1, 2)[:, None]
        mixed = self._attend(asked, features[:, None], features[:, None])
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
    spare = -(weight.shape[1] + 2) % 16
    ones = torch.ones_like(scale).expand(-1, -1, 1 + spare)
    basis = torch.cat([weight, bias[:, None]], 1) * norm.weight[:, None]
    basis = F.pad(torch.cat([basis, norm.bias[:, None]], 1), (0, spare))
    return torch.cat([features * scale, scale, ones], -1), basis


class Transformer(nn.ModuleList):
    def __init__(self, size: ViPFormerConfig) -> None:
        super().__init__(Block(size, size.cross_attention and i == 0) for i in range(size.depth))

    def forward(
        self, tokens: Tensor, positions: Tensor, context: Tensor | Factored | None
    ) -> list[Tensor]:
        """Each layer's tokens. Positions are added again before every layer."""
        layers = [tokens]
        for block in self:
            layers.append(block(layers[-1] + positions, context))
        return layers[1:]


def pool(tokens: Tensor) -> Tensor:
    return torch.cat([tokens.max(1).values, tokens.mean(1)], -1)
