"""An update loses no shape that may still exist, whoever makes it and from wherever."""

import csv
import json
import shutil
import stat
import threading

import h5py
import pytest
import windows
from helpers import TOY, cloud, json_lines, save, write_classes

import pointel
from pointel import io
from pointel.data import preprocess
from pointel.searching import building, store


@pytest.fixture(scope="module")
def model():
    return pointel.create("vipformer-tiny", **TOY)


@pytest.fixture
def update(model, tmp_path):
    def run(inputs, **options):
        counts = pointel.index(model, inputs, tmp_path / "parts.index", **options)
        return [counts[key] for key in ("count", "removed", "unreachable")]

    return run


@pytest.fixture
def folders(tmp_path, update):
    """Two indexed folders of six shapes, two in each subfolder."""
    both = write_classes(tmp_path / "share", 2), write_classes(tmp_path / "local", 2, first=2)
    update(both)
    return both


@pytest.mark.parametrize("left", ["nothing", "an empty folder", "a note", "a broken link"])
def test_an_unmounted_share_keeps_its_shapes(folders, update, tmp_path, left):
    share, local = folders
    share.rename(tmp_path / "away")
    if left == "a broken link":
        share.symlink_to(tmp_path / "nowhere")
    elif left != "nothing":
        share.mkdir()
    if left == "a note":
        (share / "NOT MOUNTED.txt").touch()
    assert update(local) == [12, 0, 6]
    assert update([share, local], on_error=lambda *_: None) == [12, 0, 6]
    assert update(shutil.copytree(tmp_path / "away", tmp_path / "copy")) == [18, 0, 6]
    (found,) = pointel.search(tmp_path / "parts.index", cloud("rod", 0), top=2)
    assert str(share / "rod/00.npy") in [match.path for match in found.matches]
    assert update(local, prune=True) == [12, 6, 0]


def test_a_mount_point_within_a_given_folder_keeps_its_shapes(folders, update, tmp_path):
    shutil.rmtree(folders[0])
    folders[0].mkdir()
    assert update(tmp_path) == [12, 0, 6]


def test_what_was_plainly_deleted_or_moved_is_removed(folders, update, tmp_path):
    share, local = folders
    (share / "rod/00.npy").unlink()
    assert update(local) == [11, 1, 0]
    shutil.rmtree(share / "disc")
    assert update(local) == [11, 0, 2]
    assert update(share) == [9, 2, 0]
    for file in list((local / "rod").iterdir()):
        file.rename(local / file.name)
    assert update(local) == [9, 2, 0]
    assert update(local.rename(tmp_path / "renamed")) == [9, 6, 0]


def test_an_unreadable_file_is_reported_and_kept(folders, update):
    (file := folders[0] / "rod/00.npy").write_text("half written")
    errors = {}
    assert update(folders[1], on_error=errors.__setitem__) == [12, 0, 1]
    assert list(errors) == [str(file)]


def test_a_release_that_prepares_differently_mends_the_index(model, folders, tmp_path, monkeypatch):
    file, index, read = folders[0] / "rod/00.npy", tmp_path / "parts.index", io.read
    other = save(tmp_path / "other.npy", cloud("disc", 9))
    monkeypatch.setattr(io, "read", lambda path: read(other if path == str(file) else path))
    assert pointel.index(model, [], index)["changed"] == 0
    monkeypatch.setattr(preprocess, "VERSION", preprocess.VERSION + 1)
    counts = pointel.index(model, folders[1].rename(tmp_path / "renamed"), index)
    assert (counts["count"], counts["changed"]) == (12, 1)


def test_rows_cut_from_an_hdf5_file_are_removed(update, tmp_path):
    for count, expected in (3, [3, 0, 0]), (2, [2, 1, 0]):
        with h5py.File(tmp_path / "set.h5", "w") as file:
            file["data"] = [cloud("rod", seed) for seed in range(count)]
        assert update(tmp_path / "set.h5") == expected


def test_the_command_says_what_it_kept(trained, tmp_path, cli):
    share, local = write_classes(tmp_path / "share", 1), write_classes(tmp_path / "local", 1)
    cli("index", trained, share, "--out", tmp_path / "index")
    shutil.rmtree(share)
    code, _, errors = cli("index", trained, local, "--out", tmp_path / "index")
    assert code == 0 and "Kept 3 indexed shapes" in errors and "--prune" in errors
    out = cli("index", trained, local, "--out", tmp_path / "index", "--prune", "--json")[1]
    assert json_lines(out)[0]["removed"] == 3


def test_two_users_with_their_own_caches_and_paths_take_turns(
    model, folders, tmp_path, monkeypatch
):
    index, link = tmp_path / "parts.index", tmp_path / "link"
    link.symlink_to(index)
    index.chmod(0o664)
    second = threading.Thread(target=pointel.index, args=(model, cloud("rod", 8), link))
    stalled, write = threading.Event(), building.write_store
    monkeypatch.setattr(store.logger, "info", lambda _: stalled.set())

    def write_after_the_second_has_started(*arguments):
        if threading.current_thread() is not second:
            monkeypatch.setenv("POINTEL_CACHE", str(tmp_path / "another cache"))
            second.start()
            assert stalled.wait(30)
        write(*arguments)

    monkeypatch.setattr(building, "write_store", write_after_the_second_has_started)
    pointel.index(model, cloud("rod", 7), index)
    second.join()
    assert len(pointel.Index(index)) == 14 and link.is_symlink()
    modes = [stat.S_IMODE(file.stat().st_mode) for file in (index, tmp_path / ".parts.index.lock")]
    assert modes == [0o664, 0o666]


def test_matches_from_two_working_directories(update, tmp_path, monkeypatch):
    files = [save(tmp_path / f"site{n}/scans/a.npy", cloud("rod", n)) for n in range(2)]
    alone = save(tmp_path / "site1/scans/b.npy", cloud("rod", 2))
    for file in files:
        monkeypatch.chdir(file.parents[1])
        update("scans")
    update(cloud("rod", 3))
    expected = {str(file): str(file) for file in files} | {"scans/b.npy": str(alone)}
    for suffix in "json", "csv", "html":
        (found,) = pointel.search(tmp_path / "parts.index", cloud(), out=f"found.{suffix}")
    assert {match.name: match.path for match in found.matches} == expected | {"input 0": None}
    (row,) = json.loads((tmp_path / "site1/found.json").read_text())
    table = csv.DictReader((tmp_path / "site1/found.csv").read_text().splitlines())
    for matches in row["matches"], table:
        assert {match["name"]: match["path"] for match in matches if match["path"]} == expected
    assert str(alone) in (tmp_path / "site1/found.html").read_text()


def test_an_open_index_does_not_block_an_update_on_windows(folders, update, tmp_path, monkeypatch):
    refused, opened = windows.impose(monkeypatch), pointel.Index(tmp_path / "parts.index")
    before = opened.search(cloud("rod", 9))
    monkeypatch.setattr(store, "_LEAST_BYTES_TO_MAP", 0)  # nor does an update map a large one
    assert update(cloud("rod", 9)) == [13, 0, 0]
    assert opened.search(cloud("rod", 9)) == before and not refused
    assert pointel.search(opened.path, cloud("rod", 9))[0].matches[0].name == "input 0"


def test_an_index_that_was_pruned_to_nothing_still_opens(folders, update, tmp_path):
    for folder in folders:
        shutil.rmtree(folder)
    assert update([], prune=True) == [0, 12, 0]
    assert pointel.search(tmp_path / "parts.index", cloud())[0].matches == []
    assert update(cloud()) == [1, 0, 0]
