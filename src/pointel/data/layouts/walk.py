"""Find the files under a folder, and tell shapes from pictures and strays."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pointel import io
from pointel.data.layouts import hdf5
from pointel.errors import PointelError

_PROSE_SUFFIXES = {".txt", ".csv"}  # these hold notes and tables as often as points
_PROSE_NAME = re.compile(r"(read_?me.*|licen[cs]e|copying|notice|changelog|notes?)\.\w+", re.I)
PART_NAMES = re.compile(r"part[-_ ]?names\.(csv|tsv|txt)", re.I)
_THREE_NUMBERS = re.compile(
    rb"(?:(?:^|[\s,;|])[\s\"]*[-+]?[.,]?\d[\d.]*(?:[eE][-+]?\d+)?\"?){3}(?:$|[\s,;|])"
)
_FILE_COLUMNS = {b"file", b"filename", b"filepath", b"path"}
_SYSTEM_FOLDERS = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN"}


class Found(NamedTuple):
    """Sorted names relative to the folder, with / between their parts and after a folder's."""

    shapes: list[str]
    sets: list[str]
    pictures: list[str]
    strays: list[str]
    folders: list[str]


def suffix(name: str) -> str:
    return name[name.rfind(".") :].lower()


def find(root: Path) -> Found:
    found, texts = Found([], [], [], [], []), defaultdict(list)
    for name in _walk(str(root), "", frozenset()):
        kind = suffix(name)
        if kind == ".seg" or PART_NAMES.fullmatch(name):  # read with the shapes that they label
            continue
        if name.endswith("/"):
            found.folders.append(name)
        elif kind in _PROSE_SUFFIXES and not _PROSE_NAME.fullmatch(name.rpartition("/")[2]):
            texts[name.count("/"), kind].append(name)
        elif kind in io.SUFFIXES and kind not in _PROSE_SUFFIXES:
            found.shapes.append(name)
        elif kind in hdf5.SUFFIXES:
            found.sets.append(name)
        else:
            (found.pictures if kind in io.IMAGE_SUFFIXES else found.strays).append(name)
    others = Counter(name.count("/") for name in found.shapes)
    for (depth, _), names in texts.items():
        # Where text is the set's own format, a text file with no points is a bad file, not a note.
        sample = sorted(names)[:: len(names) // 9 + 1]
        own_format = len(names) > others[depth] and (
            2 * sum(holds_numbers(root / name) for name in sample) > len(sample)
        )
        for name in names:
            if own_format:
                is_shape = depth > 0 or not is_table(root / name)
            else:
                is_shape = holds_numbers(root / name)
            (found.shapes if is_shape else found.strays).append(name)
    return Found(*map(sorted, found))


def holds_shapes(folder: Path) -> bool:
    """Whether a folder can be listed, and has a shape directly in it."""
    try:
        names = [file.name for file in folder.iterdir() if not file.name.startswith(".")]
    except OSError:
        return False
    return any(
        bool(_first_lines(folder / name)) and holds_numbers(folder / name)
        if suffix(name) in _PROSE_SUFFIXES
        else suffix(name) in io.SUFFIXES | hdf5.SUFFIXES
        for name in names
    )


def is_table(file: Path) -> bool:
    """Whether a text file has a header with a column of files."""
    rows = (re.split(rb"[,;|\t]", line.lower()) for line in _first_lines(file)[:10])
    names = (re.sub(rb"[^a-z0-9]", b"", cell) for row in rows if len(row) > 1 for cell in row)
    return not _FILE_COLUMNS.isdisjoint(names)


def holds_numbers(file: Path) -> bool:
    """Whether half of a text file's first lines could be points, as when it is empty."""
    lines = _first_lines(file)
    numeric = sum(bool(_THREE_NUMBERS.search(line)) for line in lines)
    return 2 * numeric >= len(lines) and not is_table(file)


def _first_lines(file: Path) -> list[bytes]:
    try:
        with file.open("rb") as opened:
            start = opened.read(4096).replace(b"\0", b"")
    except OSError:
        return []
    return [line[:200] for line in start.splitlines() if line.strip(b" \t,;")]


def _walk(folder: str, prefix: str, above: frozenset[str]) -> Iterator[str]:
    try:
        items = list(os.scandir(folder))
    except OSError as error:
        raise PointelError(f"{folder}: cannot be listed: {error.strerror}") from None
    above |= {os.path.realpath(folder)}
    for item in items:
        if item.name.startswith((".", "~$")) or item.name in _SYSTEM_FOLDERS:
            continue
        if not item.is_dir():
            yield prefix + item.name
        elif os.path.realpath(item.path) not in above:  # or else a link back up the tree
            yield f"{prefix}{item.name}/"
            yield from _walk(item.path, f"{prefix}{item.name}/", above)
