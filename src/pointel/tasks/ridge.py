"""Kernel ridge regression on fixed features, for any kind of target.

Its leave-one-out predictions have a closed form, so a few labels serve both to fit it and to choose
its penalty and its mix of kernels. scikit-learn's `KernelRidge` has no such form, and
`RidgeClassifierCV` neither mixes kernels nor leaves out whole groups.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from pointel.models.kernel_head import KernelHead

Loss = Callable[[Tensor], Tensor]  # predictions [n, C] -> the loss of each [n]

MOST_SUPPORT = 4096  # past this many examples, the solution is a Nystrom approximation
_PENALTIES = 0.01, 0.1, 1.0
_MIX_STEPS, _MIX_RATE = 4, 0.4
_SHRINKAGE, _NUISANCE = 0.03, 6.0
_MOST_KEPT = 2200  # examples whose kernels are kept for every group: 230 MB for twelve groups
_ROWS_AT_ONCE = 256


class Tuning(NamedTuple):
    """The weight of each group's kernel [groups], and the ridge penalty."""

    mix: Tensor
    penalty: float


def untuned(prior: Tensor) -> Tuning:
    """Kernels weighted in proportion to `prior`, and the least penalty."""
    return Tuning(prior / prior.sum(), _PENALTIES[0])


def fit_whitening(head: KernelHead, features: Tensor, nuisances: Tensor) -> None:
    """Sets the head's centre and whitening, so that two shapes lie about 1 apart in each group.

    Directions shrink that dominate the variance, and those in which a shape moves when it is
    scanned differently (within-class covariance normalisation). No labels are used.

    Args:
        features: [n, D], of labelled and unlabelled shapes.
        nuisances: [m, D], differences between shapes and degraded copies of them; m may be 0.
    """
    head.centre.copy_(features.mean(0))
    groups = head.by_group(features - head.centre), head.by_group(nuisances), head.whitening
    for x, moves, matrix in zip(*groups):
        spread = x.square().mean(0).sqrt()
        # Half way to standardising: features that hardly vary are mostly noise.
        scale = (spread + 0.1 * spread.mean() + 1e-6).rsqrt()
        x, moves = x * scale, moves * scale
        covariance = x.T @ x / len(x)
        total = covariance + _NUISANCE * moves.T @ moves / max(1, len(moves))
        floor = _SHRINKAGE * covariance.trace() + 1e-4 * total.trace() + 1e-8
        identity = torch.eye(len(total))
        root = torch.linalg.cholesky(total + floor * identity)
        inverse = torch.linalg.solve_triangular(root, identity, upper=False).T
        size = (2 * (inverse * (covariance @ inverse)).sum()).clamp(min=1e-4).sqrt()
        matrix.copy_(scale[:, None] * inverse / size)


class Kernels:
    """Similarities between examples, by their indices.

    Args:
        head: with its whitening fitted.
        features: [n, D].
    """

    def __init__(self, head: KernelHead, features: Tensor) -> None:
        self.head, self.whitened, self._kept = head, head.whiten(features), None
        if len(features) <= _MOST_KEPT:
            self._kept = self.by_group(torch.arange(len(features)))
        self._mixed: tuple[Tensor, Tensor] | None = None

    def by_group(self, rows: Tensor) -> Tensor:
        """[groups, rows, rows]."""
        if self._kept is not None:
            return self._kept[:, rows[:, None], rows]
        points = self.whitened[rows]
        stack = points.new_empty(len(self.head.groups), len(rows), len(rows))
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            some = slice(start, start + _ROWS_AT_ONCE)
            for out, kernel in zip(stack, self.head.kernels(points[some], points)):
                out[some] = kernel
        return stack

    def mixed(self, rows: Tensor, columns: Tensor, mix: Tensor) -> Tensor:
        """[rows, columns]."""
        if self._kept is None:
            others, parts = self.whitened[columns], rows.split(_ROWS_AT_ONCE)
            return torch.cat([self.head.similarity(self.whitened[p], others, mix) for p in parts])
        if self._mixed is None or self._mixed[0] is not mix:
            self._mixed = mix, torch.tensordot(mix, self._kept, 1)
        return self._mixed[1].index_select(0, rows).index_select(1, columns)

    def solve(
        self, rows: Tensor, targets: Tensor, penalties: Tensor, mix: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The support's indices and its coefficients, from targets [n, C] and penalties [n].

        A higher penalty makes an example count for less. If there are too many examples, the
        first ones are the support.
        """
        support = rows[:MOST_SUPPORT]
        gram = self.mixed(support, support, mix)
        if len(support) == len(rows):
            gram.diagonal().add_(penalties)
            return support, torch.cholesky_solve(targets, torch.linalg.cholesky(gram))
        gram.diagonal().add_(penalties.min())
        root = torch.linalg.cholesky(gram)
        normal = torch.eye(len(support)).double()
        wanted = normal.new_zeros(len(support), targets.shape[1])
        for some, values, each in zip(*(a.split(2048) for a in (rows, targets, penalties))):
            across = self.mixed(some, support, mix).T / each.sqrt()
            features = torch.linalg.solve_triangular(root, across, upper=False).double()
            normal += features @ features.T
            wanted += features @ (values / each.sqrt()[:, None]).double()
        weights = torch.cholesky_solve(wanted, torch.linalg.cholesky(normal)).float()
        return support, torch.linalg.solve_triangular(root.T, weights, upper=True)


class LeaveOneOut:
    """Predictions for labelled examples, each from a fit without its whole group.

    Args:
        kernels: [groups of features, n, n].
        targets: [n, C], centred.
        groups: [n], equal for examples that must be left out together.
        loss: what the tuning minimises.
    """

    def __init__(self, kernels: Tensor, targets: Tensor, groups: Tensor, loss: Loss) -> None:
        self.kernels, self.targets, self._loss = kernels, targets, loss
        self._together = groups[:, None] == groups if len(groups.unique()) < len(groups) else None

    def predictions(self, tuning: Tuning) -> Tensor:
        """[n, C]."""
        gram = torch.tensordot(tuning.mix, self.kernels, 1)
        inverse = torch.linalg.inv(gram + tuning.penalty * torch.eye(len(gram)))
        coefficients = inverse @ self.targets
        if self._together is None:
            return self.targets - coefficients / inverse.diagonal()[:, None]
        return self.targets - torch.linalg.solve(inverse * self._together, coefficients)

    def losses(self, mix: Tensor, penalty: float = _PENALTIES[0]) -> Tensor:
        """[n], with the kernels weighted in proportion to `mix`."""
        return self._loss(self.predictions(Tuning(mix / mix.sum(), penalty)))

    def tune(self, prior: Tensor) -> Tuning:
        """The best penalty, and the mix after a few steps of exponentiated gradient from `prior`.

        Stopping early keeps the mix near the prior, as a few labels cannot settle it.
        """
        mix = prior / prior.sum()
        penalty = min(_PENALTIES, key=lambda each: float(self.losses(mix, each).mean()))
        for _ in range(_MIX_STEPS if (prior > 0).sum() > 1 else 0):
            with torch.enable_grad():
                loss = self.losses(mix := mix.detach().requires_grad_(), penalty).mean()
                [slope] = torch.autograd.grad(loss, mix)
            mix = mix.detach() * (-_MIX_RATE * slope).clamp(-1, 1).exp()
            mix = mix / mix.sum()
        return Tuning(mix, penalty)
