"""The commands of similarity search."""

from pathlib import Path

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
from pointel.cli.output import Lines, Row, emit
from pointel.errors import PointelError
from pointel.utils.logging import logger


@command(sort_key=7)
def index(
    model: Path,
    paths: list[Path],
    /,
    *,
    out: Path,
    objects: Objects = None,
    overwrite: bool = False,
    prune: bool = False,
    settings: Load = None,
    json: Json = False,
) -> None:
    """Add shapes to an index for `search`, and bring those in it up to date.

    Args:
        model: A run folder, or `builtin` or `views`, which need no training.
        paths: Files, or folders of them.
        out: The index to write or update.
        overwrite: Start the index again.
        prune: Remove the shapes whose files cannot be reached or read.
    """
    failures: dict[str, PointelError] = {}
    counts = pointel.index(
        model,
        paths,
        out,
        overwrite,
        failures.__setitem__,
        prune,
        objects=objects,
        **given_with_size(settings),
    )
    emit([*failed(failures), counts], json, _index_lines)
    exit_on(failures)


@command(sort_key=8)
def search(
    index: Path,
    paths: list[Path],
    /,
    *,
    top: int = 5,
    objects: Objects = None,
    out: Path | None = None,
    settings: Use = None,
    json: Json = False,
) -> None:
    """Find the indexed shapes most like each file.

    Args:
        index: The file that `pointel index` wrote.
        paths: The files to search for, or folders of them.
        top: How many matches to list for each file.
        out: Also write a picture page (.html), .csv or .json.
    """
    from pointel.searching.results import as_row

    failures: dict[str, PointelError] = {}
    results = pointel.search(
        index, paths, top, out, failures.__setitem__, objects=objects, **given(settings)
    )
    errors = [{"query": row["file"], **row} for row in failed(failures)]
    emit([*map(as_row, results), *errors], json, _match_lines)
    exit_on(failures)


@command(sort_key=9)
def duplicates(
    index: Path,
    /,
    *,
    tolerance: str | None = None,
    mirrored: bool = False,
    rescaled: bool = False,
    thorough: bool = False,
    threshold: float | None = None,
    out: Path | None = None,
    settings: Use = None,
    json: Json = False,
) -> None:
    """List the groups of shapes in an index that are the same geometry.

    Args:
        index: The file that `pointel index` wrote.
        tolerance: How far apart two aligned surfaces may lie: a distance in the files' units, or a
            percentage of each shape's size. Default: 0.25%.
        mirrored: Also list mirror images.
        rescaled: Also list copies of another size, with their scale.
        thorough: Compare every likely pair of clouds, however long that takes.
        threshold: Group look-alikes instead: shapes that are linked by at least this score.
        out: Also write a picture page (.html), .csv or .json.
    """
    from pointel.searching.results import as_row

    groups = pointel.duplicates(
        index,
        threshold,
        out,
        tolerance=tolerance,
        mirrored=mirrored,
        rescaled=rescaled,
        thorough=thorough,
        **given(settings),
    )
    logger.info(f"Groups of duplicates: {len(groups):,}")
    emit(list(map(as_row, groups)), json, _match_lines)


def _index_lines(rows: list[Row]) -> Lines:
    row = rows[-1]
    changes = ", ".join(f"{row[kind]:,} {kind}" for kind in ("added", "changed", "removed"))
    yield f"{row['out']} holds {row['count']:,} shapes: {changes}"


def _match_lines(rows: list[Row]) -> Lines:
    from pointel.searching.results import describe_copy

    def line(name: str, row: Row) -> str:
        return f"{name}  ({measured})" if (measured := describe_copy(row)) else name

    for row in rows:
        if "matches" in row:
            yield line(row["query"], row)
            yield from (f"  {m['score']:7.4f}  {line(m['name'], m)}" for m in row["matches"])
