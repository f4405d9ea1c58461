"""The pages of `suggest` and `cluster`, in headless Chromium."""

import csv
from pathlib import Path

import pytest
from helpers import box, save

import pointel

ODD = '</script><img src=x> "1;2"'


@pytest.fixture
def folder(tmp_path):
    for kind in "abc":
        for seed in range(3):
            save(tmp_path / f"parts/{kind}<i>{seed}.npy", box(kind, seed))
    return tmp_path / "parts"


def saved(page, file):
    with page.expect_download() as download:
        page.click("#save")
    assert download.value.suggested_filename == file.name
    download.value.save_as(file)
    return file.read_text("utf-8")


def test_label_undo_reload_and_save(folder, visit):
    table = folder / "labels.csv"
    table.write_text(
        old := 'Parts\nlabel;file;note\na;a<i>0.npy;"x;y"\nb;b<i>0.npy\n;c<i>0.npy;mine\n'
    )
    picks = pointel.suggest(folder, 7, table)
    names = [Path(pick["file"]).name for pick in picks]
    page = visit(folder / "labels.html")
    labels = page.locator("[data-label]")
    assert page.locator(".tile small").all_text_contents() == names
    assert labels.all_text_contents() == [pick.get("guess", "") for pick in picks]
    assert saved(page, table) == old + "".join(f";{n};\n" for n in names if n != "c<i>0.npy")

    page.click("[data-cloud='0']")
    for typed in ODD, "=1+1", " A. ":
        page.keyboard.press("/")
        page.keyboard.type(typed)
        page.keyboard.press("Enter")
    page.keyboard.type("231")
    page.keyboard.press("Control+z")
    page.reload()
    assert page.locator(".given").all_text_contents() == [ODD, "=1+1", "a", "b", ODD]
    assert page.inner_text("#progress") == "5 of 7 labelled" and not page.locator("[src=x]").count()
    page.click("#undo")

    text = saved(page, table)
    rows = {row["file"]: row for row in csv.DictReader(text.splitlines()[1:], delimiter=";")}
    assert [rows[name]["label"] for name in names] == [ODD, "'=1+1", "a", "b", "", "", ""]
    assert text.startswith(old[:45]) and rows["c<i>0.npy"]["note"] == "mine"
    assert set(pointel.train(table, folder.parent / "run").classes) == {ODD, "=1+1", "a", "b"}


def test_typing_a_label_accepts_no_other_guess_and_outlives_the_page(folder, visit):
    (table := folder / "labels.csv").write_text("file,label\na<i>0.npy,a\nb<i>0.npy,b\n")
    pointel.suggest(folder, 7, table)
    page = visit(folder / "labels.html")
    for key in "/", "x", "Enter", "/", "y", "Escape":
        page.keyboard.press(key)
    assert page.locator(".given").all_text_contents() == ["x"]
    name = page.locator(".tile:has(.given) small").inner_text()
    save(folder / "new.npy", box("d"))
    pointel.suggest(folder, 8, table)
    page.reload()
    assert page.locator(".tile:has(.given) small").all_text_contents() == [name]


def test_naming_a_cluster_labels_its_shapes(folder, visit):
    (folder / "labels.csv").write_text("file,label\na<i>0.npy,kept\n")
    found = pointel.cluster(folder, 3, folder.parent / "groups.csv")
    number = {Path(row["file"]).name[0]: row["cluster"] for row in found}
    page = visit(folder.parent / "groups.html", width=360)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    for kind, name in ("a", "bolt"), ("b", ODD):
        page.locator("[data-item]").nth(number[kind] - 1).fill(name)
    page.keyboard.press("Tab")
    page.reload()
    rows = csv.DictReader(saved(page, folder.parent / "groups-labelled.csv").splitlines())
    labels = [row["label"] for row in sorted(rows, key=lambda row: row["file"])]
    assert labels == ["kept", "bolt", "bolt", ODD, ODD, ODD, "", "", ""]
