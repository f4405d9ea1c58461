"""Fit a regressor's `KernelHead` to fixed features, and cross-validate that whole procedure."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pointel.models.kernel_head import KernelHead
from pointel.models.regressor import Scaling
from pointel.tasks.frozen import Examples
from pointel.tasks.ridge import Kernels, LeaveOneOut, Tuning, fit_whitening, untuned

_MOST_TO_TUNE, _LEAST_TO_TUNE = 400, 8  # labelled shapes, and groups of them
_TUNING_ROUNDS = 3  # a number often rests on one kind of feature, so the mix must go further
_POWERS = 0, 1, 2, 3
_SIZE_WEIGHT = 0.5


class Fit(NamedTuple):
    """A solved head. `support` holds indices of examples."""

    scaling: Scaling
    mix: Tensor
    support: Tensor
    coefficients: Tensor


def scalings(values: Tensor, has_size: bool) -> list[Scaling]:
    """Those that these values allow, not yet fitted."""
    powers = (_POWERS if has_size else _POWERS[:1]) if (values > 0).all() else ()
    return [Scaling(), *(Scaling(True, power) for power in powers)]


class ValueHeadSolver:
    """Fits `head` to the labelled examples.

    Args:
        values: [n].
        log_radii: [n], the logarithms of the shapes' sizes in their files' units.
        has_size: whether the model is shown those.
    """

    def __init__(
        self,
        head: KernelHead,
        examples: Examples,
        values: Tensor,
        log_radii: Tensor,
        has_size: bool,
    ) -> None:
        self.head, self.groups, self.values = head, examples.groups, values
        self.log_radii, self.has_size = log_radii, has_size
        fit_whitening(head, examples.features, examples.features[:0])
        self.kernels = Kernels(head, examples.features)
        self.prior = torch.tensor([float(group.weight) for group in head.groups])
        self.rows = torch.arange(len(values))

    def cross_validate(self, folds: np.ndarray) -> Tensor:
        """Values [n], each from a head that was tuned and fitted without the shape's fold."""
        predicted = torch.full_like(self.values, torch.nan)
        for fold in range(folds.max(initial=-1) + 1):
            is_held = torch.from_numpy(folds == fold)
            held, fit = self.rows[is_held], self._solve(self.rows[~is_held])
            targets = self.kernels.mixed(held, fit.support, fit.mix) @ fit.coefficients
            predicted[held] = fit.scaling.values(targets[:, 0].double(), self.log_radii[held])
        return predicted

    def fit(self) -> Scaling:
        """Fits the head on all the examples, and returns the scaling of its outputs."""
        fit = self._solve(self.rows)
        self.head.mix.copy_(fit.mix)
        self.head.set_support(self.kernels.whitened[fit.support], fit.coefficients)
        return fit.scaling

    def gain_from_size(self) -> float:
        """The fraction of the fitted head's leave-one-out error that size would remove."""
        rows = self.rows[:_MOST_TO_TUNE]
        if not self._can_tune(rows):
            return 0
        sizes, stack = self.log_radii[rows].float(), self.kernels.by_group(rows)
        by_size = (sizes[:, None] - sizes).abs().mul(-0.5).exp()
        mix = F.pad(self.head.mix, (0, 1), value=_SIZE_WEIGHT)
        before = self._best_scaling(rows, stack, self.head.mix, False)[1]
        after = self._best_scaling(rows, torch.cat([stack, by_size[None]]), mix, True)[1]
        return 1 - after / before if before else 0

    def _solve(self, rows: Tensor) -> Fit:
        scaling, tuning = Scaling(), untuned(self.prior)
        if self._can_tune(some := rows[:_MOST_TO_TUNE]):
            stack = self.kernels.by_group(some)
            scaling = self._best_scaling(some, stack, self.prior, self.has_size)[0]
            tuning = self._tune(some, stack, scaling)
        scaling = scaling.fitted(self.values[rows], self.log_radii[rows])
        penalties = torch.full((len(rows),), tuning.penalty)
        solved = self.kernels.solve(rows, self._targets(rows, scaling), penalties, tuning.mix)
        return Fit(scaling, tuning.mix, *solved)

    def _can_tune(self, rows: Tensor) -> bool:
        return len(self.groups[rows].unique()) >= _LEAST_TO_TUNE and bool(self.values[rows].std())

    def _best_scaling(
        self, rows: Tensor, stack: Tensor, mix: Tensor, has_size: bool
    ) -> tuple[Scaling, float]:
        """The one with the least mean absolute leave-one-out error, and that error."""
        values, log_radii = self.values[rows], self.log_radii[rows]
        options = [each.fitted(values, log_radii) for each in scalings(self.values, has_size)]
        targets = torch.cat([self._targets(rows, each) for each in options], 1)
        trial = LeaveOneOut(stack, targets, self.groups[rows], torch.abs)
        errors = [
            float((each.values(column, log_radii) - values).abs().mean().nan_to_num(torch.inf))
            for each, column in zip(options, trial.predictions(untuned(mix)).T.double())
        ]
        return options[int(np.argmin(errors))], min(errors)

    def _tune(self, rows: Tensor, stack: Tensor, scaling: Scaling) -> Tuning:
        targets, tuning, unit = self._targets(rows, scaling), untuned(self.prior), 1.0

        def loss(predicted: Tensor) -> Tensor:
            return (predicted - targets)[:, 0].abs() / unit

        trial = LeaveOneOut(stack, targets, self.groups[rows], loss)
        for _ in range(_TUNING_ROUNDS):
            # Relative errors, so that the mix moves as far for an easy target as for a hard one.
            unit = max(unit * float(trial.losses(*tuning).mean()), 1e-6)
            tuning = trial.tune(tuning.mix)
        return tuning

    def _targets(self, rows: Tensor, scaling: Scaling) -> Tensor:
        return scaling.targets(self.values[rows], self.log_radii[rows]).float()[:, None]
