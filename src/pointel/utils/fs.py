"""Write a file so that a crash or a full disk leaves the old one whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from pointel.errors import PointelError


@contextmanager
def writing(path: Path, remedy: str = "free some space or choose another place") -> Iterator[None]:
    """Turns a failure to write at `path` into a message."""
    try:
        yield
    except OSError as error:
        raise PointelError(f"{path}: cannot write: {error.strerror or error}; {remedy}") from None


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete and on disk."""
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))
