"""`suggest`: pick the shapes whose labels would teach most (active learning)."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pointel.data.batches import PreparedInput
from pointel.data.dataset import Dataset
from pointel.data.inputs import Source, subject
from pointel.data.layouts.folder_table import NAMED_AS_LABELS
from pointel.data.layouts.table import refuse_measurements
from pointel.data.manifest import among, labels_seen
from pointel.errors import PointelError
from pointel.inference.model import Model
from pointel.labelling import pages
from pointel.labelling.hierarchy import Hierarchy
from pointel.labelling.shapes import given_labels, open_shapes, sample_of
from pointel.labelling.similarity import Similarity
from pointel.labelling.table import LabelFile, require_files
from pointel.models.heads import Classifier
from pointel.runtime.batching import infer, infer_locally
from pointel.runtime.feature_cache import remembering
from pointel.tasks.decoder import Row
from pointel.tasks.doubt import add_novelty
from pointel.tasks.few_labels import class_solver, folds_of
from pointel.utils.arrays import in_blocks
from pointel.utils.logging import logger, progress_bar

MOST_SUGGESTIONS = 1000
_POOL, _MOST_KNOWN = 2000, 1500  # unlabelled and labelled shapes that are clustered
_POOL_FOR_EACH, _LEAST_SEGMENTED = 3, 300
_LEAST_COMPONENTS = 24


def suggest(
    model: Model,
    data: Path,
    count: int,
    out: Path | None,
    objects: str | None,
    category: str | None,
    skip_bad: bool,
    judges_up: bool,
) -> list[Row]:
    """A row for each shape to label, the most useful first."""
    decoder = model.task.decoder
    labels_points = bool(decoder and decoder.labels_points)
    if decoder or category:
        model.decoder().check_category(category)
    if out:
        pages.require_free(out)
    table = out and LabelFile(out, objects, has_labels=not labels_points)
    dataset = open_shapes(model, data, objects, skip_bad)
    # The run's own test shapes have labels too.
    seen = labels_seen(model.splits, is_supervised := model.task.is_supervised)
    is_known = among(dataset, [*seen, *list(model.splits.get("test", {}).values()) * is_supervised])
    labels = given_labels(dataset)
    labels = [e.label if known else own for e, known, own in zip(dataset.entries, is_known, labels)]
    if table:
        _check_place(table, dataset, labels)
        require_files(dataset)
        labels = [table.label_of(e) or own for e, own in zip(dataset.entries, labels)]
    # For a segmenter, a shape's label is only its category.
    is_known |= np.array([label is not None and not labels_points for label in labels])
    known, candidates = _distinct(dataset, is_known)
    if not len(candidates):
        raise PointelError(
            f"{data}: has no shape left to label; give the folder that holds the unlabelled ones"
        )
    with remembering(model.network.encoder):
        judge = model if decoder else _classifier(model, dataset, labels, candidates)
        doubts, guesses = _doubts(judge, dataset, candidates, count, category)
        picks = _pick(model, dataset, known, doubts, count, judges_up)
    if len(picks) < count:
        left = f"{len(picks):,} distinct shapes are" if len(picks) > 1 else "one distinct shape is"
        logger.info(f"Only {left} left to label")
    if table:
        table.extend(dataset.entries, labels, picks)
        classes = [*(label for label in labels if label), *(judge.classes if judge else [])]
        page = pages.write_suggestions(
            table, dataset, picks, [guesses.get(row) for row in picks], classes
        )
        logger.info(f"Listed them in {out}. To see and label them, open {page}")
    return [
        subject(dataset.entries[row]) | ({"guess": guesses[row]} if guesses.get(row) else {})
        for row in picks
    ]


def _check_place(table: LabelFile, dataset: Dataset, labels: list[str | None]) -> None:
    """A table in the data folder decides what `train` takes for that folder's labels."""
    if table.path.parent.resolve() != dataset.path.resolve():
        return
    if not table.has_labels and NAMED_AS_LABELS.search(table.path.name):
        raise PointelError(
            f"{table.path}: would be taken for the folder's labels, but only lists files; choose "
            "another --out, such as next.csv"
        )
    if table.has_labels and any(e.label and not own for e, own in zip(dataset.entries, labels)):
        logger.warning(
            f"{table.path} now decides the labels, and the subfolders' names do not. If those are "
            "your classes, delete the table, and put unlabelled shapes directly in the data folder"
        )


def _distinct(dataset: Dataset, is_known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows that have a label, and those that could get one. Copies of a shape count once."""
    is_known, is_first = is_known.copy(), np.ones(len(is_known), bool)
    is_test = np.array([entry.split == "test" for entry in dataset.entries])
    for copies in dataset.duplicates:
        is_known[copies], is_first[copies[1:]] = is_known[copies].any(), False
    return np.flatnonzero(is_known & is_first), np.flatnonzero(~is_known & is_first & ~is_test)


def _classifier(
    model: Model, dataset: Dataset, labels: list[str | None], unlabelled: np.ndarray
) -> Model | None:
    """The few-label model for these labels, if they name two classes or more."""
    try:
        refuse_measurements(labels, dataset.path)
    except PointelError:
        return None
    if len(set(labels) - {None}) < 2:
        return None
    cache, encoder = copy.copy(dataset.cache), model.network.encoder
    cache.entries = [entry._replace(label=own) for entry, own in zip(dataset.entries, labels)]
    dataset = replace(dataset, cache=cache)
    labelled = np.flatnonzero(dataset.labels >= 0)
    solver = class_solver(encoder, dataset, labelled, unlabelled, infer_locally)
    solver.fit(folds_of(solver, None, has_test=True))
    network = Classifier(encoder, solver.head)
    add_novelty(network, dataset, solver.examples, infer_locally)
    changes = {"task": "classify", "classes": tuple(dataset.classes), "kernel_head": True}
    device = str(next(encoder.parameters()).device)
    return Model(model.config.model_copy(update=changes), network, device, model.preparation.up)


def _doubts(
    judge: Model | None, dataset: Dataset, rows: np.ndarray, count: int, category: str | None
) -> tuple[dict[int, float], dict[int, str | None]]:
    """By row, the model's doubt and its guess. Without a model, all shapes are equally doubtful."""
    if judge is None:
        return dict.fromkeys(rows.tolist(), 1.0), {}
    decoder, doubts, guesses = judge.decoder(), {}, {}
    if decoder.labels_points:  # which is slow, and reads each file again
        rows = sample_of(dataset, rows, max(_LEAST_SEGMENTED, _POOL_FOR_EACH * count))
    with progress_bar("Looking at shapes") as show:
        for row, prediction in zip(rows.tolist(), _predictions(judge, dataset, rows, category)):
            doubts[row], guesses[row] = decoder.doubt(prediction), decoder.guess(prediction)
            show(len(doubts) / len(rows))
    return doubts, guesses


def _predictions(
    model: Model, dataset: Dataset, rows: np.ndarray, category: str | None
) -> Iterator[Any]:
    decoder = model.decoder()
    if decoder.labels_points:
        sources = [Source(dataset.entries[row].location, dataset.entries[row]) for row in rows]
        yield from (prediction for _, prediction in model.decoded(sources, None, category))
        return
    for some in in_blocks(rows, decoder.batch_size):
        batch = [PreparedInput(0, "", points) for points in dataset.cache.take(some)]
        yield from decoder.decode(model.network, batch, infer, category)


def _pick(
    model: Model,
    dataset: Dataset,
    known: np.ndarray,
    doubts: dict[int, float],
    count: int,
    judges_up: bool,
) -> list[int]:
    """Half of the pool that is clustered is the most doubtful shapes, and half is a sample."""
    shuffled = sample_of(dataset, np.array(list(doubts)), len(doubts)).tolist()
    size = max(_POOL, _POOL_FOR_EACH * count)
    doubtful = sorted(shuffled, key=lambda row: -doubts[row])[: size // 2]
    pool = list(dict.fromkeys([*doubtful, *shuffled]))[:size]
    known = sample_of(dataset, known, _MOST_KNOWN)
    rows = sample_of(dataset, np.array([*pool, *known]), len(pool) + len(known))
    similarity = Similarity(model.network.encoder, dataset, rows, infer_locally, judges_up)
    tree = Hierarchy(similarity.coordinates(max(_LEAST_COMPONENTS, count + len(known))))
    doubt = np.array([doubts.get(row, 0) for row in rows.tolist()])
    return rows[tree.worth_labelling(count, np.isin(rows, known), doubt)].tolist()
