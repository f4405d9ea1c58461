"""The commands that train and score."""

import tomllib
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

import pointel
from pointel.cli import flags
from pointel.cli.app import Flags, GroupedFlags, Json, command, given
from pointel.cli.output import Lines, Row, emit, score_lines
from pointel.errors import PointelError
from pointel.utils.tables import text_table

if TYPE_CHECKING:
    from pointel.tasks import Task


@command(sort_key=2)
def train(
    data: Path,
    /,
    *,
    out: Annotated[Path, Parameter(group=flags.COMMON)],
    settings: Annotated["flags.TrainSettings | None", GroupedFlags] = None,
    json: Json = False,
) -> None:
    """Train a classifier, segmenter or regressor on a folder or table of shapes, and score it.

    For example, with a folder of files for each class: `pointel train parts/ --out run`

    Args:
        data: A folder of shapes, or a table of files and labels.
        out: The run folder to write.
    """
    model = pointel.train(data, out, **given(settings))
    emit([{"run": str(out), **model.metrics}], json, partial(_run_lines, model.task))


@command(sort_key=3)
def pretrain(
    data: Path,
    /,
    *,
    out: Annotated[Path, Parameter(group=flags.COMMON)],
    settings: Annotated["flags.PretrainSettings | None", GroupedFlags] = None,
    json: Json = False,
) -> None:
    """Train an encoder without labels.

    For example: `pointel pretrain scans/ --out encoder --minutes 30`

    Args:
        data: A folder or table of shapes.
        out: The run folder to write.
    """
    model = pointel.pretrain(data, out, **given(settings))
    emit([{"run": str(out), **model.metrics}], json, partial(_run_lines, model.task))


@command(name="eval", sort_key=4)
def evaluate(
    model: Path,
    data: Path,
    /,
    *,
    settings: Annotated["pointel.config.EvalSettings | None", Flags] = None,
    json: Json = False,
) -> None:
    """Score a run on a data set's test shapes.

    Args:
        model: A run folder, or `builtin` or `views`, which need no training.
        data: A folder of labelled shapes, or a table of files and labels.
    """
    from pointel.api.training import load_and_evaluate

    loaded, scores = load_and_evaluate(model, data, given(settings))
    emit([scores], json, partial(_eval_lines, loaded.task))


@command(sort_key=15)
def grid(
    name: Path,
    data: list[Path],
    /,
    *,
    out: Path,
    pretrain_data: Path | None = None,
    seeds: list[int] | None = None,
    set: list[str] | None = None,
    json: Json = False,
) -> None:
    """Run a grid of settings and seeds to a table. Run it again to go on where it stopped.

    Args:
        name: A packaged grid, or a TOML file.
        data: The labelled sets to score on.
        out: The folder for the runs and for table.csv.
        pretrain_data: The shapes to pretrain on. Default: each labelled set's own.
        seeds: The seeds to use in place of the grid's.
        set: Settings for every run, such as minutes=2 or pretrain.rotate=none.
    """
    settings = dict(map(_assignment, set or []))
    emit(pointel.grid(name, data, out, pretrain_data, seeds, **settings), json, _grid_lines)


def _assignment(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise PointelError(f"--set {text}: write it as NAME=VALUE")
    try:
        return name, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return name, value


def _run_lines(task: "Task", rows: list[Row]) -> Lines:
    from pointel.tasks.score_text import with_estimate

    (result,) = rows
    chosen = result["chosen"] or {}
    if result["steps"] and task.score_titles.keys() & chosen.keys():
        title, value, _ = task.headlines(None, chosen, "")[0]
        score = f"{title[0].lower()}{title[1:]} {value}"
        yield f"Kept epoch {chosen['epoch']:g} of {result['epochs']:g}: {score}"
    if estimate := result.get("cross_validation"):
        sentence = with_estimate(task.score_summary(estimate), estimate)
        yield sentence[0].upper() + sentence[1:]
    if result["test"] and "estimate" not in result["test"]:
        yield f"Test {task.score_summary(result['test'])}"
    yield f"Saved in {result['run']}"


def _eval_lines(task: "Task", rows: list[Row]) -> Lines:
    from pointel.tasks.score_text import class_details, class_summary

    (scores,) = rows
    if scores["protocol"] == "test":
        yield from score_lines(scores, task.score_summary, task.score_details)
    elif scores["protocol"] == "few-shot":
        yield (
            f"{scores['ways']}-way {scores['shots']}-shot accuracy {scores['accuracy']:.1%} "
            f"+/- {scores['std']:.1%} over {scores['runs']} runs"
        )
    elif scores["protocol"] == "retrieval":
        summary = f"top match: {class_summary(scores)}; mAP {scores['mean_average_precision']:.1%}"
        yield from score_lines(scores, lambda _: summary, class_details)
    else:
        yield from score_lines(scores, class_summary, class_details)
    if copies := scores.get("perturbed"):
        names = list(next(iter(copies.values())))
        body = [
            [kind, *(task.format_score(n, each[n]) for n in names)] for kind, each in copies.items()
        ]
        yield ""
        yield from text_table(["copies", *(name.replace("_", " ") for name in names)], body)


def _grid_lines(rows: list[Row]) -> Lines:
    settings = [key for key in rows[0] if key not in ("score", "mean", "std", "values")]
    body = [
        [*(row[key] for key in settings), row["score"], f"{row['mean']:.1%}", f"{row['std']:.1%}"]
        for row in rows
    ]
    cells = [["-" if cell is None else cell for cell in line] for line in body]
    yield from text_table([*settings, "score", "mean", "std"], cells, left=len(settings) + 1)
