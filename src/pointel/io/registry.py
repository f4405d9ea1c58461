"""The table of file formats, and reading through it. It knows no format by name."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pointel.errors import PointelError
from pointel.io.checks import check_limits, opening
from pointel.io.labelled import Labelled
from pointel.io.shape import Shape

Reader = Callable[[Path], Shape]
Writer = Callable[[BinaryIO, Labelled], None]


class Format(NamedTuple):
    """See `register_format`."""

    read: Reader
    recognise: Callable[[str], bool] | None
    companions: Callable[[str], list[str]] | None


FORMATS: dict[str, Format] = {}
WRITERS: dict[str, Writer] = {}
# Views of the tables, so that they also show a format that is registered later.
SUFFIXES, LABELLED_SUFFIXES = FORMATS.keys(), WRITERS.keys()


def register_format(
    suffixes: str | Iterable[str],
    read: Reader,
    write: Writer | None = None,
    *,
    recognise: Callable[[str], bool] | None = None,
    companions: Callable[[str], list[str]] | None = None,
) -> None:
    """Add a file format to `read`, to the search of folders and, with `write`, to labelled output.

    Args:
        suffixes: one or several, such as ".xyz". A later registration replaces an earlier one.
        read: makes a `Shape` from a path. Whatever it raises becomes a `PointelError`.
        write: writes a `Labelled` shape to an open binary file.
        recognise: for a suffix that other files have too, whether a file in a folder is a shape.
        companions: the other files that `read` uses for a path, so that caches notice a change.
    """
    for suffix in [suffixes] if isinstance(suffixes, str) else suffixes:
        suffix = "." + suffix.lower().removeprefix(".")
        FORMATS[suffix] = Format(read, recognise, companions)
        if write is not None:
            WRITERS[suffix] = write


def has_added_formats() -> bool:
    """Whether any reader comes from outside this package."""
    modules = (getattr(each.read, "__module__", "") for each in FORMATS.values())
    return not all(module.startswith("pointel.io.") for module in modules)


def is_shape_file(path: str) -> bool:
    """Whether a file that was found in a folder is a shape. Most suffixes settle it unopened."""
    found = _format_of(path)
    return found is not None and (found.recognise is None or found.recognise(path))


def companion_files(path: str) -> list[str]:
    """The other files on which what `read` gives for this one depends."""
    found = _format_of(path)
    return found.companions(path) if found and found.companions else []


def read(path: str | os.PathLike[str]) -> Shape:
    """Read a point cloud or a mesh: the file's own rows, in its own order and coordinates.

    Args:
        path: a file whose suffix, in any letter case, is one of `SUFFIXES`.

    Raises:
        PointelError: for any file that cannot be read. The message starts with the path.
    """
    with opening(path) as file:
        found = _format_of(file.name)
        if found is None:
            raise PointelError(
                f"the suffix {file.suffix!r} is not a known format. "
                f"Convert it to one of {', '.join(sorted(SUFFIXES))}."
            )
        shape = found.read(file)
        if len(shape.points) == 0:
            raise PointelError("it holds no points. Check what was selected for export.")
        check_limits(len(shape.points), 0 if shape.faces is None else len(shape.faces))
        return replace(shape, path=str(file.absolute()))


def _format_of(path: str) -> Format | None:
    return FORMATS.get(path[path.rfind(".") :].lower())
