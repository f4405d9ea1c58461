"""Train models and score them."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, cast

from pointel.api.signatures import with_settings
from pointel.config import EvalSettings, LoadSettings, PretrainSettings, TrainSettings, validated
from pointel.config.keywords import (
    EvalKeywords,
    GridKeywords,
    PretrainKeywords,
    StrPath,
    TrainKeywords,
)
from pointel.errors import PointelError

if TYPE_CHECKING:
    from pointel.data.memory import Data
    from pointel.inference.model import Model
    from pointel.tasks.results import Scores


@with_settings(TrainKeywords, TrainSettings)
def train(data: Data, out: StrPath, **settings: Unpack[TrainKeywords]) -> Model:
    """Train a classifier, a segmenter or a regressor, score it, and save it.

    Args:
        data: A folder of shapes, a table of files and labels, `(shapes, labels)`, or a list of
            `(shape, label)` pairs. `shapes` is one [B, N, 3] array or tensor, or a list of paths,
            arrays or `Shape`s. A label is a name or an integer, and None or NaN is no label. For
            segmentation, it is an array [N] of part ids, and for regression a number.
        out: The run folder to write.

    Returns:
        The trained model. Its `metrics["test"]` holds the scores.

    Raises:
        PointelError: If the data or a setting cannot be used, or `out` already holds a run.
    """
    started = time.monotonic()
    from pointel.data.memory import data_path, has_point_labels
    from pointel.training.fit import fit

    with data_path(data) as path:
        if has_point_labels(path) and settings.setdefault("task", "segment") != "segment":
            raise PointelError("data has a label for each point; for those, use --task segment")
        return fit(TrainSettings, path, Path(out), settings, started)


@with_settings(PretrainKeywords, PretrainSettings)
def pretrain(data: Data, out: StrPath, **settings: Unpack[PretrainKeywords]) -> Model:
    """Train an encoder without labels, by contrastive learning, and save it.

    Args:
        data: As for `train`, or shapes alone. Any labels serve only to score checkpoints.
        out: The run folder to write. `train(..., init=out)` then starts from it.

    Returns:
        The encoder, as a model that can `embed`.

    Raises:
        PointelError: If the data or a setting cannot be used, or `out` already holds a run.
    """
    started = time.monotonic()
    from pointel.data.memory import data_path
    from pointel.training.fit import fit

    with data_path(data) as path:
        return fit(PretrainSettings, path, Path(out), settings, started)


@with_settings(EvalKeywords, EvalSettings)
def evaluate(model: Model | StrPath, data: Data, **settings: Unpack[EvalKeywords]) -> Scores:
    """Score a model on labelled shapes that it was not trained on. It is also named `eval`.

    Args:
        model: A `Model`, or anything that `load` takes.
        data: As for `train`. Its test split is scored if it has one, or if it is the model's own
            training data. Otherwise every shape is.

    Returns:
        The scores, as fractions.
    """
    return load_and_evaluate(model, data, settings)[1]


eval = evaluate  # the command's name


def load_and_evaluate(
    model: Model | StrPath, data: Data, given: Mapping[str, Any]
) -> tuple[Model, Scores]:
    """`evaluate`, with the loaded model, whose task knows how to print the scores."""
    from pointel.data.memory import data_path
    from pointel.evaluation import protocols
    from pointel.inference.factory import resolve
    from pointel.runtime.distributed import World

    settings = validated(EvalSettings, given)
    world = World(settings.device)  # first, as it chooses each rank's GPU
    use = settings.model_dump(include=set(LoadSettings.model_fields), exclude_unset=True)
    loaded = resolve(model, use)
    with data_path(data) as path:
        return loaded, cast("Scores", protocols.evaluate(loaded, path, settings, world))


def grid(
    name: StrPath,
    data: StrPath | Sequence[StrPath],
    out: StrPath,
    pretrain_data: StrPath | None = None,
    seeds: Sequence[int] | None = None,
    **settings: Unpack[GridKeywords],
) -> list[dict[str, Any]]:
    """Run every combination of a grid's settings and seeds. Call it again to resume.

    Args:
        name: A packaged grid, or a TOML file.
        data: One labelled data set to score on, or several.
        out: The folder for the runs and for `table.csv`.
        pretrain_data: The shapes to pretrain on. By default, each data set's own.
        seeds: The seeds to use in place of the grid's.
        **settings: Keywords of `pretrain`, `train` or `evaluate`, for every run. A name such as
            "pretrain.rotate" applies to one stage.

    Returns:
        A row for each combination, data set and score, with `mean`, `std` and each seed's `values`.
    """
    from pointel.training.sweep import run_grid

    sets = [Path(data)] if isinstance(data, str | os.PathLike) else [Path(path) for path in data]
    unlabelled = None if pretrain_data is None else Path(pretrain_data)
    return run_grid(Path(name), sets, Path(out), unlabelled, seeds, settings)
