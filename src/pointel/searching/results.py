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


def saved(
    out: str | os.PathLike[str] | None,
    index: Index,
    queries: list[Source] | None,
    find: Callable[[], list[Matches]],
) -> list[Matches]:
    """`find()`, also written to `out`. Without `queries`, it finds groups of near-duplicates."""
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
        {"name": m.name, "score": m.score, "path": m.path, **_object(m)} for m in result.matches
    ]
    return {"query": result.query, **_object(result), "matches": matches}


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
            for result in results
            for rank, match in enumerate(as_row(result)["matches"], 1)
        )
        write_text(out, as_csv(rows, ["query", "rank", "name", "score", "path"]))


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
            Pictured(m.name, m.score, points(stored, index.source(m.row)), m.path) for m in shown
        ]
        groups.append([Pictured(result.query, None, first, result.path), *pictured])
        room -= len(groups[-1])
    write_matches(out, "Near-duplicates" if queries is None else "Similar shapes", groups)
