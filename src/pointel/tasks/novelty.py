"""Fit a classifier's `Novelty`, with a threshold that held-out shapes set."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor
from torch.nn import functional as F

from pointel.models.novelty import Novelty, familiarity
from pointel.tasks.frozen import Examples
from pointel.tasks.ridge import LeaveOneOut, Tuning

MOST_SUPPORT = 1000  # labelled shapes that a model keeps
_MARKED, _TAKEN_FOR_FORMLESS = 0.045, 0.005  # of known shapes
_LEAST_FORMLESS = 0.5
_PENALTY, _COPY_PENALTY = 0.01, 0.1
_OFFSET = 0.5  # the share of a class's own familiarity that is allowed for, as few shapes give it
_LEAST_TO_CALIBRATE, _LEAST_REACH = 3, 0.1


class HeldOut(NamedTuple):
    """What a fit without them says of labelled shapes.

    Attributes:
        scores: [n, classes], near 1 for a shape's class and near 0 for the others.
        novelty: [n].
        is_telling: [n], False where the fit has no other shape of the class.
    """

    scores: Tensor
    novelty: Tensor
    is_telling: Tensor


def fit_novelty(
    novelty: Novelty,
    examples: Examples,
    classes: Tensor,
    formless: Tensor,
    unseen: Tensor | None = None,
) -> HeldOut:
    """Fits all but the kernel's whitening and mix. Unlabelled shapes play no part, as they may be
    of any class or none.

    Args:
        classes: [n], of the labelled shapes, whose first few must cover the classes.
        formless: [f, D], the features of formless clouds (outlier exposure).
        unseen: [v, D], of known shapes to set the threshold by, if the encoder was trained on the
            labelled ones. By default each of those is left out in turn.
    """
    kernel, count = novelty.kernel, len(novelty.offsets)
    kept = min(len(classes), max(MOST_SUPPORT, 2 * count))
    is_copied = examples.originals < kept
    sources = torch.cat([torch.arange(kept), examples.originals[is_copied]])
    real = len(sources)
    support = kernel.whiten(
        torch.cat([examples.features[:kept], examples.copies[is_copied], formless])
    )
    gram = kernel.similarity(support, support, kernel.mix)
    gram.diagonal()[kept:real] += _COPY_PENALTY
    targets = F.one_hot(F.pad(classes[sources], (0, len(formless)), value=count), count + 1).float()
    root = torch.linalg.cholesky(gram + _PENALTY * torch.eye(len(gram)))
    means = (1 - targets[:, -1:]) / real
    kernel.set_support(support, torch.cat([torch.cholesky_solve(targets, root), means], 1))

    groups = torch.cat([examples.groups[sources], -1 - torch.arange(len(formless))])
    trial = LeaveOneOut(gram[None], targets, groups, torch.Tensor)
    scores = trial.predictions(Tuning(torch.ones(1), _PENALTY))[:kept]
    is_apart = groups[:kept, None] != groups[:real]
    others = gram[:kept, :real] * is_apart
    familiar = familiarity(scores, others.amax(1), others.sum(1) / is_apart.sum(1).clamp(min=1))
    is_telling = (is_apart[:, :kept] & (classes[:kept, None] == classes[:kept])).any(1)
    familiar = familiar - _fit_offsets(novelty, scores, familiar, classes[:kept], is_telling)
    if unseen is None:
        _set_thresholds(novelty, scores[is_telling], familiar[is_telling])
    else:
        found, level = novelty.measure(unseen)
        _set_thresholds(novelty, found, level - novelty.offsets[found[:, :-1].argmax(1)])
    rest = [part for part in examples.features[kept:].split(256) if len(part)]
    return HeldOut(
        torch.cat([scores, *(novelty.measure(part)[0] for part in rest)])[:, :-1],
        torch.cat([novelty.of(scores, familiar), *map(novelty, rest)]),
        F.pad(is_telling, (0, len(classes) - kept), value=True),
    )


def _fit_offsets(
    novelty: Novelty, scores: Tensor, familiar: Tensor, classes: Tensor, is_telling: Tensor
) -> Tensor:
    """Allows for classes that vary more. Returns each shape's offset, as if it were new."""
    if not is_telling.any():
        return torch.zeros_like(familiar)
    members = F.one_hot(classes, len(novelty.offsets)) * is_telling[:, None]
    shares = members * (familiar - familiar[is_telling].mean())[:, None]
    novelty.offsets.copy_(_OFFSET * shares.sum(0) / members.sum(0).clamp(min=1))
    without = _OFFSET * (shares.sum(0) - shares) / (members.sum(0) - members).clamp(min=1)
    return without.gather(1, scores[:, :-1].argmax(1, keepdim=True))[:, 0]


def _set_thresholds(novelty: Novelty, scores: Tensor, familiar: Tensor) -> None:
    """From held-out known shapes. With too few, only formless clouds are unknown."""
    novelty.scales.copy_(torch.tensor([0, 1 / _LEAST_FORMLESS]))
    if len(familiar) >= _LEAST_TO_CALIBRATE:
        novelty.usual.copy_(familiar.quantile(0.95))
        reach = float(novelty.usual) - _lower_bound(familiar.numpy(), _MARKED)
        formless = float(scores[:, -1].quantile(1 - _TAKEN_FOR_FORMLESS))
        limits = max(reach, _LEAST_REACH), max(formless, _LEAST_FORMLESS)
        novelty.scales.copy_(1 / torch.tensor(limits))


def _lower_bound(values: np.ndarray, share: float) -> float:
    """What a new value falls under in this share of cases.

    Few values have no such order statistic, or a noisy one, so Student's bound joins in.
    """
    count = len(values)
    spread = values.std(ddof=1) * (1 + 1 / count) ** 0.5
    student = values.mean() + stdtrit(count - 1, share) * spread
    trust = min(1, share * count / 4)
    return float(trust * np.quantile(values, share, method="weibull") + (1 - trust) * student)
