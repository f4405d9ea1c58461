"""`suggest`: what it picks, and what it does to the user's table."""

import csv
from pathlib import Path

import numpy as np
import pytest
from helpers import BOXES, TOY, box, json_lines, save

import pointel
from pointel import PointelError
from pointel.labelling.hierarchy import Hierarchy


@pytest.fixture(scope="module")
def builtin():
    return pointel.load("builtin")


@pytest.fixture
def folder(tmp_path):
    """Each file's name starts with its class. One class is rare."""
    for kind in BOXES:
        for seed in range(2 if kind == "d" else 6):
            save(tmp_path / f"parts/{kind}{seed}.npy", box(kind, seed))
    return tmp_path / "parts"


def kinds(picks):
    return sorted(Path(pick["file"]).name[0] for pick in picks)


def rows_of(table, **options):
    return list(csv.DictReader(table.read_text("utf-8-sig").splitlines(), **options))


def test_the_loop_from_no_labels_to_a_model(folder, cli):
    table = folder / "labels.csv"
    code, out, _ = cli("suggest", folder, "--count", 4, "--out", table, "--json")
    first = json_lines(out)
    assert code == 0 and kinds(first) == list(BOXES) and (folder / "labels.html").exists()
    names = [row["file"] for row in rows_of(table)]
    assert names == [Path(pick["file"]).name for pick in first]
    table.write_text(filled := "file,label\n" + "".join(f"{name},{name[0]}\n" for name in names))

    second = pointel.suggest(folder, 4, table)
    assert not {pick["file"] for pick in first} & {pick["file"] for pick in second}
    assert [pick["guess"] for pick in second] == [Path(pick["file"]).name[0] for pick in second]
    assert table.read_text().startswith(filled) and len(rows_of(table)) == 8
    assert pointel.suggest(folder, 4, table) == second and len(rows_of(table)) == 8
    assert pointel.train(table, folder.parent / "run").classes == list(BOXES)


def test_a_class_that_the_model_lacks_comes_first(folder, tmp_path):
    files = [file for file in sorted(folder.iterdir()) if file.name[0] < "c"][1:-1]
    model = pointel.train((files, [file.name[0] for file in files]), tmp_path / "run")
    picks = pointel.suggest(folder, 2, model=model)
    assert set(kinds(picks)) <= {"c", "d"} and not any("guess" in pick for pick in picks)
    left = {Path(pick["file"]) for pick in pointel.suggest(folder, 99, model=model)}
    assert left == set(folder.iterdir()) - set(files)


def test_a_table_keeps_its_own_form(folder, builtin):
    table = folder.parent / "mine.csv"
    text = (
        '\ufeffMy parts\r\n\r\nnote;Class;Filename\r\n"x;y";Größe;parts\\A0.NPY\r\n;b;parts/b0.npy'
    )
    table.write_bytes(old := text.encode())
    picks = pointel.suggest(folder, 99, table, model=builtin)
    assert len(picks) == 18 and table.read_bytes().startswith(old + b"\r\n;;parts/")
    assert table.read_bytes().count(b"\n") == table.read_bytes().count(b"\r\n") == 23
    assert pointel.train(table, folder.parent / "run").classes == ["Größe", "b"]


def test_labels_from_elsewhere_are_carried_into_the_table(folder, builtin):
    save(folder / "bolt/one.npy", box("a", 50))
    save(folder / "=odd.npy", box("b", 50))
    save(folder / "nut/one.npy", box("c", 50))
    save(folder / "copy.npy", box("c", 50)[::-1])
    picks = pointel.suggest(folder, 99, table := folder / "labels.csv", model=builtin)
    rows = {row["file"]: row["label"] for row in rows_of(table)}
    assert (rows["bolt/one.npy"], rows["nut/one.npy"], rows["./=odd.npy"]) == ("bolt", "nut", "")
    assert len(picks) == 21 and "copy.npy" not in rows


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("out.csv", "x,y\n1,2\n", "no header row"),
        ("out.csv", "file,weight\nparts/a0.npy,2\n", "no label column"),
        ("out.csv", "file,label,probability\nparts/a0.npy,a,1\n", "holds predictions"),
        ("out.html", "<p>mine", "is in the way"),
    ],
)
def test_another_file_is_left_alone(folder, builtin, name, content, message):
    (file := folder.parent / name).write_text(content)
    with pytest.raises(PointelError, match=message):
        pointel.suggest(folder, 2, folder.parent / "out.csv", model=builtin)
    assert file.read_text() == content


def test_class_folders_that_a_model_learned_from_stay_labels(tmp_path):
    for kind in "ab":
        for seed in range(3):
            save(tmp_path / f"lib/-{kind}/{seed}.npy", box(kind, seed))
    model = pointel.train(tmp_path / "lib", tmp_path / "run")
    save(tmp_path / "lib/inbox/new.npy", box("c"))
    (pick,) = pointel.suggest(tmp_path / "lib", 5, tmp_path / "lib/labels.csv", model=model)
    again = pointel.train(tmp_path / "lib", tmp_path / "again")
    assert pick["file"].endswith("new.npy") and again.classes == ["-a", "-b"]


def test_refusals(folder, builtin):
    for count in 0, 1001, 2.5:
        with pytest.raises(PointelError, match="whole number from 1 to 1,000"):
            pointel.suggest(folder, count)
    with pytest.raises(PointelError, match="not a file of its own"):
        pointel.suggest([box("a"), box("b")], 1, folder / "out.csv", model=builtin)
    with pytest.raises(PointelError, match="no shape left"):
        pointel.suggest(([box("a"), box("b")], ["a", "b"]), 1, model=builtin)
    assert pointel.suggest([box("a")], 3, model=builtin) == [{"file": "input 0"}]


def test_the_objects_of_a_tile(tmp_path, builtin):
    clouds = [box(kind, seed) + 5 * seed for kind in "ab" for seed in range(3)]
    ids = np.repeat(np.arange(1, 7), len(clouds[0]))
    np.savetxt(tile := tmp_path / "tile.txt", np.c_[np.vstack(clouds), ids], header="x y z thing")
    picks = pointel.suggest(tile, 2, table := tmp_path / "t.csv", objects="thing", model=builtin)
    first, second = sorted(pick["object"] for pick in picks)
    assert first <= 3 < second
    table.write_text(f"file,object,label\ntile.txt,{first},a\ntile.txt,{second},b\n")
    later = pointel.suggest(tile, 9, table, objects="thing", model=builtin)
    assert {pick["object"]: pick["guess"] for pick in later} == {
        own: "ab"[own > 3] for own in range(1, 7) if own not in (first, second)
    }
    assert len(rows_of(table)) == 6


def test_a_segmenter_suggests_the_shapes_that_it_has_not_seen(tmp_path):
    for seed in range(6):
        points = box("a", seed)
        save(tmp_path / f"data/{seed}.xyz", np.c_[points, points[:, 2] > 0] if seed < 3 else points)
    settings = TOY | {"task": "segment", "head_width": 16, "epochs": 1}
    model = pointel.train(tmp_path / "data", tmp_path / "run", **settings)
    pointel.suggest(tmp_path / "data", 9, tmp_path / "next.csv", model=model)
    files = sorted(rows_of(tmp_path / "next.csv"), key=str)
    assert files == [{"file": f"data/{seed}.xyz"} for seed in (3, 4, 5)]


def test_doubt_outweighs_size():
    points = np.repeat(np.eye(3), [10, 6, 3], 0) + np.random.default_rng(0).normal(0, 0.01, (19, 3))
    tree, nothing, group = Hierarchy(points), np.zeros(19, bool), points.argmax(1)
    assert group[tree.worth_labelling(3, nothing, np.ones(19))].tolist() == [0, 1, 2]
    doubt = np.array([0.1, 0.1, 0.9])[group]
    assert group[tree.worth_labelling(2, np.arange(19) == 0, doubt)].tolist() == [2, 1]
