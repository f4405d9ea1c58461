"""What the model says of each shape: as the test pass kept it, or evaluated within a budget."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import nn

from pointel.config import UseSettings
from pointel.errors import PointelError
from pointel.inference.model import Model
from pointel.reporting.budget import ReportBudget
from pointel.reporting.shapes import Shapes
from pointel.runtime.batching import infer, infer_locally
from pointel.runtime.run_dir import RunFolder, RunMetadata
from pointel.tasks.base import Labels, Outputs, Scores


class Scored(NamedTuple):
    """`shapes` are indices into the split. `labels` and `outputs` follow their order."""

    shapes: np.ndarray
    labels: Labels
    scores: Scores
    outputs: Outputs


class Features(NamedTuple):
    shapes: np.ndarray
    values: np.ndarray


def score(model: Model, folder: RunFolder, shapes: Shapes, budget: ReportBudget) -> Scored | None:
    task, test = model.task, model.metrics.get("test")
    if test and folder.outputs.exists() and (task.is_current(test) or not len(shapes.present)):
        stored, names = folder.read_outputs(), task.output_names
        at = stored.pop("positions", np.arange(len(shapes.names)))
        fits = stored.keys() == set(names) and len(stored[names[0]]) == len(at)
        if not fits or at.max() >= len(shapes.names):
            raise PointelError(f"{folder.outputs}: is another run's; remove it")
        return Scored(at, [shapes.labels[each] for each in at], test, stored)
    if shapes.kind == "cross-validated":  # the model itself has seen their labels
        return None
    chosen = np.array([at for at in shapes.present if task.can_score(shapes.labels[at])], int)
    if not (len(chosen) and (dataset := shapes.dataset)):
        return None
    rounds = budget.spend(
        lambda rows: task.observe(model.network, dataset, rows, infer_locally),
        shapes.rows[chosen],
        0.65,
    )
    observations = [each for some in rounds for each in some]
    chosen = chosen[: len(observations)]
    labels = [shapes.labels[at] for at in chosen]
    return Scored(chosen, labels, *task.summarise(observations, labels))


def features(model: Model, shapes: Shapes, scored: Scored | None, budget: ReportBudget) -> Features:
    """Shapes in an order whose first few cover the classes, and the trained encoder's features."""
    if scored and (kept := model.task.kept_features(scored.outputs)):
        return Features(scored.shapes[kept[0]][: budget.mapped], kept[1][: budget.mapped])
    return _embed(model.network.encoder, shapes, shapes.present[: budget.mapped], budget, 0.5)


def features_before(
    model: Model, metadata: RunMetadata, shapes: Shapes, after: Features, budget: ReportBudget
) -> Features:
    """The features of the same shapes, from the encoder of the run that this one started from."""
    assert metadata.init
    donor = RunFolder.named(Path(metadata.init["run"]))
    if metadata.init_digest not in (None, donor.weights_digest()):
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
    module: nn.Module, shapes: Shapes, chosen: np.ndarray, budget: ReportBudget, fraction: float
) -> Features:
    rounds = budget.spend(lambda some: infer(module, shapes.points(some)), chosen, fraction)
    values = np.concatenate(rounds or [np.empty((0, 0))])
    return Features(chosen[: len(values)], values)
