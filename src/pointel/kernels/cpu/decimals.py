"""Large tables of decimal numbers, parsed on several threads and rounded exactly as `float` does.

Our own, because NumPy's parser is over ten times slower, and Arrow and Polars are large
dependencies that take exactly one separator between columns, where many files pad with spaces.
"""

import os
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np

from pointel.kernels.cpu.jit import cached_kernel, inner_kernel

BLOCK_BYTES = 1_000_000
THREADS = min(8, os.cpu_count() or 1)
NEWLINE, RETURN, TAB, SPACE, PLUS, MINUS, POINT, ZERO, E, N, A = b"\n\r\t +-.0ena"
LOWER_CASE = 32
MAX_DIGITS = 19  # all that 64 bits hold
MAX_EXPONENT = 200  # far from overflow and from subnormal numbers
# Each power of ten as the nearest double and what that leaves over.
POWERS = np.array(
    [
        (float(power), float(power - Fraction(float(power))))
        for power in (Fraction(10) ** each for each in range(-MAX_EXPONENT, MAX_EXPONENT + 1))
    ]
)
# The kernels allocate nothing, and counting references to `text` would double their time.
kernel = cached_kernel(forceinline=True, _nrt=False)


def parse_large(
    text: bytes | memoryview,
    separator: str | None,
    width: int,
    parse_unusual: Callable[[bytes], np.ndarray],
) -> np.ndarray:
    """Float64 [N, width]. A block with anything but plain numbers goes to `parse_unusual`."""
    line_end = re.compile(rb"\n(?!\Z)")
    ends = (line_end.search(text, at) for at in range(BLOCK_BYTES, len(text), BLOCK_BYTES))
    whole = np.frombuffer(memoryview(text).toreadonly(), np.uint8)
    blocks = np.split(whole, sorted({end.end() for end in ends if end}))
    if whole[-1] != NEWLINE:  # the kernel relies on a last line break to stop
        blocks[-1] = np.frombuffer(blocks[-1].tobytes() + b"\n", np.uint8)

    def fill(block: np.ndarray, room: np.ndarray) -> np.ndarray:
        rows = _parse_block(block, ord(separator or " "), room)
        if rows < 0:
            parsed = parse_unusual(block.tobytes())
            if parsed.shape[1] != width:
                raise ValueError("its lines differ in length")
            room[: (rows := len(parsed))] = parsed
        return room[:rows]

    with ThreadPoolExecutor(THREADS) as pool:
        starts = np.cumsum([0, *pool.map(lambda block: np.count_nonzero(block == NEWLINE), blocks)])
        if starts[-1] * width > 4 * len(text):  # do not allocate for one very long line
            return parse_unusual(bytes(text))
        table = np.empty((starts[-1], width))
        rooms = np.split(table, starts[1:-1])
        filled = list(pool.map(fill, blocks, rooms))
    if any(len(part) < len(room) for part, room in zip(filled[:-1], rooms)):  # blank lines
        return np.concatenate(filled)
    return table[: sum(map(len, filled))]


@kernel
def _parse_block(text: np.ndarray, separator: int, table: np.ndarray) -> int:
    """Fill `table`, which has a row for each line break. Returns the rows filled, or -1."""
    at = row = 0
    while at < len(text):
        at = _skip_blanks(text, at, separator)
        if _byte(text, at) != NEWLINE:
            for column in range(table.shape[1]):
                table[row, column], end = _parse_number(text, at)
                if end < 0:
                    return -1
                at = _skip_blanks(text, end, separator)
                if column == table.shape[1] - 1:
                    if _byte(text, at) != NEWLINE:
                        return -1
                elif _byte(text, at) == separator:
                    at = _skip_blanks(text, at + 1, separator)
                elif separator != SPACE or at == end:
                    return -1
            row += 1
        at += 1
    return row


@inner_kernel(_nrt=False)
def _byte(text: np.ndarray, at: int) -> int:
    return text[np.uint64(at)]  # unsigned, so that Numba does not test for a negative index


@inner_kernel(_nrt=False)
def _skip_blanks(text: np.ndarray, at: int, separator: int) -> int:
    while True:
        byte = _byte(text, at)
        ends_line = byte == RETURN and _byte(text, at + 1) == NEWLINE
        if not (byte == SPACE or (byte == TAB and separator != TAB) or ends_line):
            return at
        at += 1


@inner_kernel(_nrt=False)
def _parse_sign(text: np.ndarray, at: int) -> tuple[int, int]:
    byte = _byte(text, at)
    return 1 - 2 * (byte == MINUS), at + ((byte == MINUS) | (byte == PLUS))


@inner_kernel(_nrt=False)
def _parse_digits(text: np.ndarray, at: int, value: np.uint64) -> tuple[np.uint64, int]:
    while ZERO <= _byte(text, at) < ZERO + 10:
        value = value * np.uint64(10) + np.uint64(_byte(text, at) - ZERO)
        at += 1
    return value, at


@inner_kernel(_nrt=False)
def _parse_number(text: np.ndarray, at: int) -> tuple[float, int]:
    """The number and where it ends; -1 for that if it is no number or not surely exact."""
    sign, start = _parse_sign(text, at)
    digits, at = _parse_digits(text, start, np.uint64(0))
    count, exponent = at - start, 0
    if _byte(text, at) == POINT:
        digits, end = _parse_digits(text, at + 1, digits)
        exponent, at = at + 1 - end, end
        count -= exponent
    if count == 0:
        for letter in (N, A, N):
            if _byte(text, start) | LOWER_CASE != letter:
                return 0.0, -1
            start += 1
        return np.nan, start
    while count > MAX_DIGITS and _byte(text, start) in (ZERO, POINT):
        count -= _byte(text, start) == ZERO
        start += 1
    if _byte(text, at) | LOWER_CASE == E:
        power_sign, start = _parse_sign(text, at + 1)
        power, at = _parse_digits(text, start, np.uint64(0))
        if not 0 < at - start < 5:
            return 0.0, -1
        exponent += power_sign * int(np.int64(power))
    if count > MAX_DIGITS or abs(exponent) > MAX_EXPONENT:
        return 0.0, -1
    value = _scaled(digits, exponent)
    return sign * value, at if value >= 0 else -1


@inner_kernel(_nrt=False)
def _scaled(digits: np.uint64, exponent: int) -> float:
    """digits * 10 ** exponent, or -1 if that is too near the middle of two doubles to round."""
    high = float(digits)
    if high < 2.0**53 and -22 <= exponent <= 0:  # both are exact, so only the division rounds
        return high / POWERS[MAX_EXPONENT - exponent, 0]
    # Dekker's product of two pairs of doubles, which is right to about 104 bits.
    low = float(np.int64(digits - np.uint64(high)))
    power, power_low = POWERS[MAX_EXPONENT + exponent, 0], POWERS[MAX_EXPONENT + exponent, 1]
    (a, b), (c, d), product = _halves(high), _halves(power), high * power
    rest = (a * c - product + a * d + b * c + b * d) + (high * power_low + low * power)
    doubt = product * 2.0**-96
    value = product + (rest - doubt)
    return value if value == product + (rest + doubt) else -1.0


@inner_kernel(_nrt=False)
def _halves(value: float) -> tuple[float, float]:
    """Two parts of 26 bits, whose products are exact."""
    spread = value * (2.0**27 + 1)
    high = spread - (spread - value)
    return high, value - high
