"""Fit a classifier's `KernelHead` to fixed features, and cross-validate that whole procedure."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pointel.models.kernel_head import KernelHead
from pointel.tasks.calibration import fit_inverse_temperature
from pointel.tasks.frozen import Examples
from pointel.tasks.ridge import Kernels, LeaveOneOut, fit_whitening, untuned

_MOST_TO_TUNE = 400  # labelled shapes that choose the mix and the penalty
_USUAL_SHARPNESS, _SHARPNESS_LIMITS, _UNTESTED_SHARPNESS = 10, (1, 60), 5.0
_PSEUDO_LABELLED = 0.2, 0.4, 0.6, 0.8  # the surest fraction of each class, in each round
_PSEUDO_PENALTY = _COPY_PENALTY = 0.1
_BALANCE = 0.5  # the power of its weight that a class's targets are scaled by
_SIZE_WEIGHT = 0.25
_CLEARLY = 3  # standard errors


class ClassHeadSolver:
    """Fits `head`. The examples are numbered: the labelled shapes, their copies, the unlabelled.

    Args:
        classes: [n], of the labelled shapes.
        class_weights: [classes], larger for a rare class that is to be favoured.
    """

    def __init__(
        self, head: KernelHead, examples: Examples, classes: Tensor, class_weights: Tensor
    ) -> None:
        self.head, self.examples, self.classes = head, examples, classes
        self.class_weights = class_weights
        features, copies, unlabelled = parts = (
            examples.features,
            examples.copies,
            examples.unlabelled,
        )
        fit_whitening(
            head, torch.cat([features, unlabelled]), copies - features[examples.originals]
        )
        self.kernels = Kernels(head, torch.cat(parts))
        sizes = [len(part) for part in parts]
        self.labelled, self.copies, self.unlabelled = torch.arange(sum(sizes)).split(sizes)
        self.prior = torch.tensor([float(group.weight) for group in head.groups])
        self.needs_up = torch.tensor([group.needs_up for group in head.groups])

    def cross_validate(self, folds: np.ndarray, queries: Tensor | None = None) -> Tensor:
        """Scores [n, classes], each from a head that was tuned and fitted without the shape's fold.

        Args:
            folds: [n], each labelled shape's fold, or -1 if it is not to be scored.
            queries: [n, D], features to score in place of the shapes' own.
        """
        scores, pool = torch.zeros(len(folds), len(self.class_weights)), self.unlabelled
        for fold in range(folds.max(initial=-1) + 1):
            is_held = torch.from_numpy(folds == fold)
            held, whitened = self.labelled[is_held], self.kernels.whitened
            # Unlabelled shapes are self-trained on and then predicted, so treat these alike.
            joins = len(pool) >= len(held) and queries is None
            seen = torch.cat([pool, held]) if joins else pool
            support, coefficients, mix = self._solve(self.labelled[~is_held], seen)
            if queries is None:
                scores[held] = self.kernels.mixed(held, support, mix) @ coefficients
            else:
                asked = self.head.whiten(queries[held])
                scores[held] = self.head.similarity(asked, whitened[support], mix) @ coefficients
        return scores

    def fit(self, folds: np.ndarray) -> Tensor:
        """Fits the head on all the examples, with its logits calibrated on the folds.

        Returns:
            The cross-validated logits [n, classes] of the labelled shapes.
        """
        scores, sharpness = self.cross_validate(folds), _UNTESTED_SHARPNESS
        if (is_scored := torch.from_numpy(folds >= 0)).any():
            scored = scores[is_scored], self.classes[is_scored]
            sharpness = fit_inverse_temperature(*scored, _SHARPNESS_LIMITS)[0]
        support, coefficients, mix = self._solve(self.labelled, self.unlabelled)
        self.head.mix.copy_(mix)
        self.head.set_support(self.kernels.whitened[support], coefficients * sharpness)
        return scores * sharpness

    def has_common_up(self, labelled: Tensor) -> bool:
        """False where the features that need an up are clearly the worse half, and do harm."""
        trial = self._trial(labelled[:_MOST_TO_TUNE])
        if trial is None or self.needs_up.all() or not self.needs_up.any():
            return True
        without = trial.losses(self.prior * ~self.needs_up)
        is_worse = _is_clearly_positive(trial.losses(self.prior * self.needs_up) - without)
        return not (is_worse and without.mean() < trial.losses(self.prior).mean())

    def gain_from_size(self, log_sizes: Tensor) -> float:
        """The leave-one-out accuracy that the fitted head would gain from size, if clear."""
        labelled = self.labelled[:_MOST_TO_TUNE]
        by_size = (log_sizes[labelled, None] - log_sizes[labelled]).abs().mul(-0.5).exp()
        if (trial := self._trial(labelled, by_size)) is None:
            return 0
        mixes = [F.pad(self.head.mix, (0, 1), value=weight) for weight in (0, _SIZE_WEIGHT)]
        if not _is_clearly_positive(trial.losses(mixes[0]) - trial.losses(mixes[1])):
            return 0
        before, after = (trial.predictions(untuned(mix)).argmax(1) for mix in mixes)
        classes = self.classes[labelled]
        return float((after == classes).sum() - (before == classes).sum()) / len(classes)

    def _solve(self, labelled: Tensor, pool: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The support, its coefficients and the mix, from these labels alone.

        The `pool` of unlabelled shapes serves self-training: in each round, the surest of them
        join the examples under their predicted class.
        """
        prior = self.prior if self.has_common_up(labelled) else self.prior * ~self.needs_up
        trial = self._trial(labelled[:_MOST_TO_TUNE])
        mix, penalty = trial.tune(prior) if trial else untuned(prior)
        has_label = torch.isin(self.examples.originals, labelled)
        rows = torch.cat([labelled, self.copies[has_label]])
        classes = self.classes[torch.cat([labelled, self.examples.originals[has_label]])]
        penalties = torch.full((len(rows),), penalty + _COPY_PENALTY)
        penalties[: len(labelled)] = penalty
        support, coefficients = self.kernels.solve(rows, self._encoded(classes), penalties, mix)
        for fraction in _PSEUDO_LABELLED if len(pool) else ():
            scores = self.kernels.mixed(pool, support, mix) @ coefficients
            chosen, guesses = _surest(scores, fraction)
            support, coefficients = self.kernels.solve(
                torch.cat([rows, pool[chosen]]),
                self._encoded(torch.cat([classes, guesses])),
                F.pad(penalties, (0, len(chosen)), value=penalty + _PSEUDO_PENALTY),
                mix,
            )
        return support, coefficients, mix

    def _trial(self, labelled: Tensor, *more_kernels: Tensor) -> LeaveOneOut | None:
        """None if these labels are too few to choose anything by."""
        classes, groups = self.classes[labelled], self.examples.groups[labelled]
        # A shape says nothing about the choices if its whole class is left out with it.
        tells = ((classes[:, None] == classes) & (groups[:, None] != groups)).any(1)

        def loss(scores: Tensor) -> Tensor:
            logits = _USUAL_SHARPNESS * scores[tells]
            return F.cross_entropy(logits, classes[tells], reduction="none")

        stack = torch.stack([*self.kernels.by_group(labelled), *more_kernels])
        return LeaveOneOut(stack, self._encoded(classes), groups, loss) if tells.any() else None

    def _encoded(self, classes: Tensor) -> Tensor:
        """Centred one-hot targets [n, classes]."""
        targets = F.one_hot(classes, len(self.class_weights)) * self.class_weights**_BALANCE
        return targets - targets.mean(1, keepdim=True)


def _is_clearly_positive(differences: Tensor) -> bool:
    return bool(differences.mean() > _CLEARLY * differences.std() / len(differences) ** 0.5)


def _surest(scores: Tensor, fraction: float) -> tuple[Tensor, Tensor]:
    """The rows with the widest margins, `fraction` of each predicted class, and their classes."""
    top, ranked = scores.topk(2)
    order = (top[:, 0] - top[:, 1]).argsort(descending=True, stable=True)
    classes = ranked[order, 0]
    members = F.one_hot(classes, scores.shape[1])
    rank = members.cumsum(0).gather(1, classes[:, None])[:, 0]
    kept = rank <= (fraction * members.sum(0)).ceil()[classes]
    return order[kept], classes[kept]
