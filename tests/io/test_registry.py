import numpy as np
import pytest

from pointel import io
from pointel.data.layouts.detect import list_files
from pointel.io import registry

from .file_builders import SQUARE


@pytest.fixture
def raw_format():
    io.register_format(
        "RAW3",
        lambda path: io.Shape(np.fromfile(path).reshape(-1, 3)),
        lambda file, labelled: file.write(labelled.shape.points.tobytes()),
    )
    yield
    del registry.FORMATS[".raw3"], registry.WRITERS[".raw3"]


def test_a_format_added_later_is_written_found_and_read(tmp_path, raw_format):
    out = tmp_path / "a.raw3"
    io.write_labelled(out, io.Shape(SQUARE), np.zeros(4, int), np.ones(4), unlabelled=-1)
    assert [entry.name for entry in list_files(tmp_path)] == ["a.raw3"]
    assert io.read(out).points.tolist() == SQUARE.tolist()
