"""Fit the head of `builtin`'s segmenter on fixed features, and cross-validate it."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import call
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pointel.config import TrainSettings
from pointel.data.dataset import Dataset
from pointel.data.folds import assign_folds
from pointel.data.splits import Splits, row_groups
from pointel.models.builtin.parts.segmenter import MEMBERS, DescriptorSegmenter, PointHead
from pointel.tasks.balance import round_robin
from pointel.tasks.base import Infer
from pointel.tasks.calibration import fit_inverse_temperature
from pointel.tasks.few_labels import FOLDS
from pointel.tasks.frozen import Embed, say_whether_up_matters
from pointel.tasks.learner import Solution, SupervisedLearner
from pointel.utils.arrays import in_blocks
from pointel.utils.logging import logger, progress_bar
from pointel.utils.part_ids import indices_of

_MOST_POINTS, _LEAST_IN_SHAPE = 200_000, 32  # that are learned from
_WITH_COPIES, _MOST_COPIES, _STRETCH = 40, 3, 0.15  # few shapes get stretched copies, up to 40
_ENOUGH_TO_CHOOSE, _ENOUGH_TO_ESTIMATE = 24, 100  # held-out shapes
_UP_MUST_GAIN = 0.01  # of mIoU. A model that ignores up is the safer one.
_SHARES, _SHARE_MUST_GAIN = (0.5, 0.25, 0.75, 1.0), 0.02  # of the descriptors, beside a network
_MOST_BESIDE_NETWORK, _BALANCE = 500, 0.5
_BATCH, _RATE, _DECAY, _DROPOUT, _LABEL_SMOOTHING = 256, 4e-3, 0.1, 0.15, 0.05
_STEPS_FOR_TEN, _STEP_LIMITS = 300, (60, 10_000)
_FULL_WIDTH = 64  # a wider group of features is scaled down, so that it does not drown the others
_SHAPE_SECONDS, _STEP_SECONDS, _FOR_FITTING = 0.1, 0.003, 0.3  # on one core; a share of the time


class Points(NamedTuple):
    """Labelled points: float16 features [n, D], parts [n], and the index of each one's shape."""

    features: Tensor
    parts: Tensor
    shapes: Tensor


def closing_seconds(settings: TrainSettings, splits: Splits, is_frozen: bool) -> float:
    """The time to keep for fitting and scoring, and beside a trained network for describing too."""
    labelled, fits = len(splits.train) + len(splits.val), 2 * (FOLDS if is_frozen else 1) + MEMBERS
    shapes = len(splits.test) or min(labelled, _ENOUGH_TO_ESTIMATE)
    if not is_frozen:
        labelled = min(labelled, _MOST_BESIDE_NETWORK)
        shapes = (
            len(splits.test) + max(labelled, _WITH_COPIES) + min(len(splits.val), _ENOUGH_TO_CHOOSE)
        )
    return _STEP_SECONDS * fits * _steps(labelled, settings.minutes, fits) + _SHAPE_SECONDS * shapes


def solve_parts(
    learner: SupervisedLearner,
    categories: np.ndarray,
    infer: Infer,
    within_time: Callable[[Embed, np.ndarray], np.ndarray],
) -> Solution:
    """Gives the learner's network a head that all its labelled shapes have trained."""
    dataset, settings, network = learner.dataset, learner.settings, learner.network
    labelled = np.concatenate([learner.splits.train, learner.splits.val])
    ordered = round_robin(labelled[dataset.cache.digests[labelled].argsort()], dataset.labels)
    rows, points = _gather(learner, network, ordered, categories, infer, within_time)
    if len(rows) < len(labelled):
        logger.info(f"There was time for only {len(rows):,} of {len(labelled):,} training shapes")
    folds = assign_folds(dataset.labels[rows], row_groups(dataset)[rows], settings.folds or FOLDS)
    count, is_estimated = folds.max() + 1, bool(settings.folds) or not len(learner.splits.test)
    enough = _ENOUGH_TO_ESTIMATE if is_estimated else _ENOUGH_TO_CHOOSE
    needed = np.bincount(folds[folds >= 0]).cumsum().searchsorted(enough) + 1
    held = [
        np.flatnonzero(folds == f) for f in range(count if settings.folds else min(count, needed))
    ]
    choices = [False, True] if any(group.needs_up for group in network.groups) else [False]
    steps = _steps(len(rows), settings.minutes, len(held) * len(choices) + MEMBERS)
    allowed = network.allowed.cpu()[categories[rows]]
    fit = partial(_fit, network, points, allowed, steps, settings)

    trials = []
    with progress_bar("Training") as show:
        for done, shapes in enumerate(held):
            trials.append([_trial(fit, points, allowed, shapes, uses_up) for uses_up in choices])
            show((done + 1) / (len(held) + 1))
        final = fit(np.arange(0), choices[_choose(trials)], MEMBERS)
    findings = {"uses_up": choices[_choose(trials)]}
    if len(choices) > 1:
        say_whether_up_matters(findings["uses_up"])
    device, observed = network.allowed.device, dict[int, object]()
    for fold, shapes in enumerate(held if is_estimated else ()):
        # The other folds choose for this one, so that the estimate covers that choice.
        network.head = trials[fold][_choose(trials[:fold] + trials[fold + 1 :])].head.to(device)
        seen = learner.task.observe(network, dataset, rows[shapes], infer)
        observed |= dict(zip(rows[shapes].tolist(), seen))
    network.head = final.to(device)
    if not trials:
        logger.info("There is no estimate of the scores, as there is no shape to spare")
        return Solution({}, findings, None)
    kept = [each[_choose(trials)] for each in trials]
    logits, parts = torch.cat([t.logits for t in kept]), torch.cat([t.parts for t in kept])
    network.scale_logits(fit_inverse_temperature(logits, parts)[0])
    scores = {"val_instance_miou": float(np.mean([miou for t in kept for miou in t.mious]))}
    if not observed:
        return Solution(scores, findings, None)
    positions = np.flatnonzero(np.isin(labelled, list(observed)))
    scored = labelled[positions].tolist()
    result = learner.task.summarise(
        [observed[row] for row in scored], [dataset.entries[row].label for row in scored]
    )
    return Solution(scores, findings, learner.task.as_estimate(result, positions, int(count)))


def add_descriptors(learner: SupervisedLearner, categories: np.ndarray, infer: Infer) -> None:
    """Fits the descriptors of a trained `BlendedSegmenter`, and their share, by validation."""
    dataset, settings, network = learner.dataset, learner.settings, learner.network
    val = round_robin(learner.splits.val, dataset.labels)[:_ENOUGH_TO_CHOOSE]
    rows = np.concatenate([val, round_robin(learner.splits.train, dataset.labels)])
    own, device = network.descriptors, network.allowed.device
    rows, points = _gather(learner, own, rows[:_MOST_BESIDE_NETWORK], categories, infer, call)
    allowed, choices = (
        own.allowed.cpu()[categories[rows]],
        [False, True][: 1 + (settings.rotate != "any")],
    )
    steps = _steps(len(rows), settings.minutes, len(choices) + MEMBERS)
    balanced = settings.model_copy(update={"balance": max(settings.balance, _BALANCE)})
    fit, chosen, share = partial(_fit, own, points, allowed, steps, balanced), -1, _SHARES[0]
    if len(val):
        trials = [_trial(fit, points, allowed, np.arange(len(val)), uses_up) for uses_up in choices]
        trial = trials[chosen := _choose([trials])]
        own.head = trial.head.to(device)
        own.scale_logits(fit_inverse_temperature(trial.logits, trial.parts)[0])
        outputs = (infer(each, dataset.cache, val, categories) for each in (network, own))
        first, second = (torch.from_numpy(each).softmax(2) for each in outputs)
        truth = torch.from_numpy(indices_of(dataset.cache.take_labelled(val)[1], _ids(learner)))
        mious = [np.mean([*map(_miou, truth, first.lerp(second, each))]) for each in _SHARES]
        share = _SHARES[np.argmax(mious) if max(mious) > mious[0] + _SHARE_MUST_GAIN else 0]
    own.head = fit(np.arange(0), choices[chosen], MEMBERS).requires_grad_(False).to(device)
    network.share.fill_(share)


def _ids(learner: SupervisedLearner) -> np.ndarray:
    assert learner.config.parts
    return np.array(learner.config.parts.ids)


class _Features(nn.Module):
    def __init__(self, network: DescriptorSegmenter) -> None:
        super().__init__()
        self.network = network

    def forward(self, points: Tensor, category: Tensor) -> Tensor:
        return torch.stack([self.network.described(*pair)[1] for pair in zip(points, category)])


def _gather(
    learner: SupervisedLearner,
    network: DescriptorSegmenter,
    rows: np.ndarray,
    categories: np.ndarray,
    infer: Infer,
    within_time: Callable[[Embed, np.ndarray], np.ndarray],
) -> tuple[np.ndarray, Points]:
    """The rows that there was time for, and labelled points of them and of stretched copies."""
    dataset, ids = learner.dataset, _ids(learner)
    most, found = max(_LEAST_IN_SHAPE, _MOST_POINTS // len(rows)), list[Points]()
    index_of = {row: index for index, row in enumerate(rows.tolist())}

    def describe(shapes: Dataset, some: np.ndarray) -> np.ndarray:
        for block in in_blocks(some, 16):
            features = infer(_Features(network), shapes.cache, block, categories)
            parts = indices_of(shapes.cache.take_labelled(block)[1], ids)
            for row, values, own in zip(block.tolist(), features, parts):
                kept = np.flatnonzero(own >= 0)[:most]  # prepared points come in a random order
                columns = (
                    values[kept].astype(np.float16),
                    own[kept],
                    np.full(len(kept), index_of[row]),
                )
                found.append(Points(*map(torch.from_numpy, columns)))
        return some

    rows = within_time(partial(describe, dataset), rows)
    for nth in range(min(_MOST_COPIES, _WITH_COPIES // len(rows) - 1)):
        within_time(partial(describe, _stretched(dataset, [learner.settings.seed, nth])), rows)
    return rows, Points(*map(torch.cat, zip(*found)))


def _stretched(dataset: Dataset, seed: list[int]) -> Dataset:
    def change(row: int, stored: np.ndarray) -> np.ndarray:
        random = np.random.default_rng([*seed, int(dataset.cache.digests[row])])
        stored[:, :3] *= np.exp(random.uniform(-_STRETCH, _STRETCH, 3))
        return random.permutation(stored)

    cache = copy.copy(dataset.cache)
    cache.change = change
    return replace(dataset, cache=cache)


def _steps(shapes: int, minutes: float | None, fits: int) -> int:
    steps = _STEPS_FOR_TEN * max(1, shapes / 10) ** 0.65
    affordable = _FOR_FITTING * 60 * (minutes or np.inf) / _STEP_SECONDS / fits
    return int(np.clip(min(steps, affordable), *_STEP_LIMITS))


def _fit(
    network: DescriptorSegmenter,
    points: Points,
    allowed: Tensor,
    steps: int,
    settings: TrainSettings,
    without: np.ndarray,
    uses_up: bool,
    members: int = 1,
) -> PointHead:
    """A head that has not seen the shapes `without`. `allowed` [shapes, parts] is by category."""
    usable = torch.isin(points.shapes, torch.from_numpy(without), invert=True).nonzero()[:, 0]
    parts, groups = points.parts[usable], network.groups
    group_of = torch.repeat_interleave(torch.tensor([group.width for group in groups]))
    emphasis = [min(1, _FULL_WIDTH / g.width) ** 0.5 * (uses_up or not g.needs_up) for g in groups]
    with torch.random.fork_rng([]), torch.enable_grad():
        torch.default_generator.manual_seed(settings.seed)
        head = PointHead(len(group_of), allowed.shape[1], members)
        some = points.features[usable[:: len(usable) // 10_000 + 1]].float()
        head.mean, head.scale = some.mean(0), 1 / (some.std(0, correction=0) + 1e-3)
        head.emphasis = torch.tensor(emphasis)[group_of]
        chances = parts.bincount()[parts].float() ** -settings.balance
        for member in head.members:
            # Dropout of single features and of whole groups. Drawing masks anew would be slow.
            masks = (torch.rand(4 * _BATCH, len(groups)) > _DROPOUT)[:, group_of]
            masks = masks * (torch.rand(masks.shape) > _DROPOUT) / (1 - _DROPOUT) ** 2
            optimiser = torch.optim.AdamW(member.parameters(), weight_decay=_DECAY, fused=True)
            batches = usable[torch.multinomial(chances, steps * _BATCH, True)].split(_BATCH)
            for step, batch in enumerate(batches):
                optimiser.param_groups[0]["lr"] = _RATE * min((step + 1) / 10, 1 - step / steps)
                mask = masks[37 * step % (3 * _BATCH) :][:_BATCH]
                logits = member(head.inputs(points.features.index_select(0, batch).float()) * mask)
                loss = F.cross_entropy(
                    logits, points.parts[batch], label_smoothing=_LABEL_SMOOTHING
                )
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
    head.zero_grad()
    return head.eval()


class _Trial(NamedTuple):
    """A head, and what it says of the points of the shapes that it has not seen."""

    head: PointHead
    logits: Tensor
    parts: Tensor
    mious: list[float]


def _trial(
    fit: Callable[..., PointHead], points: Points, allowed: Tensor, held: np.ndarray, uses_up: bool
) -> _Trial:
    head, is_held = fit(held, uses_up), torch.isin(points.shapes, torch.from_numpy(held))
    features, parts, shapes = (column[is_held] for column in points)
    with torch.no_grad():
        logits = head(features.float()).masked_fill(~allowed[shapes], DescriptorSegmenter.RULED_OUT)
    mious = [_miou(parts[shapes == shape], logits[shapes == shape]) for shape in held.tolist()]
    return _Trial(head, logits, parts, mious)


def _miou(truth: Tensor, scores: Tensor) -> float:
    """Of one shape's labelled points, from scores [N, parts]."""
    truth, guess, count = truth[truth >= 0], scores[truth >= 0].argmax(1), scores.shape[1]
    hits, *sizes = (x.bincount(minlength=count) for x in (truth[truth == guess], truth, guess))
    return float((hits / (sum(sizes) - hits)).nanmean())


def _choose(trials: list[list[_Trial]]) -> int:
    """The index of the choice: 0 ignores up, and -1 uses it, as is done without any evidence."""
    gains = [b - a for each in trials for a, b in zip(each[0].mious, each[-1].mious)]
    return 0 if gains and np.mean(gains) < _UP_MUST_GAIN else -1
