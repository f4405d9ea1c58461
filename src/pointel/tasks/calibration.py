"""Make probabilities mean what they say, and measure whether they do."""

import numpy as np
import torch
from torch import Tensor

from pointel.models.heads import Segmenter

_RULED_OUT = Segmenter.RULED_OUT / 10  # still below any real logit, once calibration has scaled it
_BINS = 15


def fit_inverse_temperature(
    logits: Tensor, targets: Tensor, limits: tuple[float, float] = (0.2, 5)
) -> tuple[float, float]:
    """Temperature scaling: the factor on logits [N, classes] of least cross-entropy, and that."""
    # As in Platt scaling: n right answers do not justify more than (n + 1) / (n + 2).
    doubt = 1 / (len(targets) + 2)
    logits = logits.double() - logits.amax(1, keepdim=True)
    # The doubt goes to the other classes as the model ranks them, not evenly to absurd ones.
    right = logits.gather(1, targets[:, None])
    others = logits.scatter(1, targets[:, None], -torch.inf).amax(1, keepdim=True)
    expected = right.lerp(torch.where(others > _RULED_OUT, others, right), doubt).mean()
    low, high = limits
    for _ in range(16):  # the entropy is convex in the factor, so bisect its slope
        factor = (low * high) ** 0.5
        slope = ((logits * factor).softmax(1) * logits).sum(1).mean() - expected
        low, high = (low, factor) if slope > 0 else (factor, high)
    return factor, float((logits * factor).logsumexp(1).mean() - factor * expected)


def calibration_error(probability: np.ndarray, is_right: np.ndarray) -> float:
    """The expected gap between an answer's probability and its accuracy, over 15 equal bins."""
    bins = (np.ceil(probability * _BINS) - 1).clip(0).astype(int)
    return float(np.abs(np.bincount(bins, is_right - probability.astype(float))).sum() / len(bins))
