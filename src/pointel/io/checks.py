"""The limits and refusals that all readers share."""

import importlib
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

import numpy as np

from pointel.errors import PointelError

MAX_POINTS = 500_000_000
MAX_FACES = 200_000_000


def damaged(cause: str) -> PointelError:
    return PointelError(f"{cause}. The file is damaged or in another format: export it again.")


def check_limits(points: int = 0, faces: int = 0) -> None:
    for count, limit, things in (points, MAX_POINTS, "points"), (faces, MAX_FACES, "faces"):
        if count < 0:
            raise damaged(f"it declares {count} {things}")
        if count > limit:
            raise PointelError(
                f"it declares {count:,} {things}, past the limit of {limit:,}. "
                "Thin or split it; if it is not that large, its header is damaged."
            )


def check_complete(declared: int, held: int, things: str) -> None:
    if held < declared:
        raise PointelError(
            f"truncated: it declares {declared:,} {things} but holds {max(held, 0):,}. "
            "Copy or export it again."
        )


def check_exact(declared: int, held: int, things: str) -> None:
    check_complete(declared, held, things)
    if held > declared:
        raise damaged(f"it declares {declared:,} {things} but holds {held:,}")


def import_extra(module: str, extra: str, subject: str, note: str = "") -> ModuleType:
    """A library that only an optional extra of pointel installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise PointelError(
            f'{subject} is read with {module}. Install it with: pip install "pointel[{extra}]"'
            + note
        ) from error


@contextmanager
def opening(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Turn whatever goes wrong with this file into a PointelError that starts with its path."""
    try:
        file = Path(path)
        status = file.stat()
        if not stat.S_ISREG(status.st_mode):
            kind = "a folder" if file.is_dir() else "a pipe or device"
            raise PointelError(f"it is {kind}. Give a file.")
        if status.st_size == 0:
            raise PointelError("the file is empty. Copy or export it again.")
        with np.errstate(all="ignore"):  # files may hold NaN and infinity
            yield file
    except BaseException as error:
        # A panic in the Rust LAZ decoder is not an Exception, and its class cannot be imported.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise PointelError(f"{os.fspath(path)}: {_explain(error)}") from error


def _explain(error: BaseException) -> str:
    match error:
        case PointelError():
            return str(error)
        case FileNotFoundError() | NotADirectoryError():
            return "no such file. Check the path."
        case OSError(strerror=str(cause)):
            return f"cannot be read ({cause}). Check its permissions and its drive."
        case MemoryError():
            return "it does not fit in memory. Thin or split it."
    detail = str(error).strip().partition("\n")[0][:200]
    return str(damaged(f"cannot be parsed ({type(error).__name__}: {detail})"))
