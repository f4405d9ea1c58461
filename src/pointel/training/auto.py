"""`--model auto`: a model and its schedule, by a rule that docs/models.md gives the figures for."""

import statistics
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from pointel import models
from pointel.config import RECIPES, FitSettings, Labelling, TrainSettings, read_toml
from pointel.data.dataset import Dataset
from pointel.data.entry import Entry
from pointel.data.layouts.detect import list_data
from pointel.data.parts import part_ids_in
from pointel.data.splits import Splits
from pointel.errors import PointelError
from pointel.runtime.batching import infer_locally
from pointel.runtime.distributed import World
from pointel.tasks import build_network, default_settings, task_type
from pointel.tasks.balance import round_robin
from pointel.tasks.few_labels import class_solver
from pointel.tasks.part_head import closing_seconds
from pointel.utils.logging import quietened
from pointel.wording import setting_name

# Fine-tuning wins only past both of these, and only with time for enough epochs.
_FEW_LABELS, _FEW_IN_ALL, _LEAST_EPOCHS = 100, 4000, 5
_MANY_EPOCHS = 40
_STEP_SECONDS, _THREADS_IN_GPU = 0.004, 50  # a shape, on one CPU thread; a GPU counts as many
_PARTS_TO_TUNE, _PART_EPOCHS, _PART_STEP_SECONDS = 50, 100, 0.015
_SHAPES_TO_TEST_UP = 200

# Any other setting is one that only a trained network has.
_FOR_A_HEAD = {
    *("model", "device", "precision", "up", "points", "seed", "task", "recipe", "folds", "inputs"),
    *("minutes", "val_fraction", "test_fraction", "labels_per_class", "balance", "rotate"),
    *("skip_bad", "resume", "overwrite", "self_contained", "report", "tensorboard", "normalise"),
    *("objects", "label_field", "unlabelled", "categories"),
}
_FOR_VIEWS = {"views", "weights", "image_size"}


class Choice(NamedTuple):
    """The settings that `auto` stands for, and why, as a clause."""

    settings: dict[str, Any]
    reason: str


def choose(asked: FitSettings, data: Path, world: World) -> Choice:
    """`builtin` with a solved head for few labels, and fine-tuned for many."""
    tiny, builtin, tuned = {"model": "vipformer-tiny"}, {"model": "builtin"}, {"init": "builtin"}
    if not isinstance(asked, TrainSettings):
        return Choice(tiny, "it is the size that pretrains in minutes")
    given = asked.model_dump(exclude_unset=True)
    unusual = {name for name, v in given.items() if v not in (None, ()) and v is not False}
    trained = sorted(unusual - _FOR_A_HEAD - _FOR_VIEWS)
    if unusual & _FOR_VIEWS and not trained:
        return Choice({"model": "views"}, "--views and --weights ask for an image model")
    if asked.views or asked.weights:
        raise PointelError(
            f"{setting_name(trained[0])} is for a trained network, and --views and --weights are "
            "for an image model; name the one that you mean with --model"
        )
    if sizes := sorted(unusual & models.architecture_names()):
        return Choice(tiny, f"{setting_name(sizes[0])} asks for a new network")
    if set(asked.inputs) - {"size"}:
        return Choice(tiny, "the pretrained network sees coordinates and size alone")
    if asked.points < 128:
        return Choice(tiny, "builtin needs 128 points or more")
    if trained:
        return Choice(tuned, f"{setting_name(trained[0])} asks for a trained network")
    if asked.task == "segment":
        return _for_parts(asked, data, world)
    if asked.rotate == "any" or asked.inputs:
        return Choice(builtin, "its features can leave out how a shape lies, and take in its size")
    if not task_type(asked.task).labels_are_classes:
        return Choice(builtin, "its solved head learns a number from few labels, in seconds")

    entries = (entry for entry in _entries(asked, data) if entry.split != "test")
    counts = Counter(entry.label for entry in entries if entry.label is not None)
    known = [min(count, asked.labels_per_class or count) for count in counts.values()] or [0]
    usual, total = statistics.median(known), sum(known)
    if usual <= _FEW_LABELS or total <= _FEW_IN_ALL:
        shapes = f"{usual:g} labelled shape{'s' * (usual != 1)}"
        return Choice(builtin, f"with {shapes} a class, it does best frozen")
    epochs = _epochs_in_time(asked, world, _STEP_SECONDS * total)
    if epochs and epochs < _LEAST_EPOCHS:
        return Choice(builtin, f"{asked.minutes:g} minutes are too few to fine-tune it")
    if "rotate" not in given and not has_common_up(asked, data, world):
        return Choice(builtin, "the shapes have no common up, and its features need none")
    reason = f"{total:,} labelled shapes are enough, and up matters for them"
    if epochs and epochs >= _MANY_EPOCHS:
        return Choice(
            tuned | read_toml("long", RECIPES), f"{reason}; there is time for --recipe long"
        )
    return Choice(tuned, reason)


@quietened("pointel")  # training lists the data again, and says what there is to say
def _entries(asked: FitSettings, data: Path) -> list[Entry]:
    return list_data(data, asked.objects).entries


def _for_parts(asked: TrainSettings, data: Path, world: World) -> Choice:
    frozen = Choice({"model": "builtin"}, "its descriptors learn parts from few shapes, in seconds")
    if not asked.minutes or len(_entries(asked, data)) < _PARTS_TO_TUNE:
        return frozen
    usual = {
        k: v
        for k, v in default_settings("builtin", asked.task).items()
        if k not in asked.model_fields_set
    }
    config = models.model_config(asked.model_copy(update=usual | frozen.settings), asked.task)
    labelling = Labelling(field=asked.label_field, unlabelled=asked.unlabelled)
    # Training then finds these shapes in the cache.
    dataset = Dataset.open(data, config.preparation, labelling, asked.objects)
    rows = np.flatnonzero([len(ids) > 0 for ids in part_ids_in(dataset)])
    is_test = np.array([dataset.entries[row].split == "test" for row in rows], bool)
    train = rows[~is_test][: asked.labels_per_class]
    closing = closing_seconds(asked, Splits(train, train[:0], rows[is_test]), is_frozen=False)
    epochs = _epochs_in_time(asked, world, _PART_STEP_SECONDS * max(1, len(train))) or 0
    if len(train) < _PARTS_TO_TUNE or epochs * (1 - closing / 60 / asked.minutes) < _PART_EPOCHS:
        return frozen
    return Choice({"init": "builtin"}, f"there is time, and {len(train):,} shapes are labelled")


def _epochs_in_time(asked: TrainSettings, world: World, epoch_seconds: float) -> float | None:
    """From the time of an epoch on one CPU thread. It is None if there is no time limit."""
    on_cpu = world.device.type == "cpu"
    # Past a few threads, batches as small as these gain little.
    threads = world.size * (torch.get_num_threads() ** 0.8 if on_cpu else _THREADS_IN_GPU)
    return asked.minutes and 60 * asked.minutes * threads / epoch_seconds


def has_common_up(asked: TrainSettings, data: Path, world: World) -> bool:
    """Whether a sample of the labelled shapes stand alike within their classes."""
    config = models.model_config(asked.model_copy(update={"model": "builtin"}), "pretrain")
    encoder = build_network(config, precision=asked.precision)[1].encoder.to(world.device)
    # Training then finds these shapes in the cache.
    dataset = Dataset.open(data, config.preparation, objects=asked.objects)
    is_train = np.array([entry.split != "test" for entry in dataset.entries], bool)
    rows = np.flatnonzero(is_train & (dataset.labels >= 0))
    rows = rows[dataset.labels[rows] < _SHAPES_TO_TEST_UP // 5]  # five or more of each class
    rows = round_robin(rows, dataset.labels)[:_SHAPES_TO_TEST_UP]
    if not len(rows):
        return True
    solver = class_solver(encoder, dataset, rows, rows[:0], infer_locally)
    return solver.has_common_up(solver.labelled)
