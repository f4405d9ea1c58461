import csv
import io

import pytest

from pointel.utils.csv import as_csv


@pytest.mark.parametrize("name", ["a\r=1+1", "a\n=1+1", "a\r\n@b", 'a,"=b', "-1.5", "a\r"])
def test_a_name_stays_one_cell_of_one_row(name):
    text = as_csv([{"file": name, "n": 1}], ["file", "n"])
    assert list(csv.reader(io.StringIO(text, newline=""))) == [["file", "n"], [name, "1"]]


@pytest.mark.parametrize("name", ["=1+1", "\r=1+1", "\n @a", "-1+1", "\tx"])
def test_a_formula_stays_text(name):
    text = as_csv([{"file": name}], ["file"])
    assert list(csv.reader(io.StringIO(text, newline=""))) == [["file"], [f"'{name}"]]
