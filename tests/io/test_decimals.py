"""The parser of large tables agrees with Python's `float`, bit for bit."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from pointel.io import numeric
from pointel.kernels.cpu import decimals

from .file_builders import lines


def refuse(_):
    raise LookupError("left to NumPy")


@pytest.mark.parametrize("style", ["", ".4f", ".9g", ".17g", ".18e", "+.0f"])
def test_common_styles_are_exact_without_numpy(style):
    random = np.random.default_rng(0)
    values = random.normal(size=20_000) * 10.0 ** random.integers(-30, 10, 20_000)
    words = [format(value, style) for value in [*values.tolist(), np.nan, -0.0]]
    parsed = decimals.parse_large("\n".join(words).encode(), None, 1, refuse)
    assert parsed.tobytes() == np.array([float(word) for word in words]).tobytes()


@settings(max_examples=400)
@given(st.from_regex(r"[-+]?[0-9]{0,21}\.?[0-9]{0,21}([eE][-+]?[0-9]{0,3})?[-.x]?", fullmatch=True))
@example("9007199254740993")  # exactly between two doubles
@example("18446744073709551617")  # one past 64 bits
@example("1e23")
@example(".nan")
def test_any_word_is_exact_or_left_to_numpy(word):
    try:
        parsed = decimals.parse_large(f"{word},1".encode(), ",", 2, refuse)
    except LookupError:
        return
    assert parsed.tolist() == [[float(word), 1]]


@pytest.mark.parametrize(
    ("separator", "ending"),
    [(" ", "\n"), (", ", "\r\n"), (" \t ", " \r\n "), (";", "\n\n"), ("\t", "\n")],
)
def test_blocks_join_into_the_whole_table(monkeypatch, separator, ending):
    monkeypatch.setattr(numeric, "LARGE_BYTES", 0)
    monkeypatch.setattr(decimals, "BLOCK_BYTES", 200)
    table = np.random.default_rng(0).normal(0, 1e6, (50, 4))
    table[7] = np.nan, np.inf, -np.inf, 1e-300
    text = lines(table.tolist(), separator).replace("\n", ending)
    mark = separator.strip(" ") if len(separator) < 3 else None
    for whole in text, text.strip(), text + "\n" * 500:
        assert_array_equal(numeric.parse_table(whole.encode(), mark or None), table)
    for wrong in ["1", "2"], ["1", "2", "3", "4", "5"], ["1", "2", "3-4"], ["1", "", "2", "3"]:
        with pytest.raises(ValueError):
            numeric.parse_table((text + separator.join(wrong)).encode(), mark or None)
