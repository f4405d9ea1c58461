"""The ways to score a model: its own head, a linear SVM, few-shot SVMs, and retrieval."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional as F

from pointel.config import EvalSettings
from pointel.data.dataset import Dataset
from pointel.data.manifest import among, learned_from
from pointel.errors import PointelError
from pointel.evaluation.held_out import is_estimated_on, probe_splits, rows_to_score
from pointel.inference.model import Model
from pointel.runtime.batching import infer_rows
from pointel.runtime.distributed import World
from pointel.tasks.base import refuse_part_settings
from pointel.tasks.metrics import class_scores, linear_svm

_QUERIES = 20


class Episode(NamedTuple):
    support: np.ndarray
    queries: np.ndarray


def evaluate(model: Model, data: Path, settings: EvalSettings, world: World) -> dict[str, Any]:
    """Scores `model` on the held-out shapes of `data`, by the protocol that `settings` name."""
    if settings.protocol == "test":
        model.decoder("be scored by its own head")
        dataset = model.task.open_data(data, model.preparation, settings, settings.objects)
        if is_estimated_on(dataset, model):
            return _estimate(model, dataset, settings, world)
        rows = model.task.select(dataset, rows_to_score(dataset, model), settings)
        infer = partial(infer_rows, world=world)

        def score(shapes: Dataset) -> tuple[np.ndarray, dict[str, Any]]:
            copies = shapes is not dataset
            return rows, model.task.score(model.network, shapes, rows, infer, copies=copies).scores

        scores = score(dataset)[1]
        model.task.check_scores(scores, data)
    else:
        refuse_part_settings(settings)
        dataset = Dataset.open_checked(
            data, model.preparation, settings.skip_bad, objects=settings.objects
        )
        dataset.require_classes()
        probe = {"linear": _linear, "few-shot": _few_shot, "retrieval": _retrieval}

        def score(shapes: Dataset) -> tuple[np.ndarray, dict[str, Any]]:
            return probe[settings.protocol](model, shapes, settings, world)

        rows, scores = score(dataset)
    scores |= _of_copies(dataset, rows, settings, lambda copies: score(copies)[1])
    seen = int(among(dataset, learned_from(model.splits))[rows].sum())
    return {"protocol": settings.protocol, **scores, "seen_in_training": seen}


def _estimate(
    model: Model, dataset: Dataset, settings: EvalSettings, world: World
) -> dict[str, Any]:
    """The run's own cross-validation, as the model has seen every label of this data."""
    infer, rows = partial(infer_rows, world=world), np.flatnonzero(dataset.labels >= 0)

    def score(copies: Dataset) -> dict[str, Any]:
        scores = model.task.cross_validate_copies(
            model.network, dataset, copies, infer, model.metrics
        )
        if scores is None:
            raise PointelError(
                f"{dataset.path}: the model was trained on all of it, so changed copies would "
                "flatter it; give other data, or train with --test-fraction 0.2"
            )
        return dict(scores)

    perturbed = _of_copies(dataset, rows, settings, score)
    return {"protocol": "test", **model.metrics["test"], **perturbed, "seen_in_training": 0}


def _of_copies(
    dataset: Dataset,
    rows: np.ndarray,
    settings: EvalSettings,
    score: Callable[[Dataset], dict[str, Any]],
) -> dict[str, Any]:
    """The headline scores of each kind of copy of the test rows."""
    if not settings.perturb:
        return {}
    from pointel.evaluation.perturbed import with_copies

    found = {
        kind: score(with_copies(dataset, rows, kind, settings.seed)) for kind in settings.perturb
    }
    return {
        "perturbed": {
            kind: {name: value for name, value in scores.items() if isinstance(value, float)}
            for kind, scores in found.items()
        }
    }


def _embedded_splits(model: Model, dataset: Dataset, world: World) -> list[np.ndarray]:
    """The train and test rows, and then the embeddings of each."""
    train, _, test = probe_splits(dataset, model)
    if len(np.unique(dataset.labels[train])) < 2:
        raise PointelError(f"{dataset.path}: a probe needs training shapes of two classes or more")
    encoder, cache = model.network.encoder, dataset.cache
    return [train, test, *(infer_rows(encoder, cache, r, world=world) for r in (train, test))]


def _linear(
    model: Model, dataset: Dataset, settings: EvalSettings, world: World
) -> tuple[np.ndarray, dict[str, Any]]:
    train, test, known, unknown = _embedded_splits(model, dataset, world)
    predicted = linear_svm(known, dataset.labels[train], unknown)
    return test, class_scores(dataset.labels[test], predicted, dataset.classes)


def _retrieval(
    model: Model, dataset: Dataset, settings: EvalSettings, world: World
) -> tuple[np.ndarray, dict[str, Any]]:
    """Each test shape is a query against the train split, ranked as `search` ranks."""
    train, test, *embeddings = _embedded_splits(model, dataset, world)
    known, queries = (F.normalize(torch.from_numpy(each)) for each in embeddings)
    labels, firsts, precisions = torch.from_numpy(dataset.labels), [], []
    for block, truth in zip(queries.split(256), labels[test].split(256)):
        ranked = labels[train][(block @ known.T).argsort(dim=1, descending=True, stable=True)]
        hits = ranked == truth[:, None]
        precision = hits.cumsum(1) / torch.arange(1, len(train) + 1)
        firsts.append(ranked[:, 0])
        precisions.append((precision * hits).sum(1) / hits.sum(1).clamp(min=1))
    scores = class_scores(dataset.labels[test], torch.cat(firsts).numpy(), dataset.classes)
    return test, scores | {"mean_average_precision": torch.cat(precisions).mean().item()}


def _few_shot(
    model: Model, dataset: Dataset, settings: EvalSettings, world: World
) -> tuple[np.ndarray, dict[str, Any]]:
    from sklearn.preprocessing import StandardScaler

    train, _, test = probe_splits(dataset, model)
    episodes = draw_episodes(dataset, train, test, settings)
    used = np.unique(np.concatenate([rows for episode in episodes for rows in episode]))
    embeddings = infer_rows(model.network.encoder, dataset.cache, used, world=world)
    accuracies = []
    for support, queries in episodes:
        known, unknown = (embeddings[used.searchsorted(rows)] for rows in (support, queries))
        standardise = StandardScaler().fit(known).transform
        predicted = linear_svm(standardise(known), dataset.labels[support], standardise(unknown))
        accuracies.append(float((predicted == dataset.labels[queries]).mean()))
    queried = np.intersect1d(used, test)
    return queried, {
        "count": len(queried),
        "accuracy": float(np.mean(accuracies)),
        "std": float(np.std(accuracies)),
        **settings.model_dump(include={"ways", "shots", "runs", "seed"}),
        "accuracies": accuracies,
    }


def draw_episodes(
    dataset: Dataset, train: np.ndarray, test: np.ndarray, settings: EvalSettings
) -> list[Episode]:
    """For each run: `ways` classes, `shots` train shapes of each, and up to 20 test shapes."""
    pools = [
        Episode(train[dataset.labels[train] == label], test[dataset.labels[test] == label])
        for label in range(len(dataset.classes))
    ]
    pools = [pool for pool in pools if len(pool.support) >= settings.shots and len(pool.queries)]
    if len(pools) < settings.ways:
        raise PointelError(
            f"{dataset.path}: only {len(pools)} classes have {settings.shots} training shapes and "
            f"a test shape, and --ways is {settings.ways}; lower --ways or --shots"
        )
    random, episodes = np.random.default_rng(settings.seed), []
    for _ in range(settings.runs):
        chosen = [pools[i] for i in random.choice(len(pools), settings.ways, replace=False)]
        support = [random.permutation(pool.support)[: settings.shots] for pool in chosen]
        queries = [random.permutation(pool.queries)[:_QUERIES] for pool in chosen]
        episodes.append(Episode(np.concatenate(support), np.concatenate(queries)))
    return episodes
