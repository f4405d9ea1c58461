import csv
from pathlib import Path

import pytest
from helpers import BOXES, box, json_lines, save, write_boxes
from sklearn.metrics import adjusted_rand_score

import pointel
from pointel import PointelError


def agreement(rows):
    kinds = [Path(row["file"]).parent.name for row in rows]
    return adjusted_rand_score(kinds, [row["cluster"] for row in rows])


def test_it_finds_the_kinds_and_their_number(tmp_path, cli):
    data, table = write_boxes(tmp_path / "data", 8), tmp_path / "clusters.csv"
    code, out, _ = cli("cluster", data, "--out", table, "--json")
    assert code == 0 and agreement(rows := json_lines(out)) > 0.85
    saved = csv.DictReader(table.read_text().splitlines())
    assert {str(tmp_path / row["file"]): int(row["cluster"]) for row in saved} == {
        row["file"]: row["cluster"] for row in rows
    }
    assert {row["cluster"] for row in pointel.cluster(data, 2, table)} == {1, 2}

    for mine in "file,cluster,label\ndata/a/00.npy,1,bolt\n", "file,cluster\ndata/a/00.npy,bolt\n":
        table.write_text(mine)
        with pytest.raises(PointelError, match="holds more than clusters"):
            pointel.cluster(data, 2, table)
        assert table.read_text() == mine


def test_shapes_that_lie_any_way_and_are_more_than_the_sample(tmp_path, monkeypatch):
    monkeypatch.setattr("pointel.labelling.clusters._SAMPLE", 44)
    assert agreement(pointel.cluster(write_boxes(tmp_path, 14, tumbled=True), len(BOXES))) == 1


def test_few_and_identical_shapes():
    model = pointel.load("builtin")
    assert pointel.cluster([box()], model=model) == [{"file": "input 0", "cluster": 1}]
    assert {row["cluster"] for row in pointel.cluster([box()] * 5, model=model)} == {1}
    assert {row["cluster"] for row in pointel.cluster([box()] * 5, 3, model=model)} == {1, 2, 3}
    with pytest.raises(PointelError, match="too few for 3 clusters"):
        pointel.cluster([box(), box("b")], 3, model=model)


def test_one_shape_may_be_a_tile(tmp_path, cli):
    save(tmp_path / "tiles/tile.npy", box())
    for command in "cluster", "suggest":
        code, _, error = cli(command, tmp_path / "tiles", "--out", tmp_path / f"{command}.csv")
        assert code == 0 and "their ids with --objects" in error
    assert "Only one distinct shape is left" in error
