"""Fit a calibrated linear head to fixed features, with no training loop.

It is ridge regression on one-hot targets, whose leave-one-out predictions have a closed form.
Those choose the penalty and the temperature, so that a few labels serve for both.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pointel.tasks.calibration import fit_inverse_temperature

_PENALTIES = torch.logspace(-3, 1.5, 10, dtype=torch.float64)  # times the feature count
_SHARPNESS, _UNTESTED_SHARPNESS = (1, 300), 3.0
_ENOUGH_TO_CALIBRATE = 100


class Ridge:
    """Weighted ridge regression of one-hot labels on standardised features, at any penalty."""

    def __init__(self, features: Tensor, labels: Tensor, class_weights: Tensor) -> None:
        self.weights = weights = class_weights[labels].double()[:, None]
        self.targets = F.one_hot(labels, len(class_weights)).double()
        self.centre, self.prior = (
            (weights * each).sum(0) / weights.sum() for each in (features, self.targets)
        )
        spread = features.std(0)
        self.spread = spread + 0.01 * spread.mean() + 1e-12
        self.x = weights.sqrt() * (features - self.centre) / self.spread
        self.wanted = weights.sqrt() * (self.targets - self.prior)
        self.scaled, self.squares = _principal(self.x)

    def layer(self, penalty: Tensor) -> tuple[Tensor, Tensor]:
        """The weight and the bias."""
        weight = self._errors(penalty).T @ self.x / (penalty * self.spread)
        return weight, self.prior - weight @ self.centre

    def left_out(self, penalty: Tensor) -> Tensor:
        """Each shape's scores, from a fit to all the others."""
        weights, total = self.weights, self.weights.sum()
        leverage = self.scaled.square() @ (1 / (self.squares + penalty))[:, None] + weights / total
        scores = self.targets - self._errors(penalty) / weights.sqrt() / (1 - leverage)
        # Leaving a shape out also makes its class rarer, which says nothing about new shapes.
        return scores + (self.targets - self.prior) * weights / (total - weights)

    def _errors(self, penalty: Tensor) -> Tensor:
        projected = self.scaled.T @ self.wanted / (self.squares + penalty)[:, None]
        return self.wanted - self.scaled @ projected


@torch.no_grad()
def fit_linear_head(
    head: nn.Linear,
    features: Tensor,
    labels: Tensor,
    val_features: Tensor,
    val_labels: Tensor,
    class_weights: Tensor | None = None,
) -> Tensor:
    """Returns the validation shapes' classes, as found before the head learned from them too."""
    weights = torch.ones(head.out_features) if class_weights is None else class_weights
    ridge = Ridge(features, labels, weights)
    # A class's only shape, left out, says nothing about how sure the head may be.
    told = labels.bincount()[labels] > 1
    if len(val_labels) >= _ENOUGH_TO_CALIBRATE:  # unlike left-out shapes, they share no group
        told[:] = False
    truth, trials = torch.cat([labels[told], val_labels]), []
    for penalty in _PENALTIES * features.shape[1]:
        val_scores = F.linear(val_features.double(), *ridge.layer(penalty))
        held = torch.cat([ridge.left_out(penalty)[told], val_scores])
        found = (
            fit_inverse_temperature(held, truth, _SHARPNESS)
            if len(truth)
            else (_UNTESTED_SHARPNESS, 0)
        )
        trials.append((*found, penalty, val_scores))
    factor, _, penalty, val_scores = min(trials, key=lambda trial: trial[1])
    if len(val_labels) and len(labels) < features.shape[1]:  # each label counts, and it is cheap
        ridge = Ridge(torch.cat([features, val_features]), torch.cat([labels, val_labels]), weights)
    for own, value in zip((head.weight, head.bias), ridge.layer(penalty)):
        own.copy_(value * factor)
    return val_scores.argmax(1)


def _principal(x: Tensor) -> tuple[Tensor, Tensor]:
    """The rows along their principal axes, and each axis's sum of squares."""
    if len(x) < x.shape[1]:
        squares, left = torch.linalg.eigh(x @ x.T)
        return left * squares.clamp(min=0).sqrt(), squares.clamp(min=0)
    squares, axes = torch.linalg.eigh(x.T @ x)
    return x @ axes, squares.clamp(min=0)
