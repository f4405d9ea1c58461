"""The cache keeps to its bound, follows moved data, and never disturbs a running job."""

import os
import shutil

import numpy as np
import pytest
import windows
from helpers import TOY, cloud, save, write_classes

import pointel
from pointel import PointelError
from pointel.config import Preparation
from pointel.data import cache
from pointel.data.dataset import Dataset
from pointel.runtime.feature_cache import FeatureCache

SET_BYTES = 6 * 1024 * 12


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("POINTEL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def sets(tmp_path):
    return [write_classes(tmp_path / f"set{n}", 2, first=2 * n) for n in range(3)]


@pytest.fixture
def prepared(monkeypatch):
    """How many shapes were prepared, call by call."""
    counts, prepare = [], cache.prepare_entries
    monkeypatch.setattr(
        cache, "prepare_entries", lambda e, *rest: counts.append(len(e)) or prepare(e, *rest)
    )
    return counts


def opened(path):
    return Dataset.open(path, Preparation())


def points(dataset):
    return dataset.cache.take(np.arange(len(dataset.entries)))


def size(home):
    return sum(file.stat().st_size for file in home.rglob("*") if file.is_file())


def age(home):
    """Makes all that is there a minute older, as the clock of files is coarse."""
    for file in home.rglob("*"):
        os.utime(file, (file.stat().st_mtime - 60,) * 2)


def test_the_least_recently_used_set_is_evicted(sets, home, prepared, monkeypatch):
    monkeypatch.setenv("POINTEL_CACHE_GB", str(2.5 * SET_BYTES / 1e9))
    notes = save(home / "0123456789abcdef/notes.txt", cloud(count=2))  # not the cache's own
    for number in 0, 1, 0, 2, 0, 2:
        opened(sets[number])
        age(home)
    assert prepared == [6, 6, 6] and size(home) < 2.5 * SET_BYTES and notes.exists()
    opened(sets[1])
    assert prepared == [6, 6, 6, 6]


def test_what_a_job_uses_is_not_evicted(sets, home, prepared, monkeypatch):
    monkeypatch.setenv("POINTEL_CACHE_GB", "0")
    refused, running = windows.impose(monkeypatch), opened(sets[0])
    encoder = pointel.create("vipformer-tiny", **TOY).network.encoder
    FeatureCache(encoder, lambda batch: batch[:, 0], running.cache)(points(running))
    opened(sets[1])
    assert FeatureCache(encoder, None).count_missing(running.cache.digests) == 0
    assert np.array_equal(points(opened(sets[0])), points(running)) and prepared == [6, 6]
    del running
    opened(sets[2])
    assert len(list(home.glob("*/"))) == 1 and not refused


def test_a_killed_job_holds_nothing(sets, home, monkeypatch):
    opened(sets[0])
    (folder,) = home.glob("*/")
    (folder / "killed.lease").touch()
    monkeypatch.setenv("POINTEL_CACHE_GB", "0")
    opened(sets[1])
    assert not folder.exists()


def test_one_encoders_oldest_features_are_evicted(home, monkeypatch):
    monkeypatch.setenv("POINTEL_CACHE_GB", str(2 * 30_000 / 1e9))  # half holds two shards
    encoder, computed = pointel.create("vipformer-tiny", **TOY).network.encoder, []

    def compute(batch):
        computed.append(int(batch[0, 0, 0]))
        return np.zeros((1, 3000), np.float32)

    for number in 0, 1, 0, 2, 0, 2, 1:
        FeatureCache(encoder, compute)(np.full((1, 4, 3), number, np.float32))
        age(home)
    assert computed == [0, 1, 2, 1]


def test_a_moved_folder_keeps_its_one_copy(sets, home, prepared, tmp_path):
    data, expected = sets[0], points(opened(sets[0]))
    for name in "a", "b", "a":
        data = data.rename(tmp_path / name)
        assert np.array_equal(points(opened(data)), expected)
    assert prepared == [6] and size(home) < 1.5 * SET_BYTES
    save(data / "ball/00.npy", cloud("rod", 9))
    assert not np.array_equal(points(opened(data.rename(tmp_path / "c")))[0], expected[0])
    assert prepared == [6, 1]


def test_a_finished_run_of_this_process_holds_nothing(prepared, tmp_path):
    model = pointel.train(write_classes(tmp_path / "a", 4), tmp_path / "run", epochs=1, **TOY)
    pointel.evaluate(model, (tmp_path / "a").rename(tmp_path / "b"))
    assert prepared == [12]


def test_a_mapped_file_is_never_cut_or_deleted(sets, home, monkeypatch):
    refused, running = windows.impose(monkeypatch), opened(sets[0])
    before, other = points(running), points(opened(sets[1]))
    (file,) = (f for f in home.rglob("points.f32") if str(f) in windows.in_use())
    with file.open("ab") as end:
        end.write(b"left by a killed run")
    for _ in range(3):  # until most slots are out of date
        shutil.copytree(sets[1], sets[0], dirs_exist_ok=True)
        for old in sets[0].glob("*/0[01].npy"):
            old.unlink()
        assert np.array_equal(points(opened(sets[0])), other)
    assert np.array_equal(points(running), before) and not refused
    del running
    opened(sets[0])
    assert file.stat().st_size == SET_BYTES and not refused


def test_the_cache_may_be_deleted_during_a_job(sets, home):
    running, encoder = opened(sets[0]), pointel.create("vipformer-tiny", **TOY).network.encoder
    features = FeatureCache(encoder, lambda batch: batch[:, 0])
    shutil.rmtree(home)
    assert np.array_equal(features(points(running)), points(opened(sets[0]))[:, 0])


def test_a_bound_that_is_no_number(sets, monkeypatch):
    monkeypatch.setenv("POINTEL_CACHE_GB", "lots")
    with pytest.raises(PointelError, match="POINTEL_CACHE_GB is 'lots'"):
        opened(sets[0])
