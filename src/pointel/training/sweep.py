"""Run every combination of some settings, over seeds, to a table."""

import hashlib
import json
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from pointel import config
from pointel.config import EvalSettings, PretrainSettings, TrainSettings
from pointel.errors import PointelError
from pointel.evaluation.protocols import evaluate
from pointel.inference.factory import load
from pointel.inference.model import Model
from pointel.models import with_architectures
from pointel.runtime.distributed import World
from pointel.training.fit import fit
from pointel.utils.csv import as_csv
from pointel.utils.fs import write_text
from pointel.utils.logging import is_main_process, logger

Settings = dict[str, Any]
_STAGES: dict[str, Any] = {
    "pretrain": PretrainSettings,
    "train": TrainSettings,
    "eval": EvalSettings,
}


class Grid(config.Strict):
    """A grid file. `pretrain` and `train` are the stages' settings; either may be left out.

    `vary` lists the values of each setting, for every stage that has it, or as "stage.name" for
    one. `pretrained = [false, true]` there adds training from scratch. `eval` scores each trained
    run again with other settings, which are varied only as "eval.name".
    """

    seeds: Annotated[list[config.Seed], Field(min_length=1)] = [0]  # noqa: RUF012
    pretrain: Settings | None = None
    train: Settings | None = None
    eval: Settings | None = None
    vary: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}  # noqa: RUF012


def run_grid(
    name: Path,
    sets: Sequence[Path],
    out: Path,
    pretrain_data: Path | None,
    seeds: Sequence[int] | None,
    overrides: Mapping[str, Any],
) -> list[dict[str, Any]]:
    """A row for each combination, data set and score: the mean and deviation over the seeds."""
    stored = config.read_toml(name, config.RECIPES / "grids")
    grid = config.validated(Grid, stored | ({"seeds": seeds} if seeds else {}), name)
    if pretrain_data and grid.pretrain is not None:  # as the paper probes on ModelNet40
        grid = grid.model_copy(update={"pretrain": {"probe": sets[0]} | grid.pretrain})
    cells = list(_cells(grid, overrides, name))  # all are checked before the first is run
    rows = []
    for (varied, stages), data in product(cells, sets):
        scores = defaultdict(list)
        for seed in grid.seeds:
            logger.info(f"\n{data}, seed {seed}" + "".join(f", {k} {v}" for k, v in varied.items()))
            for score, value in _run_cell(stages, seed, pretrain_data or data, data, out):
                scores[score].append(value)
        for score, values in scores.items():
            mean, std = statistics.fmean(values), statistics.pstdev(values)
            summary = {"score": score, "mean": mean, "std": std, "values": values}
            rows.append({**varied, "data": str(data), **summary})
    if rows and is_main_process():
        write_text(out / "table.csv", as_csv(rows, list(rows[0])))
    return rows


def _cells(
    grid: Grid, overrides: Mapping[str, Any], name: Path
) -> Iterator[tuple[Settings, dict[str, Settings]]]:
    """Each distinct combination: the values that apply to it, and its stages' settings."""
    fixed = {stage: getattr(grid, stage) for stage in _STAGES if getattr(grid, stage) is not None}
    vary, overrides = config.with_underscores(grid.vary), config.with_underscores(overrides)
    for key in [*vary, *overrides]:
        if key.rpartition(".")[2] == "seed":
            raise PointelError(f"{name}: give seeds as `seeds`, not as the setting {key!r}")
        if key == "pretrained" and not fixed.keys() >= {"pretrain", "train"}:
            raise PointelError(f"{name}: to vary `pretrained`, give both [pretrain] and [train]")
        if key != "pretrained" and not any(_for_stage(stage, {key: 0}) for stage in fixed):
            raise PointelError(f"{name}: none of its stages has a setting {key!r}")
    seen = []
    for values in product(*vary.values()):
        varied = {key: overrides.get(key, value) for key, value in zip(vary, values)}
        stages = {}
        for stage, own in fixed.items():
            if stage != "pretrain" or varied.get("pretrained", True):
                on_top = _for_stage(stage, varied | overrides)
                stages[stage] = config.layered(config.with_underscores(own), on_top)
                # Stands in for the pretrained run, which does not exist yet.
                init = {"init": "."} if stage == "train" and "pretrain" in stages else {}
                full = config.with_recipe(_kind(stage), stages[stage] | init)
                config.validated(_kind(stage), full, f"{name} [{stage}]")
        if not stages.keys() - {"eval"}:
            raise PointelError(f"{name}: has nothing to run; add a [train] or [pretrain] table")
        if stages not in seen:
            seen.append(stages)
            unused = {k for k in varied if not any(_for_stage(s, {k: 0}) for s in stages)}
            yield varied | dict.fromkeys(unused - {"pretrained"}), stages


def _kind(stage: str) -> Any:
    return _STAGES[stage] if stage == "eval" else with_architectures(_STAGES[stage])


def _for_stage(stage: str, settings: Mapping[str, Any]) -> Settings:
    named = {k: v for k, v in settings.items() if stage != "eval" or k.startswith("eval.")}
    own = {key.removeprefix(f"{stage}."): value for key, value in named.items()}
    return {key: value for key, value in own.items() if key in _kind(stage).model_fields}


def _run_cell(
    stages: Mapping[str, Settings], seed: int, unlabelled: Path, labelled: Path, out: Path
) -> Iterator[tuple[str, float]]:
    start: Settings = {}
    if "pretrain" in stages:
        settings: Settings = stages["pretrain"] | {"seed": seed}
        model, folder = _fit_once("pretrain", unlabelled, settings, out)
        linear = EvalSettings(protocol="linear", skip_bad=settings.get("skip_bad", False))
        world = World(settings.get("device", "auto"))
        yield "linear SVM", evaluate(model, labelled, linear, world)["accuracy"]
        start = {"init": folder}
    if "train" in stages:
        model, folder = _fit_once("train", labelled, stages["train"] | start | {"seed": seed}, out)
        if model.metrics["test"] is None:
            raise PointelError(f"{labelled}: has no test shapes for the grid to score")
        scores = model.metrics["test"]
        if "eval" in stages:
            shared = {k: v for k, v in stages["train"].items() if k in ("device", "skip_bad")}
            again = config.validated(EvalSettings, shared | stages["eval"])
            model = load(
                str(folder), again.model_dump(include=set(config.UseSettings.model_fields))
            )
            scores = evaluate(model, labelled, again, World(again.device))
        title, value = model.task.main_score(scores)
        yield title or ("fine-tuned" if start else "from scratch"), value


def _fit_once(stage: str, data: Path, settings: Settings, out: Path) -> tuple[Model, Path]:
    """A run's folder is named by its data and settings, so cells share it and reruns resume it."""
    identity = json.dumps([data.resolve(), settings], sort_keys=True, default=str)
    folder = out.resolve() / f"{stage}-{hashlib.sha256(identity.encode()).hexdigest()[:10]}"
    return fit(
        _STAGES[stage],
        data,
        folder,
        {"report": False} | settings | {"resume": True},
        time.monotonic(),
    ), folder
