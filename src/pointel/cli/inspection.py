"""The command that says what pointel reads."""

import sys
from pathlib import Path

import pointel
from pointel.cli.app import Json, Objects, command
from pointel.cli.output import Lines, Row, emit
from pointel.utils.logging import abridged


@command(sort_key=1)
def inspect(path: Path, /, *, objects: Objects = None, json: Json = False) -> None:
    """Say what was read from a file or a data set, and what is wrong with it.

    Args:
        path: A file, a folder of shapes, or a table of files and labels.
    """
    report = pointel.inspect(path, objects=objects)
    emit([report], json, _lines)
    if report.get("problems") or report.get("unreadable"):
        sys.exit(1)


def _lines(rows: list[Row]) -> Lines:
    (report,) = rows
    errors = ("problems", "unreadable")
    for key, value in report.items():
        title = key.replace("_", " ")
        if not value:
            continue
        if key in errors or key.startswith("identical_"):
            yield f"{title} ({len(value):,}):"
            yield from (f"  {item if key in errors else ' = '.join(item)}" for item in value)
        elif key == "identical":
            yield f"identical shapes: {abridged([' = '.join(same) for same in value])}"
        elif key == "left_out_by_file":
            files = [f"{name} ({sum(counts.values()):,})" for name, counts in value.items()]
            yield f"outliers or withheld points are left out of: {abridged(files, 20)}"
        elif key == "imbalance":
            yield f"imbalance: the largest class is {value:.1f} times the smallest"
        elif isinstance(value, dict):
            yield f"{title}: " + ", ".join(f"{name} {count:,}" for name, count in value.items())
        else:
            yield f"{title}: {abridged(value, 20) if isinstance(value, list) else value}"
