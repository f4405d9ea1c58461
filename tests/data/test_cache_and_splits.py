import multiprocessing
import os
from collections import Counter

import numpy as np
import pytest
import trimesh
from helpers import KINDS, cloud, save, write_classes

from pointel import PointelError
from pointel.config import Preparation
from pointel.data import loading
from pointel.data.dataset import Dataset
from pointel.data.splits import make_splits


@pytest.fixture
def cache_home(tmp_path, monkeypatch):
    monkeypatch.setenv("POINTEL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def data(tmp_path, cache_home):
    return write_classes(tmp_path / "data", 10)


def opened(path):
    return Dataset.open(path, Preparation(points=32))


def everything(path):
    dataset = opened(path)
    return dataset.cache.take(np.arange(len(dataset.entries)))


def names(dataset, rows):
    return {dataset.entries[row].name for row in rows}


def test_only_changed_files_are_read_again(data, monkeypatch):
    before, files = everything(data), sorted(data.rglob("*"))
    read, original = [], loading.io.read
    monkeypatch.setattr(loading.io, "read", lambda path: read.append(path) or original(path))
    assert np.array_equal(everything(data), before) and not read

    changed = data / "ball/03.npy"
    stamp = changed.stat()
    save(changed, cloud("rod", 77))
    os.utime(changed, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    differs = (everything(data) != before).any((1, 2))
    assert read == [str(changed)] and np.flatnonzero(differs).tolist() == [3]
    assert sorted(data.rglob("*")) == files

    changed.unlink()
    assert np.array_equal(everything(data), np.delete(before, 3, 0))


def test_worker_processes_give_the_same_points(data, cache_home, monkeypatch):
    expected = everything(data)
    monkeypatch.setenv("POINTEL_CACHE", str(cache_home / "other"))
    monkeypatch.setattr(loading, "_FILES_FOR_PROCESSES", 4)
    monkeypatch.setattr(loading, "_FILES_IN_JOB", 7)
    assert np.array_equal(everything(data), expected)
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("name", ["index.npz", "points.f32"])
@pytest.mark.parametrize("keep", [0, 0.5, None])
def test_a_cut_or_missing_cache_is_rebuilt(data, cache_home, name, keep):
    expected = everything(data)
    (file,) = cache_home.rglob(name)
    content = file.read_bytes()
    file.unlink()
    if keep is not None:
        file.write_bytes(content[: int(len(content) * keep)])
    assert np.array_equal(everything(data), expected)


def test_changed_bytes_in_the_cache_are_never_used(data, cache_home):
    expected = everything(data)
    (file,) = cache_home.rglob("points.f32")
    file.write_bytes(b"oops" + file.read_bytes()[4:])
    with pytest.raises(PointelError, match="was damaged"):
        everything(data)
    assert np.array_equal(everything(data), expected)


def test_a_cache_that_cannot_be_written_names_the_remedy(data, cache_home):
    cache_home.write_text("a file in the way")
    with pytest.raises(PointelError, match="POINTEL_CACHE"):
        opened(data)


def test_splits_are_stratified_disjoint_and_unmoved_by_the_seed(data):
    dataset = opened(data)
    splits = make_splits(dataset)
    assert [np.bincount(dataset.labels[rows]).tolist() for rows in splits] == [
        [7] * 3,
        [1] * 3,
        [2] * 3,
    ]
    assert sorted(np.concatenate(splits)) == list(range(30))
    whole = make_splits(dataset, val_fraction=0, seed=5)
    assert len(whole.train) == 24 and np.array_equal(whole.test, splits.test)


def test_identical_shapes_stay_together(data):
    for seed in range(10):
        save(data / f"rod/copy {seed}.xyz", cloud("rod", seed)[::-1] * 2)
    dataset = opened(data)
    digests = [set(dataset.cache.digests[rows].tolist()) for rows in make_splits(dataset, 0.3)]
    assert all(digests) and sum(map(len, digests)) == len(set.union(*digests)) == 30


def test_copies_in_other_formats_are_identical_and_near_misses_are_not(tmp_path):
    points, mesh = cloud(count=3000), trimesh.creation.capsule().apply_translation([3.1, 4.1, 5.9])
    save(tmp_path / "a.npy", points)
    save(tmp_path / "b.npy", points.astype(np.float32) * 25.4)
    np.savetxt(tmp_path / "c.xyz", points[::-1] + np.array([4e5, 5e6, 0]), "%.4f")
    save(tmp_path / "d.npy", cloud(seed=1, count=3000))
    save(tmp_path / "e.npy", points * [1, 1, 1.01])
    for suffix in "obj", "ply", "stl":
        mesh.export(tmp_path / f"f.{suffix}")
    assert opened(tmp_path).duplicates == [[0, 1, 2], [5, 6, 7]]


def test_shapes_that_differ_in_a_chosen_input_are_not_identical(tmp_path):
    save(tmp_path / "a.npy", cloud())
    save(tmp_path / "b.npy", cloud() * 2)
    assert opened(tmp_path).duplicates == [[0, 1]]
    assert not Dataset.open(tmp_path, Preparation(inputs=["size"])).duplicates


def test_a_large_group_stays_in_training(data):
    rows = [f"{kind}/{i:02}.npy,{kind},{max(i, 7)}" for kind in KINDS for i in range(10)]
    (data / "table.csv").write_text("\n".join(["file,label,group", *rows]))
    assert [len(rows) for rows in make_splits(opened(data / "table.csv"))] == [24, 0, 6]


def test_a_copy_of_a_test_shape_is_not_trained_on(tmp_path):
    write_classes(tmp_path, 3, "train/{kind}/{seed}.npy")
    write_classes(tmp_path, 2, "test/{kind}/{seed}.npy", first=2)
    dataset = opened(tmp_path)
    train, _, test = make_splits(dataset, 0)
    assert names(dataset, train) == {f"train/{kind}/{i}.npy" for kind in KINDS for i in (0, 1)}
    assert len(test) == 6


def test_a_group_never_straddles_splits(data):
    rows = [f"{kind}/{i:02}.npy,{kind},site {i // 2}" for kind in KINDS for i in range(10)]
    (data / "table.csv").write_text("\n".join(["file,label,group", *rows]))
    dataset = opened(data / "table.csv")
    groups = [{dataset.entries[row].group for row in rows} for rows in make_splits(dataset)]
    assert [len(some) for some in groups] == [3, 1, 1] and len(set.union(*groups)) == 5


def test_a_rare_class_keeps_a_training_shape(data):
    save(data / "rare/only.npy", cloud("rod", 99))
    dataset = opened(data)
    assert "rare/only.npy" in names(dataset, make_splits(dataset, 0.9, 0.9).train)


def test_few_labels_are_drawn_by_the_seed_and_include_validation(data):
    dataset = opened(data)
    first, second = (make_splits(dataset, labels_per_class=4, seed=seed) for seed in (0, 1))
    assert Counter(dataset.labels[[*first.train, *first.val]].tolist()) == {0: 4, 1: 4, 2: 4}
    assert set(first.train) != set(second.train) and np.array_equal(first.test, second.test)
