"""Write a file so that a crash or a full disk leaves the old one whole."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from pointel.errors import PointelError


@contextmanager
def writing(path: Path, remedy: str | None = None) -> Iterator[None]:
    """Turns a failure to write at `path` into a message, by default with a remedy for its cause."""
    try:
        yield
    except OSError as error:
        remedy = remedy or (
            "check its permissions, close any program that has it open, or choose another place"
            if isinstance(error, PermissionError)
            else "free some space or choose another place"
        )
        raise PointelError(f"{path}: cannot write: {error.strerror or error}; {remedy}") from None


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that replaces `path`, and keeps its permissions, once it is complete and on disk."""
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove(partial)  # left by a killed process, perhaps another user's
        try:
            with partial.open("wb") as file:
                with suppress(OSError):  # there is no old file, or its disk has no permissions
                    shutil.copymode(path, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            _remove(partial)


def _remove(partial: Path) -> None:
    try:
        partial.unlink(missing_ok=True)
    except PermissionError:  # Windows deletes no read-only file, which it is if the old one was
        partial.chmod(stat.S_IWRITE)
        partial.unlink()


def write_text(path: Path, text: str) -> None:
    """Writes UTF-8 through `replacing`, with line ends as they are."""
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))
