"""Files are read while the model runs, but only so far ahead, and not after an error."""

import threading

import pytest
from helpers import TOY, cloud, save

import pointel
from pointel.config import Preparation
from pointel.data import loading
from pointel.data.entry import Entry


@pytest.fixture
def files(tmp_path):
    return [save(tmp_path / f"{seed}.npy", cloud(seed=seed)) for seed in range(3)] * 100


def readers():
    return {each for each in threading.enumerate() if each.name.startswith("ThreadPoolExecutor")}


def test_reading_goes_on_while_the_caller_works_and_stops_at_its_limit(files, monkeypatch):
    done, run = threading.Semaphore(0), loading._run
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    monkeypatch.setattr(loading, "_SHAPES_AHEAD", 20)
    monkeypatch.setattr(loading, "_run", lambda *a, **k: (run(*a, **k), done.release())[0])
    results = loading.prepare_entries([Entry("", str(file)) for file in files], Preparation())
    for _ in range(30):
        next(results)
    assert all(done.acquire(timeout=30) for _ in range(30 + 20))
    results.close()
    assert not done.acquire(blocking=False)


@pytest.mark.parametrize("fault", ["file", "model"])
def test_an_error_that_is_kept_leaves_no_reader_running(fault, files, tmp_path):
    model, before = pointel.create("vipformer-tiny", classes=2, **TOY), readers()
    if fault == "file":
        files[1].write_bytes(b"cut")
    else:
        model.network.head.register_forward_hook(lambda *_: 1 / 0)
    with pytest.raises((pointel.PointelError, ZeroDivisionError)) as kept:
        model.predict(files)
    assert kept.traceback and readers() <= before
