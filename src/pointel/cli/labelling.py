"""The commands for shapes that have no labels yet."""

from collections import defaultdict
from pathlib import Path

import pointel
from pointel.cli.app import Json, Load, Objects, command, given_with_size
from pointel.cli.output import Lines, Row, emit
from pointel.utils.logging import abridged
from pointel.utils.tables import text_table


@command(sort_key=1.6)
def suggest(
    data: Path,
    /,
    *,
    out: Path,
    count: int = 20,
    model: Path = Path("builtin"),
    objects: Objects = None,
    category: str | None = None,
    skip_bad: bool = False,
    settings: Load = None,
    json: Json = False,
) -> None:
    """Pick the shapes that are most worth labelling, and write a page to label them on.

    For example: `pointel suggest parts/ --count 30 --out parts/labels.csv`

    Args:
        data: A folder or table of shapes.
        out: The label table to write or extend. Its labels are kept, and guide the picks.
        count: How many to pick.
        model: A run whose doubts are to guide the picks.
        category: The shapes' object category, for a segmenter that knows several.
        skip_bad: Leave out unreadable files, rather than stop.
    """
    keywords = {"model": model, "objects": objects, "category": category, "skip_bad": skip_bad}
    rows = pointel.suggest(data, count, out, **keywords, **given_with_size(settings))  # type: ignore[arg-type]
    emit(rows, json, _suggested)


@command(sort_key=1.5)
def cluster(
    data: Path,
    /,
    *,
    out: Path,
    clusters: int | None = None,
    model: Path = Path("builtin"),
    objects: Objects = None,
    skip_bad: bool = False,
    settings: Load = None,
    json: Json = False,
) -> None:
    """Group shapes that look alike, and write a page to name the groups on.

    For example: `pointel cluster parts/ --out clusters.csv`

    Args:
        data: A folder or table of shapes.
        out: The table to write.
        clusters: How many groups to make. Default: judged from the shapes.
        model: A run whose features to group by.
        skip_bad: Leave out unreadable files, rather than stop.
    """
    keywords = {"model": model, "objects": objects, "skip_bad": skip_bad}
    rows = pointel.cluster(data, clusters, out, **keywords, **given_with_size(settings))  # type: ignore[arg-type]
    emit(rows, json, _clustered)


def _suggested(rows: list[Row]) -> Lines:
    columns = [name for name in ("file", "object", "guess") if any(name in row for row in rows)]
    cells = ([row.get(name, "") for name in columns] for row in rows)
    return text_table(columns, cells, left=len(columns))


def _clustered(rows: list[Row]) -> Lines:
    names = defaultdict(list)
    for row in rows:
        own = f"#{row['object']}" if "object" in row else ""
        names[row["cluster"]].append(Path(row["file"]).name + own)
    cells = ([number, f"{len(own):,}", abridged(own, 3)] for number, own in sorted(names.items()))
    return text_table(["cluster", "shapes", "such as"], cells, left=3)
