"""The transformer that both branches use."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pointel.models.vipformer.config import ViPFormerConfig


class Block(nn.Module):
    """A pre-norm transformer layer: multi-head attention, then an MLP, each with a skip path.

    Args:
        size: the model's sizes.
        cross: make it cross-attention, whose keys and values come from a context, as in the
            first layer of the authors' code. Otherwise it is self-attention.
    """

    def __init__(self, size: ViPFormerConfig, cross: bool) -> None:
        super().__init__()
        dim, self.heads = size.dim, size.heads
        self.scale = (dim / size.heads) ** -0.5
        self.attention_dropout, self.mlp_dropout = size.attention_dropout, size.dropout
        self.mixed_dropout = size.attention_dropout if cross else size.dropout
        self.norm = nn.LayerNorm(dim)
        self.context_norm = nn.LayerNorm(dim) if cross else None
        self.qkv = nn.Linear(dim, 3 * dim, bias=False)
        self.out = nn.Linear(dim, dim)
        self.mlp = nn.Sequential(
            nn.LayerNorm(dim),
            nn.Linear(dim, size.mlp_ratio * dim),
            nn.GELU(),
            nn.Linear(size.mlp_ratio * dim, dim),
        )

    def forward(self, x: Tensor, context: Tensor | None) -> Tensor:
        """Tokens [B, T, dim], and for cross-attention a context [B, N, dim] -> [B, T, dim]."""
        if self.context_norm is None:
            heads = self.attend(*map(self.split_heads, self.qkv(self.norm(x)).chunk(3, -1)))
        else:
            heads = self.cross_attention(self.norm(x), context)
        mixed = self.out(heads.transpose(1, 2).flatten(2))
        x = x + F.dropout(mixed, self.mixed_dropout, self.training)
        return x + F.dropout(self.mlp(x), self.mlp_dropout, self.training)

    def cross_attention(self, x: Tensor, context: Tensor | None) -> Tensor:
        """Queries from the tokens, keys and values from the context -> [B, heads, T, D]."""
        assert self.context_norm is not None
        query, _, _ = self.qkv(x).chunk(3, -1)
        _, key, value = self.qkv(self.context_norm(context)).chunk(3, -1)
        return self.attend(*map(self.split_heads, (query, key, value)))

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Scaled dot-product attention, on [B, heads, tokens, D]."""
        weights = (query @ key.mT * self.scale).softmax(-1)
        return F.dropout(weights, self.attention_dropout, self.training) @ value

    def split_heads(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)


class Transformer(nn.ModuleList):
    """The paper's encoder: `size.depth` blocks, of which the first may be cross-attention."""

    def __init__(self, size: ViPFormerConfig) -> None:
        super().__init__(Block(size, size.cross_attention and i == 0) for i in range(size.depth))

    def forward(self, tokens: Tensor, positions: Tensor, context: Tensor | None) -> list[Tensor]:
        """Each layer's tokens. Positions are added again before every layer."""
        layers = [tokens]
        for block in self:
            layers.append(block(layers[-1] + positions, context))
        return layers[1:]


def pool(tokens: Tensor) -> Tensor:
    """Tokens [B, T, dim] -> the global feature [B, 2 dim]: their maximum and their mean."""
    return torch.cat([tokens.max(1).values, tokens.mean(1)], -1)
