"""`--model auto`: a model and its schedule, by a rule that docs/models.md gives the figures for."""

import statistics
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import torch

from pointel.config import RECIPES, FitSettings, TrainSettings, read_toml
from pointel.data.layouts.detect import list_data
from pointel.errors import PointelError
from pointel.models.views.config import ViewsConfig
from pointel.runtime.distributed import World
from pointel.wording import setting_name

_FEW_LABELS = 100  # a class; up to here `views` beats a network that starts from nothing
_MOST_FOR_VIEWS = 20_000
# Seconds a shape, on one CPU thread. A GPU counts as many threads.
_VIEWS_SECONDS, _STEP_SECONDS, _THREADS_IN_GPU = 0.15, 0.003, 50
_START_SECONDS = 15
_MANY_EPOCHS = 40


# Any other setting is one that only a trained network has.
_FOR_VIEWS = {
    *ViewsConfig.model_fields,
    *("model", "device", "precision", "up", "weights", "points", "seed", "task", "recipe"),
    *("minutes", "val_fraction", "test_fraction", "labels_per_class", "balance", "rotate"),
    *("skip_bad", "resume", "overwrite", "self_contained", "report", "tensorboard", "normalise"),
    "objects",
}


class Choice(NamedTuple):
    settings: dict[str, Any]
    reason: str


def choose(asked: FitSettings, data: Path, world: World) -> Choice:
    tiny, given = {"model": "vipformer-tiny"}, asked.model_dump(exclude_unset=True)
    if not isinstance(asked, TrainSettings):
        return Choice(tiny, "it is the size that pretrains in minutes")
    if asked.task == "segment":
        return Choice(tiny, "it learns parts fastest")
    if asked.rotate == "any":
        return Choice(tiny, "views needs shapes that have an up")
    unusual = {
        name for name, value in given.items() if value not in (None, ()) and value is not False
    }
    trained = [setting_name(name) for name in sorted(unusual - _FOR_VIEWS)]
    if asked.views or asked.weights:
        if trained:
            raise PointelError(
                f"{trained[0]} is for a trained network, and --views and --weights are for an "
                "image model; name the one that you mean with --model"
            )
        return Choice({"model": "views"}, "--views and --weights ask for an image model")
    if trained:
        return Choice(tiny, f"{trained[0]} asks for a trained network")

    entries = [entry for entry in list_data(data, asked.objects).entries if entry.label is not None]
    counts = Counter(entry.label for entry in entries if entry.split != "test")
    if len(counts) < 2:
        return Choice(tiny, "there are no classes to count")
    known = [min(count, asked.labels_per_class or count) for count in counts.values()]
    tested = len(entries) - counts.total() or asked.test_fraction * (counts.total() - sum(known))
    on_cpu = world.device.type == "cpu"
    # Past a few threads, batches as small as these gain little.
    threads = world.size * (torch.get_num_threads() ** 0.8 if on_cpu else _THREADS_IN_GPU)
    labels = f"{(usual := statistics.median(known)):g} labelled shapes a class"
    seconds = 60 * asked.minutes if asked.minutes else None
    if usual <= _FEW_LABELS and sum(known) <= _MOST_FOR_VIEWS:
        needed = _START_SECONDS + (sum(known) + tested) * _VIEWS_SECONDS / threads
        if seconds is None or needed <= seconds:
            return Choice({"model": "views"}, f"with {labels}, a frozen image model does best")
        return Choice(tiny, f"views suits {labels}, but needs about {needed / 60:.1f} minutes")
    reason = f"{sum(known):,} labelled shapes are enough to train it"
    if seconds and seconds * threads / _STEP_SECONDS / sum(known) >= _MANY_EPOCHS:
        return Choice(
            tiny | read_toml("long", RECIPES), f"{reason}, and there is time for --recipe long"
        )
    return Choice(tiny, reason)
