"""Scaled dot-product attention, in the quickest form for the device and precision."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from pointel.kernels import dispatch
from pointel.kernels.cpu.parallel import on_team
from pointel.kernels.dense import int16

_MOST_KEYS_UNFUSED = 2048  # beyond it the attention weights take too much memory
_NO_WEIGHTS = np.empty(0, np.float32), 1, 0, 0, 0


def attend(query: Tensor, key: Tensor, value: Tensor, scale: float, dropout: float = 0) -> Tensor:
    """query [B, H, Q, D], key and value [B, H, K, D] -> [B, H, Q, D]."""
    if _is_quicker_unfused(query, key):
        return F.dropout((query @ key.mT * scale).softmax(-1), dropout) @ value
    fits = key.shape == value.shape == (*query.shape[:2], key.shape[2], query.shape[3])
    if dropout or not fits or not int16.suits(query, key, value, key.mT):
        return F.scaled_dot_product_attention(query, key, value, dropout_p=dropout, scale=scale)
    parts = [part if part.stride(3) == 1 else part.contiguous() for part in (query, key, value)]
    if torch.is_grad_enabled() and any(part.requires_grad for part in parts):
        return _Attention.apply(*parts, scale)
    return _forward(parts, scale, False)[0]


def attend_to_self(qkv: np.ndarray, shapes: int, heads: int, scale: float) -> np.ndarray:
    """For packed layers: each token's query, key and value [B x T, 3 dim] -> [B x T, dim]."""
    tokens, dim, flat = len(qkv) // shapes, qkv.shape[1] // 3, qkv.reshape(-1)
    out, width = np.empty((len(qkv), dim), np.float32), dim // heads
    parts = [(flat[at * dim :], heads, 3 * tokens * dim, width, 3 * dim) for at in range(3)]
    arrays = *parts, (out.reshape(-1), heads, tokens * dim, width, dim), _NO_WEIGHTS
    kernel = dispatch.module("attention").forward
    on_team(kernel, shapes * heads, arrays, (tokens, tokens, width), float(scale))
    return out


def attend_to_shared(queries: np.ndarray, context: np.ndarray, scale: float) -> np.ndarray:
    """The same for queries [B x T, heads x F], where all heads read one context [B, N, F]."""
    (shapes, keys, width), out = context.shape, np.empty_like(queries)
    count = queries.size // (shapes * width)
    parts = math.gcd(count, math.ceil(torch.get_num_threads() / shapes))
    asked, mixed = (
        (each.reshape(-1), parts, count * width, count // parts * width, width)
        for each in (queries, out)
    )
    shared = context.reshape(-1), parts, keys * width, 0, width
    arrays, shape = (asked, shared, shared, mixed, _NO_WEIGHTS), (count // parts, keys, width)
    on_team(dispatch.module("attention").forward, shapes * parts, arrays, shape, float(scale))
    return out


def _is_quicker_unfused(query: Tensor, key: Tensor) -> bool:
    """In bfloat16 on a Zen 4, torch's fused form trains three to five times slower."""
    return query.is_cpu and query.dtype == torch.bfloat16 and key.shape[2] <= _MOST_KEYS_UNFUSED


def _heads(tensor: Tensor) -> tuple[np.ndarray, int, int, int, int]:
    """The tensor's memory, its number of heads, and the strides of its first three axes."""
    extent = 1 + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride()))
    flat = tensor.detach().as_strided([extent if tensor.numel() else 0], [1]).numpy()
    return flat, tensor.shape[1], tensor.stride(0), tensor.stride(1), tensor.stride(2)


def _by_token(like: Tensor) -> Tensor:
    """Empty, and laid out so that joining the heads again copies nothing."""
    _, heads, tokens, width = like.shape
    return like.new_empty_strided(like.shape, (tokens * heads * width, width, heads * width, 1))


def _forward(parts: list[Tensor], scale: float, keeps: bool) -> tuple[Tensor, Tensor]:
    count, heads, queries, width = parts[0].shape
    out, shape = _by_token(parts[0]), (queries, parts[1].shape[2], width)
    weights = out.new_empty(count * keeps, heads, *shape[:2])
    arrays = tuple(map(_heads, (*parts, out, weights)))
    on_team(dispatch.module("attention").forward, count * heads, arrays, shape, float(scale))
    return out, weights


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        out, weights = _forward([query, key, value], scale, True)
        ctx.save_for_backward(query, key, value, weights)
        ctx.scale = scale
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        *parts, weights = ctx.saved_tensors
        gradient = gradient if gradient.stride(3) == 1 else gradient.contiguous()
        results = [_by_token(part) for part in parts]
        count, heads, queries, keys = weights.shape
        arrays = tuple(map(_heads, (*parts, weights, gradient, *results)))
        shape = queries, keys, gradient.shape[3]
        on_team(
            dispatch.module("attention").backward, count * heads, arrays, shape, float(ctx.scale)
        )
        return *results, None
