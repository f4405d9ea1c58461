"""The commands that apply a model to shapes."""

from pathlib import Path
from typing import Literal

import pointel
from pointel.cli.app import (
    Json,
    Load,
    Objects,
    Use,
    command,
    exit_on,
    failed,
    given,
    given_with_size,
)
from pointel.cli.output import Lines, Row, emit, written
from pointel.errors import PointelError


@command(sort_key=5)
def predict(
    model: Path,
    paths: list[Path],
    /,
    *,
    out: Path | None = None,
    objects: Objects = None,
    format: Literal["table", "csv", "json"] | None = None,
    category: str | None = None,
    colour: bool = False,
    suffix: str | None = None,
    settings: Use = None,
    json: Json = False,
) -> None:
    """Name the class of each file, or of each file in a folder; or label each of its points.

    For example: `pointel predict run new-scans/ --out labels.csv`

    Args:
        model: A run folder, as `train` writes.
        paths: Files, or folders of them.
        out: For classes, a .csv, .json or .jsonl file. For parts, a .ply, .las, .laz, .csv or .npz
            file, or a folder. With --objects, a table, or a .ply, .las, .laz or .npz copy of
            the tile.
        format: How to print. Default: a table.
        category: The shapes' object category, for a segmenter that knows several.
        colour: Also colour the points by their part, or their object's class.
        suffix: The format of the files in the --out folder. Default: each input's own, or ply.
    """
    from pointel.inference.outputs import Output, predict_and_save

    failures: dict[str, PointelError] = {}
    loaded = pointel.load(model, **given(settings))
    # As `pointel.predict`, but without keeping every point's label until the end.
    rows = predict_and_save(
        loaded, paths, Output(out, colour, suffix), category, failures.__setitem__, objects=objects
    )
    decoder = loaded.decoder()

    def lines(rows: list[Row]) -> Lines:
        if format == "csv":
            yield from decoder.csv(rows).removesuffix("\n").split("\n")
        elif usable := [row for row in rows if "error" not in row]:
            yield from decoder.lines(usable)

    is_saved = out and (objects or not decoder.labels_points)  # with all that would be printed
    if json or format or not is_saved:
        emit(rows, json or format == "json", lines)
    exit_on(failures)


@command(sort_key=6)
def embed(
    model: Path,
    paths: list[Path],
    /,
    *,
    out: Path,
    objects: Objects = None,
    settings: Load = None,
    json: Json = False,
) -> None:
    """Save a vector for each shape: an .npz file with the arrays `embeddings` and `names`.

    Args:
        model: A run folder, or `builtin` or `views`, which need no training.
        paths: Files, or folders of them.
        out: The .npz file to write.
    """
    failures: dict[str, PointelError] = {}
    count, width = pointel.embed(
        model, paths, out, failures.__setitem__, objects=objects, **given_with_size(settings)
    ).shape
    rows = failed(failures)
    if count:
        rows.append({"out": str(out), "count": count, "width": width})
    emit(rows, json, _embedded)
    exit_on(failures)


@command(sort_key=20)
def images(
    model: Path,
    paths: list[Path],
    /,
    *,
    out: Path,
    settings: Use = None,
    json: Json = False,
) -> None:
    """Save the images that p2p or views makes of each shape, as PNG files in a folder.

    Args:
        model: A run of p2p or views, or `views` itself.
        paths: Files, or folders of them.
        out: The folder to write.
    """
    failures: dict[str, PointelError] = {}
    saved = pointel.images(model, paths, out, failures.__setitem__, **given(settings))
    rows = [{"file": name, "out": str(file)} for name, file in saved.items()]
    emit(rows + failed(failures), json, written)
    exit_on(failures)


def _embedded(rows: list[Row]) -> Lines:
    for row in rows:
        if "out" in row:
            yield f"Wrote {row['count']:,} embeddings of width {row['width']} to {row['out']}"
