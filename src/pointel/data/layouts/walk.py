"""Find the files under a folder, and tell shapes from pictures and other files."""

import os
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pointel import io
from pointel.data.layouts import hdf5
from pointel.errors import PointelError
from pointel.utils.logging import abridged, logger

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
    ignored: list[str]
    folders: list[str]


def suffix(name: str) -> str:
    return name[name.rfind(".") :].lower()


def find(root: Path) -> Found:
    """Every visible file and folder under `root`, by kind."""
    found, texts = Found([], [], [], [], []), defaultdict(list)
    for name in _walk(root):
        kind = suffix(name)
        if kind in (".seg", ".label") or PART_NAMES.fullmatch(name):  # read with their shapes
            continue
        if name.endswith("/"):
            found.folders.append(name)
        elif kind in _PROSE_SUFFIXES and not _PROSE_NAME.fullmatch(name.rpartition("/")[2]):
            texts[name.count("/"), kind].append(name)
        elif kind not in _PROSE_SUFFIXES and io.is_shape_file(f"{root}/{name}"):
            found.shapes.append(name)
        elif kind in hdf5.SUFFIXES:
            found.sets.append(name)
        elif kind != ".npy":  # which is a field of the shape beside it
            (found.pictures if kind in io.IMAGE_SUFFIXES else found.ignored).append(name)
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
            (found.shapes if is_shape else found.ignored).append(name)
    return Found(*map(sorted, found))


def holds_shapes(folder: Path) -> bool:
    """Whether a folder can be listed, and has a shape directly in it."""
    try:
        names = [file.name for file in folder.iterdir() if not file.name.startswith(".")]
    except OSError:
        return False
    return any(
        bool(first_lines(folder / name)) and holds_numbers(folder / name)
        if suffix(name) in _PROSE_SUFFIXES
        else suffix(name) in hdf5.SUFFIXES or io.is_shape_file(f"{folder}/{name}")
        for name in names
    )


def is_table(file: Path) -> bool:
    """Whether a text file has a header with a column of files."""
    rows = (re.split(rb"[,;|\t]", line.lower()) for line in first_lines(file)[:10])
    names = (re.sub(rb"[^a-z0-9]", b"", cell) for row in rows if len(row) > 1 for cell in row)
    return not _FILE_COLUMNS.isdisjoint(names)


def holds_numbers(file: Path) -> bool:
    """Whether half of a text file's first lines could be points, as when it is empty."""
    lines = first_lines(file)
    numeric = sum(bool(_THREE_NUMBERS.search(line)) for line in lines)
    return 2 * numeric >= len(lines) and not is_table(file)


def first_lines(file: Path) -> list[bytes]:
    """The starts of the lines in a text file's first 4 kB, without empty ones."""
    try:
        with file.open("rb") as opened:
            start = opened.read(4096).replace(b"\0", b"")
    except OSError:
        return []
    return [line[:200] for line in start.splitlines() if line.strip(b" \t,;")]


def is_folder(item: os.DirEntry[str]) -> bool:
    """A link that leads round in a circle counts as a file, and is reported if it is read."""
    try:
        return item.is_dir()
    except OSError:
        return False


def _walk(root: Path) -> Iterator[str]:
    """Each folder is entered once: under its own name, or else through the first link to it."""
    real_root, seen, repeats = Path(os.path.realpath(root)), set(), []
    waiting = deque([(str(root), "")])
    while waiting:
        folder, prefix = waiting.popleft()
        real = os.path.realpath(folder)
        if real in seen or (prefix and real_root.is_relative_to(real)):
            repeats.append(prefix)
            continue
        seen.add(real)
        try:
            items = list(os.scandir(folder))
        except OSError as error:
            raise PointelError(f"{folder}: cannot be listed: {error.strerror}") from None
        if prefix:
            yield prefix
        subfolders = []
        for item in items:
            if item.name.startswith((".", "~$")) or item.name in _SYSTEM_FOLDERS:
                continue
            if is_folder(item):
                subfolders.append(item)
            else:
                yield prefix + item.name
        for item in sorted(subfolders, key=lambda item: item.name):
            add = waiting.append if item.is_symlink() else waiting.appendleft
            add((item.path, f"{prefix}{item.name}/"))
    if repeats:
        logger.info(
            f"Passed over, as they link to folders that are read already: {abridged(repeats)}"
        )
