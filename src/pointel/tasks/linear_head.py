"""Fit a calibrated linear head to fixed features, with no training loop.

It is ridge regression on one-hot targets, whose leave-one-out predictions have a closed form.
Those choose the penalty and the temperature, so that a few labels serve for both.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_PENALTIES = torch.logspace(-3, 1.5, 10, dtype=torch.float64)  # times the feature count
_SHARPNESS = torch.logspace(0, 2.5, 70, dtype=torch.float64)
_ENOUGH_TO_CALIBRATE = 100


@torch.no_grad()
def fit_linear_head(
    head: nn.Linear, features: Tensor, labels: Tensor, val_features: Tensor, val_labels: Tensor
) -> None:
    centre, spread = features.mean(0), features.std(0)
    spread = spread + 0.01 * spread.mean() + 1e-12
    x, val_x = (((f - centre) / spread).double() for f in (features, val_features))
    targets = F.one_hot(labels, head.out_features).double()
    prior = targets.mean(0)
    scaled, squares = _principal(x)
    projected = scaled.T @ (targets - prior)
    # A class's only shape, left out, says nothing about how sure the head may be.
    told = targets.sum(0)[labels] > 1
    if len(val_labels) >= _ENOUGH_TO_CALIBRATE:  # unlike left-out shapes, they share no group
        told[:] = False
    truth, to_val = torch.cat([labels[told], val_labels]), val_x @ x.T
    trials = []
    for penalty in _PENALTIES.flip(0) * x.shape[1]:
        shrink = 1 / (squares + penalty)
        errors = targets - prior - scaled @ (shrink[:, None] * projected)
        leverage = scaled.square() @ shrink + 1 / len(x)
        left_out = targets - errors / (1 - leverage)[:, None]
        # Leaving a shape out also makes its class rarer, which says nothing about new shapes.
        left_out += (targets - prior) / (len(x) - 1)
        held = torch.cat([left_out[told], to_val @ errors / penalty + prior])
        trials.append((*_sharpened(held, truth), errors / penalty))
    _, sharpness, dual = min(trials, key=lambda trial: trial[0]) if len(truth) else trials[-1]
    weight = dual.T @ x / spread
    head.weight.copy_(weight * sharpness)
    head.bias.copy_((prior - weight @ centre.double()) * sharpness)


def _principal(x: Tensor) -> tuple[Tensor, Tensor]:
    """The rows along their principal axes, and each axis's sum of squares."""
    if len(x) < x.shape[1]:
        squares, left = torch.linalg.eigh(x @ x.T)
        return left * squares.clamp(min=0).sqrt(), squares.clamp(min=0)
    squares, axes = torch.linalg.eigh(x.T @ x)
    return x @ axes, squares.clamp(min=0)


def _sharpened(scores: Tensor, truth: Tensor) -> tuple[float, float]:
    """The least cross-entropy of `scores` times a factor, and that factor."""
    if not len(truth):
        return 0.0, 3.0
    # As in Platt scaling: n right answers do not justify more than (n + 1) / (n + 2).
    doubt = 1 / (len(truth) + 2)
    losses = [F.cross_entropy(scores * s, truth, label_smoothing=doubt).item() for s in _SHARPNESS]
    return min(zip(losses, _SHARPNESS.tolist()))
