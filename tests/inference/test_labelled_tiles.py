import csv

import numpy as np
import pytest
from helpers import TOY, json_lines
from tiles import count_reads, kinds_of, tile_arrays, write_tile

import pointel
from pointel import PointelError, io


@pytest.fixture
def tile(tmp_path):
    return write_tile(tmp_path / "tile.npz")


def test_an_object_is_predicted_as_its_points_alone_are(trained, tile, monkeypatch):
    points, ids = tile_arrays()
    model, reads = pointel.load(trained), count_reads(monkeypatch)
    found = model.predict(tile, objects="tree")
    assert reads == [str(tile)]
    assert [(each.file, each.object) for each in found] == [(str(tile), i) for i in range(1, 7)]
    alone = model.predict([points[ids == i] for i in range(1, 7)])
    assert [each.probabilities for each in found] == [each.probabilities for each in alone]
    in_memory = model.predict(io.Shape(points, fields={"tree": ids}), objects="tree")
    assert [each.probability for each in in_memory] == [each.probability for each in alone]


@pytest.mark.parametrize("suffix", [".ply", ".laz", ".npz"])
def test_the_tile_is_written_back_whole(trained, tile, suffix, cli, monkeypatch):
    out, reads = tile.with_name("out" + suffix), count_reads(monkeypatch)
    code, text, _ = cli("predict", trained, tile, "--objects", "tree", "--out", out, "--json")
    assert (code, reads) == (0, [str(tile)])
    classes, (points, ids) = pointel.load(trained).classes, tile_arrays()
    labels = {row["object"]: classes.index(row["label"]) for row in json_lines(text)}
    written = io.read(out)
    assert np.allclose(written.points, points, atol=1e-3)
    assert np.array_equal(written.fields["tree"], ids)
    assert written.fields["label"].tolist() == [labels.get(i, -1) for i in ids.tolist()]
    names = str(np.load(out)["legend"]).encode() if suffix == ".npz" else out.read_bytes()
    assert all(name.encode() in names for name in classes)


def test_a_folder_of_tiles_gets_a_file_each_and_no_input_is_replaced(trained, tile, tmp_path):
    other, out = write_tile(tmp_path / "other.npz", 3), tmp_path / "out"
    assert len(pointel.predict(trained, [tile, other], objects="tree", out=out, colour=True)) == 9
    assert sorted(file.name for file in out.iterdir()) == ["other.npz", "tile.npz"]
    with pytest.raises(PointelError, match="is one of the inputs"):
        pointel.predict(trained, tile, objects="tree", out=tile)


def test_the_faces_of_a_mesh_get_their_parts_labels(trained, tmp_path):
    points = np.vstack([np.zeros(3), np.eye(3), np.diag([-9, -0.1, -0.1])])
    faces = np.array([[0, 1, 2], [0, 1, 3], [0, 4, 5], [0, 4, 6], [1, 2, 3]])
    mesh = io.Shape(points, faces, face_fields={"part": np.array([7, 7, 8, 8, -1])})
    found = pointel.predict(trained, mesh, objects="part", out=tmp_path / "out.ply")
    a, b = (pointel.load(trained).classes.index(each.label) for each in found)
    assert io.read(tmp_path / "out.ply").face_fields["label"].tolist() == [a, a, b, b, -1]


def test_a_table_has_a_row_for_each_object(trained, tile, cli):
    table = tile.with_name("out.csv")
    assert cli("predict", trained, tile, "--objects", "tree", "--out", table)[0] == 0
    rows = list(csv.DictReader(table.read_text().splitlines()))
    assert [(row["object"], bool(row["label"])) for row in rows] == [
        *((str(i), True) for i in range(1, 7)),
        ("99", False),
    ]
    header = cli("predict", trained, tile, "--objects", "tree")[1].split()
    assert header[:3] == ["file", "object", "label"]


def test_embeddings_name_their_objects(trained, tile):
    pointel.embed(trained, tile, tile.with_name("out.npz"), objects="tree")
    saved = np.load(tile.with_name("out.npz"))
    assert saved["objects"].tolist() == [1, 2, 3, 4, 5, 6]
    assert (saved["names"][0], saved["files"][0]) == (f"{tile}#1", str(tile))


def test_a_model_trains_and_is_scored_on_a_table_of_objects(tmp_path):
    write_tile(tmp_path / "tile.npz", 36)
    rows = "".join(f"tile.npz,{i},{kind}\n" for i, kind in kinds_of(36).items())
    (table := tmp_path / "labels.csv").write_text("file,object,label\n" + rows)
    run = tmp_path / "run"
    model = pointel.train(table, run, objects="tree", epochs=15, batch_size=8, **TOY)
    assert model.metrics["test"]["accuracy"] >= 0.8
    scores = pointel.evaluate(run, table, objects="tree")
    assert (scores["count"], scores["accuracy"]) == (6, model.metrics["test"]["accuracy"])
