"""The commands that train, score and predict."""

import sys
import tomllib
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import pointel
from pointel.cli import flags, output
from pointel.cli.app import Flags, GroupedFlags, Json, Use, command, exit_on, failed, given
from pointel.errors import PointelError
from pointel.utils.logging import logger


@command(sort_key=0)
def demo(*, out: Path = Path("pointel-demo"), minutes: float = 1, json: Json = False) -> None:
    """Generate synthetic meshes, learn their classes and parts, and predict new files."""
    result = pointel.demo(out, minutes)
    prediction = asdict(result["prediction"])
    output.emit([result | {"prediction": prediction}], json, output.demo)


@command(sort_key=1)
def inspect(path: Path, /, *, json: Json = False) -> None:
    """Say what was read from a file or a data set, and what is wrong with it."""
    report = pointel.inspect(path)
    output.emit([report], json, output.inspection)
    if report.get("problems") or report.get("unreadable"):
        sys.exit(1)


@command(sort_key=2)
def train(
    data: Path,
    /,
    *,
    out: Annotated[Path, Parameter(group=flags.COMMON)],
    settings: Annotated["flags.TrainSettings | None", GroupedFlags] = None,
    json: Json = False,
) -> None:
    """Train a classifier or segmenter on a folder or table of shapes, and score it.

    For example, with a folder of files for each class: `pointel train parts/ --out run`

    Args:
        data: A folder of shapes, or a table of files and labels.
        out: The run folder to write.
    """
    model = pointel.train(data, out, **given(settings))
    output.emit([{"run": str(out), **model.metrics}], json, output.run)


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
    output.emit([{"run": str(out), **model.metrics}], json, output.run)


@command(name="eval", sort_key=4)
def evaluate(
    model: Path,
    data: Path,
    /,
    *,
    settings: Annotated["pointel.config.EvalSettings | None", Flags] = None,
    json: Json = False,
) -> None:
    """Score a run on a data set's test shapes."""
    output.emit([pointel.evaluate(model, data, **given(settings))], json, output.scores)


@command(sort_key=5)
def predict(
    model: Path,
    paths: list[Path],
    /,
    *,
    out: Path | None = None,
    format: Literal["table", "csv", "json"] | None = None,
    category: str | None = None,
    colour: bool = False,
    suffix: str | None = None,
    settings: Use = None,
    json: Json = False,
) -> None:
    """Name the class of each file, or of each file in a folder; or label each of its points.

    Args:
        out: For classes, a .csv, .json or .jsonl file. For parts, a .ply, .las, .laz, .csv or .npz
            file, or a folder.
        format: How to print. Default: a table.
        category: The shapes' object category, for a segmenter that knows several.
        colour: Also colour the points by their part.
        suffix: The format of the files in the --out folder. Default: each input's own, or ply.
    """
    from pointel.data.inputs import list_inputs, refuse_to_overwrite
    from pointel.inference.labelled_files import label_files

    sources = list_inputs(paths)
    failures: dict[str, PointelError] = {}
    loaded = pointel.load(model, **given(settings))
    if (colour or suffix) and not (out and loaded.config.parts):
        raise PointelError("--colour and --suffix apply to a segmenter's --out; leave them out")
    if loaded.config.parts:
        report = failures.__setitem__
        labelled = (
            label_files(loaded, sources, out, category, colour, suffix, report)
            if out
            else ((result, None) for _, result in loaded.segment(sources, report, category))
        )
        rows = [output.part_row(*each) for each in labelled] + failed(failures)
        show = output.parts_csv if format == "csv" else output.parts
        output.emit(rows, json or format == "json", show)
        return exit_on(failures)
    if out:
        output.check_suffix(out)
        refuse_to_overwrite([out], sources)
    done = {
        p.file: asdict(p) for p in loaded.predict(sources, failures.__setitem__, category=category)
    }
    rows = [done.get(name) or {"file": name, "error": str(failures[name])} for name, _ in sources]
    if out:
        output.save_predictions(rows, out)
        logger.info(f"Wrote {len(rows):,} rows to {out}")
    if json or format or not out:
        show = output.predictions_csv if format == "csv" else output.predictions
        output.emit(rows, json or format == "json", show)
    exit_on(failures)


@command(sort_key=6)
def embed(
    model: Path,
    paths: list[Path],
    /,
    *,
    out: Path,
    settings: Use = None,
    json: Json = False,
) -> None:
    """Save a vector for each shape: an .npz file with the arrays `embeddings` and `names`."""
    failures: dict[str, PointelError] = {}
    count, width = pointel.embed(model, paths, out, failures.__setitem__, **given(settings)).shape
    rows = failed(failures)
    if count:
        rows.append({"out": str(out), "count": count, "width": width})
    output.emit(rows, json, output.embedded)
    exit_on(failures)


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
        pretrain_data: The shapes to pretrain on. Default: each labelled set's own.
        seeds: In place of the grid's.
        set: Settings for every run, such as minutes=2 or pretrain.rotate=none.
    """
    settings = dict(map(_assignment, set or []))
    output.emit(pointel.grid(name, data, out, pretrain_data, seeds, **settings), json, output.grid)


def _assignment(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise PointelError(f"--set {text}: write it as NAME=VALUE")
    try:
        return name, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return name, value
