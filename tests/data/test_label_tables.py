"""A label table means the same however its paths are written, and is never silently ignored."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import TOY, write_classes

import pointel
from pointel import PointelError
from pointel.data.layouts.detect import list_data
from pointel.data.layouts.table import refuse_measurements

LABELS = {"day1/Hex.v2.xyz": "nut", "day1/écrou.xyz": "nut", "day2/deep/b.xyz": "bolt"}
FORMS = {
    "relative": lambda data, name: f"./{name}",
    "absolute": lambda data, name: data / name,
    "up and down": lambda data, name: f"../parts/{name}",
    "led by the folder": lambda data, name: f"parts/{name}",
    "bare": lambda data, name: Path(name).name,
    "no suffix": lambda data, name: Path(name).stem,
    "relative, no suffix": lambda data, name: name[:-4],
    "upper case": lambda data, name: name.upper(),
    "decomposed": lambda data, name: name.replace("é", "e\u0301"),
    "backslashes": lambda data, name: f"parts/{name}".replace("/", "\\"),
    "another machine": lambda data, name: f"/nowhere/old name/{name}",
    "Windows": lambda data, name: f"D:/Scans/{name}".replace("/", "\\"),
    "sorted since": lambda data, name: f"/nowhere/flat/{Path(name).name}",
}


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"0 0 0\n1 2 {len(name)}\n")
    return root


def write_table(folder, rows, header="file,label", name="labels.csv"):
    lines = [header, *(",".join(map(str, row)) for row in rows)]
    (folder / name).write_text("\n".join(lines) + "\n", "utf-8")
    return folder / name


def labels(path):
    return {entry.name: entry.label for entry in list_data(path).entries}


@pytest.fixture
def data(tmp_path):
    return touch(tmp_path / "parts", *LABELS)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_path_gives_the_same_entries(data, form, monkeypatch):
    rows = [(FORMS[form](data, name), label, label) for name, label in LABELS.items()]
    table = write_table(data, rows, "file,label,group")
    monkeypatch.chdir(data)
    for given in data, table, Path(), Path(table.name):
        found = [
            (e.name, Path(e.path).resolve(), e.label, e.group) for e in list_data(given).entries
        ]
        assert found == [(name, data / name, label, label) for name, label in LABELS.items()]


def test_a_copied_folder_labels_its_own_files(data, tmp_path):
    outside = touch(tmp_path / "other", "b.xyz") / "b.xyz"
    write_table(data, [*((data / name, label) for name, label in LABELS.items()), (outside, "pin")])
    assert labels(shutil.copytree(data, tmp_path / "copy")) == LABELS | {str(outside): "pin"}


@pytest.mark.parametrize(("twin", "path"), [("day1/b.xyz", "b.xyz"), ("day2/deep/b.ply", "b")])
def test_an_ambiguous_path_is_refused(data, twin, path):
    table = write_table(touch(data, twin), [("day1/écrou.xyz", "nut"), (path, "bolt")])
    for given in data, table:
        with pytest.raises(PointelError, match=f"line 3: {path} could be any of .*{twin}"):
            list_data(given)


@pytest.mark.parametrize("prefix", ["", "parts/", "/nowhere/parts/"])
def test_a_deleted_files_row_does_not_label_its_namesake(tmp_path, prefix):
    data = touch(tmp_path / "parts", "1.xyz", "nut/2.xyz", "bolt/1.xyz")
    write_table(data, [(f"{prefix}nut/{number}.xyz", "nut") for number in (1, 2)])
    unlisted = {"1.xyz": None, "bolt/1.xyz": None}
    assert labels(data) == unlisted | {"nut/2.xyz": "nut", f"{prefix}nut/1.xyz": "nut"}


@pytest.mark.parametrize(
    ("header", "path", "cause"),
    [
        ("file,label", "elsewhere/{}.stl", "none of its files is in this folder"),
        ("file,kind", "{}", "no column named label"),
        ("model,class", "{}", "no header row that names file"),
        ("", "{}", "no header row that names file"),
    ],
)
def test_a_table_that_cannot_be_used_is_refused(data, header, path, cause):
    write_table(data, [(path.format(name), label) for name, label in LABELS.items()], header)
    with pytest.raises(PointelError, match=cause):
        list_data(data)


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("sizes.csv", "file,size"),
        ("sheet.csv", "model,kind"),
        ("out.csv", "file,label,probability"),
        ("day1/labels.csv", "file,label"),
        ("labels.xlsx", ""),
    ],
)
def test_any_other_table_is_named(data, name, header, caplog):
    write_table(data, LABELS.items(), header, name)
    assert set(labels(data).values()) == {"day1", "day2"}
    assert "Not using" in caplog.text and name in caplog.text


def test_a_table_that_agrees_with_the_folders_still_chooses_the_labelled_files(data):
    write_table(data, [("day1/écrou.xyz", "day1")])
    assert labels(data) == dict.fromkeys(LABELS) | {"day1/écrou.xyz": "day1"}


def test_a_list_that_numbers_the_class_folders_is_no_label_table(tmp_path):
    (touch(tmp_path, "nut/1.xyz", "bolt/0.xyz") / "labels.txt").write_text("0 nut\n1 bolt\n")
    assert labels(tmp_path) == {"bolt/0.xyz": "bolt", "nut/1.xyz": "nut"}


def test_a_table_of_groups_alone_keeps_the_folders_labels(data):
    write_table(data, [(name, "site") for name in LABELS], "file,group", "sites.csv")
    found = {(entry.label, entry.group) for entry in list_data(data).entries}
    assert found == {("day1", "site"), ("day2", "site")}


def heights(count, form, scale=1):
    return [form.format(x * scale) for x in np.random.default_rng(0).normal(12, 3, count)]


@pytest.mark.parametrize(
    "values",
    [
        heights(50, "{:.2f}"),
        heights(8, "{:.1f}"),
        heights(2000, "{:.1f}"),
        heights(50, "{:.0f}", 3),
        heights(50, "{:.0f}", 100),
        heights(50, "{:.0f}", 10_000),
        heights(50, "{:.3e}"),
        [*heights(50, "{:.1f} m"), *["n/a"] * 9, None],
        [value.replace(".", ",") for value in heights(50, "{:.2f}")],
    ],
)
def test_measured_numbers_are_not_classes(values):
    with pytest.raises(PointelError, match="look like measured numbers"):
        refuse_measurements(values, "labels.csv")


@pytest.mark.parametrize(
    "values",
    [
        range(50),
        range(100, 150),
        [*range(1, 48), 1, 2, 3],
        [f"{number}.0" for number in range(40)],
        range(101, 2000, 101),
        [f"{number**2:05}" for number in range(60)],
        [number**2 for number in range(60)] * 2,
        [1.5, 2, 2.5, 3, 4, 5, 6] * 3,
        [f"M{number / 2}" for number in range(50)],
    ],
)
def test_class_ids_and_one_label_a_class_are_classes(values):
    assert refuse_measurements(map(str, values), "labels.csv") is None


def test_training_refuses_a_table_of_heights_that_inspect_reads(tmp_path):
    data = write_classes(tmp_path / "data", 4)
    write_table(data, zip(sorted(data.glob("*/*")), heights(12, "{:.2f}")))
    with pytest.raises(PointelError, match="12 shapes have 12 different ones"):
        pointel.train(data, tmp_path / "run", epochs=1, **TOY)
    assert pointel.inspect(data)["count"] == 12
