"""A classifier on a frozen encoder: its examples, its folds, and what to tell the user."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from pointel.data.dataset import Dataset
from pointel.data.folds import assign_folds
from pointel.data.splits import row_groups
from pointel.models.base import Encoder
from pointel.models.kernel_head import KernelHead
from pointel.tasks.balance import class_weights, round_robin
from pointel.tasks.base import Infer
from pointel.tasks.class_head import ClassHeadSolver
from pointel.tasks.frozen import Embed, Examples, gather_examples, say_whether_up_matters
from pointel.tasks.learner import Solution, SupervisedLearner
from pointel.utils.logging import abridged, logger

FOLDS = 5
# Unless folds are asked for, no more are scored than hold this many shapes.
_ENOUGH_TO_ESTIMATE, _ENOUGH_TO_CALIBRATE = 1500, 300
_NOTABLE_GAIN = 0.03


def class_solver(
    encoder: Encoder,
    dataset: Dataset,
    labelled: np.ndarray,
    unlabelled: np.ndarray,
    infer: Infer,
    *,
    balance: float = 1,
    seed: int = 0,
    within_time: Callable[[Embed, np.ndarray], np.ndarray] | None = None,
) -> ClassHeadSolver:
    """A solver with a new head, for these rows of a data set. See `gather_examples`."""
    # By their digests, so that the head does not depend on the order of a table's rows.
    ordered = round_robin(labelled[dataset.cache.digests[labelled].argsort()], dataset.labels)
    examples = gather_examples(encoder, dataset, ordered, unlabelled, infer, seed, within_time)
    classes, count = dataset.labels[examples.rows], len(dataset.classes)
    head, weights = (
        KernelHead(encoder.feature_groups, count),
        class_weights(classes, count, balance),
    )
    return ClassHeadSolver(head, examples, torch.from_numpy(classes), torch.from_numpy(weights))


def folds_of(solver: ClassHeadSolver, asked: int | None, has_test: bool = False) -> np.ndarray:
    """[n], the fold of each of the solver's labelled shapes, or -1 if it is not to be scored."""
    folds = assign_folds(solver.classes.numpy(), solver.examples.groups.numpy(), asked or FOLDS)
    if asked:
        return folds
    scored = np.bincount(folds[folds >= 0]).cumsum()
    last = scored.searchsorted(_ENOUGH_TO_CALIBRATE if has_test else _ENOUGH_TO_ESTIMATE)
    return np.where(folds <= last, folds, -1)


def solve_classes(
    learner: SupervisedLearner, infer: Infer, within_time: Callable[[Embed, np.ndarray], np.ndarray]
) -> tuple[Solution, Examples]:
    """Gives the learner's network a head that all its labels have trained."""
    dataset, settings, (train, val, test) = learner.dataset, learner.settings, learner.splits
    labelled, groups = np.concatenate([train, val]), row_groups(dataset)
    is_test = np.array([entry.split == "test" for entry in dataset.entries])
    is_test[test] = True
    unlabelled = np.flatnonzero((dataset.labels < 0) & ~np.isin(groups, groups[is_test]))
    solver = class_solver(
        learner.network.encoder,
        dataset,
        labelled,
        unlabelled,
        infer,
        balance=settings.balance,
        seed=settings.seed,
        within_time=within_time,
    )
    rows = solver.examples.rows
    if len(rows) < len(labelled):
        logger.info(
            f"{settings.minutes:g} minutes left time for only {len(rows):,} of {len(labelled):,} "
            "training shapes"
        )
    folds = folds_of(solver, settings.folds, has_test=len(test) > 0)
    logits = solver.fit(folds)
    learner.network.head = solver.head
    findings = _findings(solver, dataset) | {"balance": settings.balance, "seed": settings.seed}
    if not (is_scored := folds >= 0).any():
        logger.info("There is no estimate of the accuracy, as no class has a shape to spare")
        return Solution({}, findings, None), solver.examples
    if single := set(dataset.labels[rows].tolist()) - set(dataset.labels[rows[is_scored]].tolist()):
        names = abridged([dataset.classes[label] for label in sorted(single)])
        logger.info(f"Not cross-validated, as they have no shape or group to spare: {names}")
    position = {row: at for at, row in enumerate(labelled.tolist())}
    scored = sorted(np.flatnonzero(is_scored), key=lambda at: position[rows[at]])
    observations = list(torch.cat([logits, solver.examples.features], 1).numpy()[scored])
    result = learner.task.summarise(observations, [dataset.entries[r].label for r in rows[scored]])
    scores = {"val_accuracy": result.scores["accuracy"]}
    if len(test) and not settings.folds:  # the folds served only to calibrate
        return Solution(scores, findings, None), solver.examples
    positions = np.array([position[row] for row in rows[scored].tolist()])
    # Few labels may not fill every fold, and many need not be scored in every one.
    count = FOLDS if len(scored) >= _ENOUGH_TO_ESTIMATE and not settings.folds else folds.max() + 1
    estimate = learner.task.as_estimate(result, positions, int(count))
    return Solution(scores, findings, estimate), solver.examples


def _findings(solver: ClassHeadSolver, dataset: Dataset) -> dict[str, Any]:
    """What `metrics["head"]` holds. The user is told the same."""
    head, examples = solver.head, solver.examples
    findings: dict[str, Any] = {"mix": head.mix_by_name(), "unlabelled": len(examples.unlabelled)}
    if len(examples.unlabelled):
        logger.info(f"Also learned from {len(examples.unlabelled):,} shapes that have no label")
    if solver.needs_up.any():
        findings["uses_up"] = bool(head.mix[solver.needs_up].any())
        say_whether_up_matters(findings["uses_up"])
    if examples.copies.numel() and "size" not in dataset.preparation.inputs:
        log_sizes = torch.from_numpy(np.log(dataset.cache.radii[examples.rows])).float()
        if (gain := solver.gain_from_size(log_sizes)) >= _NOTABLE_GAIN:
            findings["gain_from_size"] = round(gain, 4)
            logger.info(
                f"The classes differ in size. If all files share one unit, --inputs size would add "
                f"about {100 * gain:.0f} points of accuracy"
            )
    return findings
