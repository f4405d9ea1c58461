"""Find the file that a table's row means, however its path is written."""

import filecmp
import os
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pointel.data.layouts import walk
from pointel.errors import PointelError

Key = tuple[str, ...]


class Located(NamedTuple):
    """The files that a path may mean: one, none if it is missing, or several if it is ambiguous.

    Attributes:
        names: Their paths, relative to the table's folder if they lie in it.
        is_literal: Whether the path leads to the file as it is written.
    """

    names: list[str]
    is_literal: bool


def normalised(path: str) -> str:
    """With forward slashes, and without `./` or doubled separators."""
    return posixpath.normpath(path.replace("\\", "/"))


class Locator:
    """Matches the paths in a table to the files under its folder.

    A path that leads to a file means that file. Any other is compared by its end with the files
    under the folder, in any letter case and with or without its suffix.

    Args:
        folder: The table's folder.
        shapes: The shapes under it, if the folder is the data set. A path to a link or an exact
            copy of one of them, as in the folder that this one was copied from, then means it.
    """

    def __init__(self, folder: Path, shapes: Sequence[str] | None = None) -> None:
        self._folder, self._given = str(folder), shapes
        self._listed = set(shapes or ())
        self._real = os.path.realpath(folder)
        self._files_in: dict[str, tuple[str, set[str]]] = {}

    def locate(self, paths: Sequence[str]) -> list[Located]:
        """What each of a table's `normalised` paths means."""
        found = list(map(self._locate, paths))
        if any(located.names for located in found):
            return found
        # The files were sorted into other folders. That is only assumed when no path fits, as a
        # row whose file was deleted must not label its namesake in another folder.
        return [Located(self._sharing_an_end(path), False) for path in paths]

    def _locate(self, path: str) -> Located:
        if path in self._listed:
            return Located([path], True)
        if not (name := self._existing(path)):
            return Located(self._contained(path), False)
        if self._given is not None and name not in self._listed:
            copies = (other for other in self._contained(path) if self._are_equal(other, name))
            name = next(copies, None) or self._by_real_path.get(self._real_path(name), name)
        return Located([name], True)

    def _existing(self, path: str) -> str | None:
        """Its name, if the path leads to a file. Listing each folder once beats a stat a row."""
        parent, file = path[: (cut := path.rfind("/") + 1)], path[cut:]
        if parent not in self._files_in:
            full, files = Path(self._folder, parent), set()
            with suppress(OSError, ValueError):
                files = {item.name for item in os.scandir(full) if not walk.is_folder(item)}
            self._files_in[parent] = self._relative(parent) if files else parent, files
        prefix, files = self._files_in[parent]
        return prefix + file if file in files else None

    def _relative(self, parent: str) -> str:
        """A folder with its final slash, as seen from the table's if it lies within that."""
        if parent.startswith("..") or Path(parent).is_absolute():
            full = Path(os.path.normpath(Path(self._folder, parent).absolute()))
            for path, root in (full, Path(self._folder).absolute()), (full.resolve(), self._real):
                if path.is_relative_to(root):
                    return "".join(f"{part}/" for part in path.relative_to(root).parts)
        return parent

    def _contained(self, path: str) -> list[str]:
        """The files whose names end with the whole path, or else are its longest end."""
        key = _key(path)
        if names := self._by_end.get(key):
            whole = [name for name in names if name.count("/") == len(key) - 1]
            return _best_spelled(path, whole or names)
        for start in range(1, len(key)):
            # A missing nut/a.ply is not a.ply, if nut is one of the folders here.
            if (names := self._by_name.get(key[start:])) and key[start - 1] not in self._subfolders:
                return _best_spelled(path, names)
        return []

    def _sharing_an_end(self, path: str) -> list[str]:
        key = _key(path)
        ends = (self._by_end.get(key[start:]) for start in range(len(key)))
        return _best_spelled(path, next(filter(None, ends), []))

    def _are_equal(self, first: str, second: str) -> bool:
        with suppress(OSError):
            return filecmp.cmp(Path(self._folder, first), Path(self._folder, second))
        return False

    def _real_path(self, name: str) -> str:
        return os.path.realpath(Path(self._folder, name))

    @cached_property
    def _shapes(self) -> Sequence[str]:
        with suppress(PointelError):  # the rows are then reported as missing files
            return walk.find(Path(self._folder)).shapes if self._given is None else self._given
        return []

    @cached_property
    def _subfolders(self) -> set[str]:
        return {key[0] for key in self._by_name if len(key) > 1} - {*_key(Path(self._real).name)}

    @cached_property
    def _by_name(self) -> dict[Key, list[str]]:
        names = defaultdict(list)
        for name in self._shapes:
            *folders, file = _key(name)
            for last in file, file.rpartition(".")[0]:
                names[*folders, last].append(name)
        return dict(names)

    @cached_property
    def _by_end(self) -> dict[Key, list[str]]:
        names: dict[Key, list[str]] = defaultdict(list)
        for key, alike in self._by_name.items():
            for start in range(len(key)):
                names[key[start:]] += alike
        return dict(names)

    @cached_property
    def _by_real_path(self) -> dict[str, str]:
        return {self._real_path(name): name for name in self._shapes}


def _key(path: str) -> Key:
    return tuple(unicodedata.normalize("NFC", path).casefold().split("/"))


def _best_spelled(path: str, names: list[str]) -> list[str]:
    """Among files that differ in letter case alone, the one that is spelled as in the path."""
    if len(names) < 2 or len(set(map(_key, names))) > 1:
        return names
    file = posixpath.basename(path)
    exact = [n for n in names if file in (own := posixpath.basename(n), own.rpartition(".")[0])]
    return exact or names
