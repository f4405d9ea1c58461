"""Fit a calibrated linear head to fixed features, with no training loop.

It is ridge regression on one-hot targets, whose leave-one-out predictions have a closed form.
Those choose the penalty and the temperature, so that a few labels serve for both.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pointel.tasks.calibration import sharpness

_PENALTIES = torch.logspace(-3, 1.5, 10, dtype=torch.float64)  # times the feature count
_SHARPNESS, _UNTESTED_SHARPNESS = (1, 300), 3.0
_ENOUGH_TO_CALIBRATE = 100


@torch.no_grad()
def fit_linear_head(
    head: nn.Linear,
    features: Tensor,
    labels: Tensor,
    val_features: Tensor,
    val_labels: Tensor,
    class_weights: Tensor | None = None,
) -> None:
    weights = torch.ones(len(labels)) if class_weights is None else class_weights[labels]
    weights = weights.double()[:, None]
    total, root, spread = weights.sum(), weights.sqrt(), features.std(0)
    centre, spread = (weights * features).sum(0) / total, spread + 0.01 * spread.mean() + 1e-12
    x, val_x = root * (features - centre) / spread, (val_features - centre) / spread
    targets = F.one_hot(labels, head.out_features).double()
    prior = (weights * targets).sum(0) / total
    wanted = root * (targets - prior)
    scaled, squares = _principal(x)
    projected = scaled.T @ wanted
    # A class's only shape, left out, says nothing about how sure the head may be.
    told = targets.sum(0)[labels] > 1
    if len(val_labels) >= _ENOUGH_TO_CALIBRATE:  # unlike left-out shapes, they share no group
        told[:] = False
    truth, to_val = torch.cat([labels[told], val_labels]), val_x @ x.T
    trials = []
    for penalty in _PENALTIES.flip(0) * x.shape[1]:
        shrink = 1 / (squares + penalty)
        errors = wanted - scaled @ (shrink[:, None] * projected)
        leverage = scaled.square() @ shrink[:, None] + weights / total
        left_out = targets - errors / root / (1 - leverage)
        # Leaving a shape out also makes its class rarer, which says nothing about new shapes.
        left_out += (targets - prior) * weights / (total - weights)
        held = torch.cat([left_out[told], to_val @ errors / penalty + prior])
        found = sharpness(held, truth, _SHARPNESS) if len(truth) else (_UNTESTED_SHARPNESS, 0)
        trials.append((*found, errors / penalty))
    factor, _, dual = min(trials, key=lambda trial: trial[1]) if len(truth) else trials[-1]
    weight = dual.T @ x / spread
    head.weight.copy_(weight * factor)
    head.bias.copy_((prior - weight @ centre) * factor)


def _principal(x: Tensor) -> tuple[Tensor, Tensor]:
    """The rows along their principal axes, and each axis's sum of squares."""
    if len(x) < x.shape[1]:
        squares, left = torch.linalg.eigh(x @ x.T)
        return left * squares.clamp(min=0).sqrt(), squares.clamp(min=0)
    squares, axes = torch.linalg.eigh(x.T @ x)
    return x @ axes, squares.clamp(min=0)
