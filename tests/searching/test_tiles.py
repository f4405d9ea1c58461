import numpy as np
import pytest
from helpers import cloud, json_lines
from tiles import count_reads, tile_arrays, write_tile

import pointel
from pointel.data.inputs import read_source


def changes(counts):
    return [counts[key] for key in ("count", "added", "changed", "removed")]


@pytest.fixture
def indexed(trained, tmp_path):
    write_tile(tmp_path / "tiles/a.npz")
    pointel.index(trained, tmp_path / "tiles", tmp_path / "index", objects="tree")
    return tmp_path / "tiles", tmp_path / "index"


def test_each_object_finds_itself_and_can_be_read_again(indexed, cli, monkeypatch):
    folder, index = indexed
    rows = json_lines(cli("search", index, folder, "--objects", "tree", "--json")[1])
    assert [(row["object"], row["matches"][0]["object"]) for row in rows] == [
        (i, i) for i in range(1, 7)
    ]
    opened, reads, (points, ids) = pointel.Index(index), count_reads(monkeypatch), tile_arrays()
    for row in range(6):
        assert np.array_equal(read_source(opened.source(row)).points, points[ids == row + 1])
    assert len(reads) == 1


def test_an_unchanged_tile_is_not_read_again(indexed, trained, monkeypatch):
    reads, before = count_reads(monkeypatch), indexed[1].read_bytes()
    assert changes(pointel.index(trained, *indexed)) == [6, 0, 0, 0]
    assert (reads, indexed[1].read_bytes()) == ([], before)


def test_an_update_remembers_the_field(indexed, trained):
    (folder, index), (points, ids) = indexed, tile_arrays()
    points[ids == 2] *= [1, 1, 9]
    np.savez(folder / "a.npz", points=points, tree=np.where(ids == 3, -1, ids))
    write_tile(folder / "b.npz", 4, first=50)
    np.save(folder / "plain.npy", cloud())
    assert changes(pointel.index(trained, folder, index)) == [10, 5, 1, 1]
    (found,) = pointel.search(index, points[ids == 2], top=1)
    assert found.matches[0].name == f"{folder}/a.npz#2"
    (folder / "b.npz").unlink()
    assert changes(pointel.index(trained, folder, index)) == [6, 0, 0, 4]


def test_a_tile_that_cannot_be_read_keeps_its_objects(indexed, trained):
    (indexed[0] / "a.npz").write_bytes(b"cut")
    failures = {}
    counts = pointel.index(trained, *indexed, on_error=failures.__setitem__)
    assert (counts["count"], counts["unreachable"], len(failures)) == (6, 6, 1)
