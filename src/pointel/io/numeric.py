"""Numbers out of text, for every text format."""

import io
import re
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from pointel.io.checks import check_complete, damaged
from pointel.kernels import dispatch

# Below this, NumPy takes a small part of the time that importing Numba would.
LARGE_BYTES = 2_000_000


def parse_table(text: bytes | memoryview, separator: str | None = None) -> np.ndarray:
    """Float64 [N, C] from lines of C numbers; a ValueError for anything else.

    A separator of None means any run of blanks.
    """

    def with_numpy(lines: bytes | memoryview) -> np.ndarray:
        return np.loadtxt(io.BytesIO(lines), delimiter=separator, comments=None, ndmin=2)

    first = re.search(rb"\S[^\n]*", text)
    if first is None:
        return np.empty((0, 0))
    if len(text) < LARGE_BYTES or not (kernels := dispatch.load("decimals")):
        return with_numpy(text)
    width = len(bytes(first[0]).split(separator.encode() if separator else None))
    return kernels.parse_large(text, separator, width, with_numpy)


def parse_rows(text: bytes) -> tuple[np.ndarray, np.ndarray]:
    """All the numbers in lines of any length, and how many each line that is not blank has.

    Blanks separate them, so a comma is a decimal mark, as programs in many locales write it.
    """
    if b"," in text:
        text = text.replace(b",", b".")
    try:
        table = parse_table(text)
        return table.ravel(), np.full(len(table), table.shape[1])
    except ValueError:
        lengths = np.array([len(line.split()) for line in text.splitlines()])
    try:
        return np.fromiter(map(float, text.split()), np.float64), lengths[lengths > 0]
    except ValueError as error:
        raise damaged(f"a value is not a number ({str(error)[:80]})") from error


def parse_records(text: bytes, width: int, things: str) -> np.ndarray:
    """Float64 [N, width] from lines that must each hold `width` numbers."""
    values, lengths = parse_rows(text)
    if len(wrong := np.flatnonzero(lengths != width)):
        raise damaged(
            f"row {wrong[0] + 1} of its {things} has {lengths[wrong[0]]} values, not {width}"
        )
    return values.reshape(-1, width)


def as_declared(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Parsed text in its declared integer type, where that loses nothing."""
    if dtype.kind != "f" and np.array_equal(cast := values.astype(dtype), values):
        return cast
    return values


def unix_lines(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text


def header_lines(file: BinaryIO) -> Iterator[bytes]:
    """Lines that may be followed by binary data, so that the file is always left just after one.

    The first line tells whether they end in CR alone, as some CAD programs write them.
    """
    start = file.read(256)
    file.seek(0)
    if not re.match(rb"[^\r\n]*\r[^\r\n]", start):
        yield from iter(file.readline, b"")
        return
    while block := file.read(4096):
        line, _, rest = block.partition(b"\r")
        file.seek(-len(rest), io.SEEK_CUR)
        yield line


class Lines:
    """Hands out the lines that are not blank, a declared number at a time."""

    def __init__(self, text: bytes) -> None:
        self._text = re.sub(rb"\n\s*\n", b"\n", unix_lines(text).strip(b" \t\n\0\x1a"))
        breaks = np.flatnonzero(np.frombuffer(self._text, np.uint8) == ord("\n"))
        self._starts = np.r_[0, breaks + 1, len(self._text)]
        self.left = len(breaks) + 1 if self._text else 0

    def take(self, count: int, things: str) -> bytes:
        check_complete(count, self.left, things)
        first = len(self._starts) - 1 - self.left
        self.left -= count
        return self._text[self._starts[first] : self._starts[first + count]]

    def finish(self) -> None:
        if self.left:
            raise damaged(f"it holds {self.left:,} more lines than it declares")
