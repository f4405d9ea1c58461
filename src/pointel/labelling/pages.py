"""The offline pages on which shapes are labelled, and clusters named."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pointel.data.cache import digest, text_digest
from pointel.data.dataset import Dataset
from pointel.errors import PointelError
from pointel.labelling.table import Draft, LabelFile
from pointel.reporting import drawing
from pointel.reporting.page import asset, write_page
from pointel.runtime.run_dir import is_own_page

_MOST_PICTURES, _MOST_IN_CLUSTER, _LEAST_IN_CLUSTER = 600, 14, 2


def require_free(table: Path) -> None:
    if (page := table.with_suffix(".html")).exists() and not is_own_page(page):
        raise PointelError(f"{page}: is in the way of this table's page; choose another --out")


def write_suggestions(
    table: LabelFile,
    dataset: Dataset,
    picks: list[int],
    guesses: Sequence[str | None],
    classes: Sequence[str],
) -> Path:
    draft, places = table.draft(dataset.entries[row] for row in picks)
    items = [
        {"id": _id(dataset, [row]), "rows": [place], "guess": guess}
        for row, place, guess in zip(picks, places, guesses)
    ]
    work = {"items": items, "classes": sorted(set(classes)), "name": table.path.name}
    return _write(table.path, "suggest.html", dataset, picks, draft, work, table.has_labels)


def write_clusters(
    table: Path, draft: Draft, dataset: Dataset, rows: np.ndarray, clusters: np.ndarray
) -> Path:
    """`rows` and their `clusters` are in the draft's order, with typical shapes first."""
    members = np.split(np.arange(len(rows)), np.flatnonzero(np.diff(clusters)) + 1)
    most = int(np.clip(_MOST_PICTURES // len(members), _LEAST_IN_CLUSTER, _MOST_IN_CLUSTER))
    # From the most typical to the least, so that a mixed cluster shows as one.
    shown = [m[np.linspace(0, len(m) - 1, min(most, len(m))).round().astype(int)] for m in members]
    items = [
        {
            "id": _id(dataset, rows[own]),
            "rows": [1 + at for at in own.tolist() if isinstance(draft.rows[1 + at], list)],
        }
        for own in members
    ]
    classes = (
        {entry.label for entry in dataset.entries if entry.label} if _has_labels(draft) else ()
    )
    work = {"items": items, "classes": sorted(classes), "name": f"{table.stem}-labelled.csv"}
    sizes = [(len(own), len(some)) for own, some in zip(members, shown)]
    pictured = rows[np.concatenate(shown)].tolist()
    return _write(table, "cluster.html", dataset, pictured, draft, work, True, clusters=sizes)


def _id(dataset: Dataset, rows: Sequence[int] | np.ndarray) -> str:
    """The same for the same shapes, on any page."""
    return f"{digest(np.sort(dataset.cache.digests[np.asarray(rows)])):x}"


def _has_labels(draft: Draft) -> bool:
    return any(isinstance(row, str) for row in draft.rows[1:])


def _write(
    table: Path,
    template: str,
    dataset: Dataset,
    rows: list[int],
    draft: Draft,
    work: dict[str, Any],
    is_editable: bool,
    **values: Any,
) -> Path:
    points = dataset.cache.take(np.array(rows))
    # The browser keeps the labels under the table's key, and the steps to undo for this page alone.
    keys = {"key": str(table.resolve()), "page": repr([item["id"] for item in work["items"]])}
    keys = {name: f"{text_digest(text):x}" for name, text in keys.items()}
    embedded = {
        "clouds": [drawing.cloud(each) for each in points],
        "colours": {},
        "pose": [drawing.AZIMUTH, drawing.ELEVATION],
        "work": work | draft._asdict() | keys,
    }
    write_page(
        page := table.with_suffix(".html"),
        template,
        [asset("viewer.js"), *[asset("labelling.js")] * is_editable],
        title=table.name,
        saved_name=work["name"],
        tiles=[(dataset.entries[r].name, drawing.picture(each)) for r, each in zip(rows, points)],
        is_editable=is_editable,
        embedded=embedded,
        **values,
    )
    return page
