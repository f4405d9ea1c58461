"""Save search results as a picture page, a table or JSON."""

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pointel.data.entry import Entry
from pointel.data.inputs import Source, refuse_to_overwrite
from pointel.errors import PointelError
from pointel.inference.model import Model
from pointel.searching.index import Index, Match, Matches
from pointel.utils.csv import as_csv
from pointel.utils.fs import write_text
from pointel.utils.logging import logger

_SUFFIXES = ".html", ".csv", ".json"
_MOST_PICTURES = 1000
_SIDES = "length", "width", "height"
_QUERY_SIDES = tuple(f"query_{side}" for side in _SIDES)


def saved(
    out: str | os.PathLike[str] | None,
    index: Index,
    queries: list[Source] | None,
    find: Callable[[], list[Matches]],
) -> list[Matches]:
    """`find()`, also written to `out`. Without `queries`, it finds groups of duplicates."""
    if out is None:
        return find()
    if (out := Path(out)).suffix.lower() not in _SUFFIXES:
        raise PointelError(f"{out}: matches are saved as {', '.join(_SUFFIXES)}; name one")
    if out.exists():
        indexed = [Source(path, Entry(path, path)) for path in index.files()]
        refuse_to_overwrite([out], [*(queries or []), *indexed])
    _save(out, index, results := find(), queries)
    logger.info(f"Wrote {out}")
    return results


def as_row(result: Matches) -> dict[str, Any]:
    """A result as it is written in JSON."""
    matches = [
        {"name": m.name, "score": m.score, "path": m.path, **_object(m), **_measured(m)}
        for m in result.matches
    ]
    size = {"dimensions": list(result.dimensions)} if result.dimensions else {}
    return {"query": result.query, **_object(result), **size, "matches": matches}


def describe_copy(row: dict[str, Any]) -> str:
    """The measurements in a row of `as_row`, or in one of its matches, as text."""
    parts = [" x ".join(f"{float(f'{side:.4g}'):g}" for side in row.get("dimensions", []))]
    if "distance" in row:
        # Alignment leaves a trace of rounding even between exact copies.
        is_zero = row["distance"] < 1e-5 * row.get("dimensions", [0])[0]
        parts.append(f"distance {0 if is_zero else float(format(row['distance'], '.2g')):g}")
        parts.append(f"scale {row['scale']:.4g}" if row["scale"] != 1 else "")
        parts.append("mirrored" if row["mirrored"] else "")
    return ", ".join(filter(None, parts))


def _measured(match: Match) -> dict[str, Any]:
    if match.distance is None:
        return {}
    size = {"dimensions": list(match.dimensions)} if match.dimensions else {}
    return {**size, "distance": match.distance, "scale": match.scale, "mirrored": match.mirrored}


def _object(shape: Match | Matches) -> dict[str, Any]:
    return {} if shape.object is None else {"object": shape.object}


def _save(
    out: Path, index: Index, results: Sequence[Matches], queries: Sequence[Source] | None
) -> None:
    if out.suffix.lower() == ".html":
        _save_page(out, index, results, queries)
    elif out.suffix.lower() == ".json":
        write_text(out, json.dumps(list(map(as_row, results)), indent=2) + "\n")
    else:
        rows = (
            {"query": result.query, "rank": rank, **match}
            | dict(zip(_SIDES, match.get("dimensions", [])))
            | dict(zip(_QUERY_SIDES, result.dimensions or []))
            for result in results
            for rank, match in enumerate(as_row(result)["matches"], 1)
        )
        columns = ["query", "rank", "name", "score", "path", "distance"]
        if queries is None:
            columns += ["scale", "mirrored", *_SIDES, *_QUERY_SIDES]
        write_text(out, as_csv(rows, columns))


def _save_page(
    out: Path, index: Index, results: Sequence[Matches], queries: Sequence[Source] | None
) -> None:
    from pointel.reporting import Pictured, write_matches

    def points(model: Model, source: Source) -> np.ndarray | None:
        prepared = model.prepare([source], lambda *_: None)
        return prepared[0, :, :3] if len(prepared) else None

    stored, asked, room = index.stored_model(), dict(queries or []), _MOST_PICTURES
    groups: list[list[Pictured]] = []
    for result in results:
        if room <= 1:
            logger.info(
                f"The page shows the first {len(groups):,} of {len(results):,}; .csv holds them all"
            )
            break
        if result.row is None:
            first = points(index.model, Source(result.query, asked[result.query]))
        else:
            first = points(stored, index.source(result.row))
        shown = result.matches[:_MOST_PICTURES]
        pictured = [
            Pictured(
                m.name,
                m.score,
                points(stored, index.source(m.row)),
                m.path,
                describe_copy(_measured(m)),
            )
            for m in shown
        ]
        size = describe_copy({"dimensions": result.dimensions or []})
        groups.append([Pictured(result.query, None, first, result.path, size), *pictured])
        room -= len(groups[-1])
    write_matches(out, "Duplicates" if queries is None else "Similar shapes", groups)
