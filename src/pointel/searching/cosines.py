"""Cosine similarities of unit vectors, in blocks small enough to hold."""

import numpy as np
import torch
from torch import Tensor

from pointel.utils.arrays import components

_SCORES_AT_ONCE = 1 << 23


def best(queries: Tensor, vectors: Tensor, top: int) -> tuple[Tensor, Tensor]:
    """The scores and rows [Q, top] of each query's nearest vectors."""
    scores, rows = queries[:, :0], torch.empty(len(queries), 0, dtype=torch.long)
    size = max(top, _SCORES_AT_ONCE // len(queries))
    for start in range(0, len(vectors), size):
        block = queries @ vectors[start : start + size].T
        own, indices = block.topk(min(top, block.shape[1]))
        scores, order = torch.cat([scores, own], 1).sort(dim=1, descending=True, stable=True)
        scores, rows = (
            scores[:, :top],
            torch.cat([rows, indices + start], 1).gather(1, order[:, :top]),
        )
    return scores, rows


def linked(vectors: Tensor, threshold: float) -> np.ndarray:
    """For each vector, the first that a chain of scores of `threshold` or more links it to."""
    count, side = len(vectors), int(_SCORES_AT_ONCE**0.5)
    first = np.arange(count)
    for start in range(0, count, side):
        for other in range(start, count, side):
            scores = vectors[start : start + side] @ vectors[other : other + side].T
            # A copy's score may round to just under 1.
            pairs = first[(scores >= threshold - 1e-6).nonzero().numpy() + np.array([start, other])]
            if len(pairs := pairs[pairs[:, 0] != pairs[:, 1]]):
                first = components(count, pairs)[first]
    return first
