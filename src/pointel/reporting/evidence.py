"""What the model says of each shape: as the test pass kept it, or evaluated within a budget."""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from pointel.config import UseSettings
from pointel.errors import PointelError
from pointel.inference.model import Model
from pointel.models.heads import Classifier, Segmenter
from pointel.reporting.budget import Budget
from pointel.reporting.shapes import Shapes
from pointel.runtime.batching import infer
from pointel.runtime.run_dir import RunFolder, RunMetadata
from pointel.tasks.base import EvalResult
from pointel.tasks.classification import ClassOutputs, Described, tested_classes
from pointel.tasks.part_metrics import PartCounts
from pointel.tasks.segmentation import (
    Choice,
    PartOutputs,
    category_places,
    tally_choices,
    tested_parts,
)


class Scored(NamedTuple):
    """`outputs` count through `shapes`, which are places in the split."""

    shapes: np.ndarray
    scores: dict[str, Any]
    outputs: ClassOutputs | PartOutputs


class Features(NamedTuple):
    shapes: np.ndarray
    values: np.ndarray


def score(model: Model, folder: RunFolder, shapes: Shapes, budget: Budget) -> Scored | None:
    kind = PartOutputs if model.config.parts else ClassOutputs
    test = model.metrics.get("test") or {}
    # Runs of format 2 counted absent parts as 1 on any data, so they are scored again.
    is_outdated = "instance_miou" in test and "miou_convention" not in test and len(shapes.present)
    if test and folder.outputs.exists() and not is_outdated:
        stored = folder.read_outputs()
        if stored.keys() != set(kind._fields) or len(stored[kind._fields[0]]) != len(shapes.names):
            raise PointelError(f"{folder.outputs}: is another run's; remove it")
        return Scored(np.arange(len(shapes.names)), test, kind(**stored))
    chosen = shapes.present
    if isinstance(model.network, Classifier):
        chosen = chosen[shapes.places(model.classes)[chosen] >= 0]
    if not (model.classes and len(chosen)):
        return None
    evaluate = _parts if model.config.parts else _classes
    scores, outputs = evaluate(model, shapes, chosen, budget)
    return Scored(chosen[: scores["count"]], scores, kind(**outputs))


def features(model: Model, shapes: Shapes, scored: Scored | None, budget: Budget) -> Features:
    """Shapes in an order whose first few cover the classes, and the trained encoder's features."""
    if scored and isinstance(outputs := scored.outputs, ClassOutputs):
        kept = scored.shapes[outputs.kept]
        return Features(kept[: budget.mapped], outputs.features[: budget.mapped])
    return _embed(model.network.encoder, shapes, shapes.present[: budget.mapped], budget, 0.5)


def features_before(
    model: Model, origin: RunMetadata, shapes: Shapes, after: Features, budget: Budget
) -> Features:
    """The same shapes, to the encoder of the run that this one started from."""
    assert origin.init
    donor = RunFolder(Path(origin.init["run"]))
    if origin.init_digest not in (None, donor.weights_digest()):
        raise PointelError(f"{donor.path}: has been trained again since this run started from it")
    source = model.config.image_model
    use = UseSettings(
        precision=model.network.encoder.precision,
        views=getattr(model.config.architecture, "views", None),
        weights=Path(source.file) if source and source.file else None,
    )
    encoder = donor.read_network(use)[1].encoder.to(next(model.network.parameters()).device)
    return _embed(encoder, shapes, after.shapes[shapes.rows[after.shapes] >= 0], budget, 1)


def _embed(
    module: nn.Module, shapes: Shapes, chosen: np.ndarray, budget: Budget, share: float
) -> Features:
    rounds = budget.spend(lambda some: infer(module, shapes.points(some)), chosen, share)
    values = np.concatenate(rounds or [np.empty((0, 0))])
    return Features(chosen[: len(values)], values)


def _classes(model: Model, shapes: Shapes, chosen: np.ndarray, budget: Budget) -> EvalResult:
    assert isinstance(model.network, Classifier)
    done, described = _embed(Described(model.network), shapes, chosen, budget, 0.7)
    return tested_classes(described, shapes.places(model.classes)[done], model.classes)


def _parts(model: Model, shapes: Shapes, chosen: np.ndarray, budget: Budget) -> EvalResult:
    network, parts, dataset = model.network, model.config.parts, shapes.dataset
    assert isinstance(network, Segmenter) and parts and dataset
    categories = category_places(parts, dataset, shapes.rows[chosen])
    choose = partial(infer, Choice(network))

    def work(rows: np.ndarray) -> tuple[np.ndarray, list[PartCounts]]:
        choices = choose(dataset.cache.take(rows), categories[rows])
        return choices, tally_choices(choices, parts, dataset, rows, categories)

    choices, tallies = zip(*budget.spend(work, shapes.rows[chosen], 0.6))
    every = [shape for some in tallies for shape in some]
    return tested_parts(np.concatenate(choices), every, model.classes)
