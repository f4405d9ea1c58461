"""The lists of class and shape names that come with benchmark sets."""

from pathlib import Path

from pointel.errors import PointelError


def read_names(path: Path) -> list[str]:
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise PointelError(f"{path}: cannot be read as a UTF-8 list of names: {error}") from None
    return [line.strip() for line in lines if line.strip()]
