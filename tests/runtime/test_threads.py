"""pointel beside other processes, other threads and forked children."""

import multiprocessing
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import TOY, same_weights

import pointel
from pointel.runtime import threads
from pointel.runtime.batching import evaluating
from pointel.utils import libgomp

needs_libgomp = pytest.mark.skipif(not libgomp.can_end_team, reason="needs GNU OpenMP")
CLOUDS = np.random.default_rng(0).normal(size=(6, 1100, 3))


@pytest.fixture(autouse=True)
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def load(monkeypatch):
    """Stands in for the measured load, in CPUs."""
    assert eventually(lambda: all(t.name != "pointel-load" for t in threading.enumerate()))
    load = SimpleNamespace(cpus=0, measure=lambda: load.cpus)
    monkeypatch.setattr(threads, "_watcher", threads._Watcher(load))
    monkeypatch.setattr(threads, "_WINDOW_SECONDS", 0.01)
    return load


def eventually(condition):
    for _ in range(3000):
        if condition():
            return True
        time.sleep(0.01)
    return False


def thread_ids():
    return set(os.listdir("/proc/self/task"))  # noqa: PTH208


@needs_libgomp
def test_spare_threads_exist_only_under_load_and_only_for_the_call(load):
    before, free_cpus = thread_ids(), max(0, len(os.sched_getaffinity(0)) - 2)
    with threads.sharing_cpus, threads.sharing_cpus:
        for load.cpus, new in [(0, 1), (1e6, free_cpus + 2), (0, 1), (1e6, free_cpus + 2)]:
            assert eventually(lambda new=new: len(thread_ids() - before) == new)
        assert torch.get_num_threads() == 2
    assert eventually(lambda: thread_ids() <= before)


def test_the_load_is_the_work_of_other_processes(monkeypatch):
    readings = iter([(-3.0, 5.0), (-1.0, 8.0)])
    monkeypatch.setattr(threads, "_read_usage", lambda: threads._Usage(*next(readings)))
    assert threads._Load().measure() == 1.5


def test_the_load_does_not_change_the_result(load, shapes, tmp_path):
    runs = [
        pointel.train(shapes, tmp_path / str(load.cpus), epochs=1, batch_size=16, **TOY)
        for load.cpus in (0, 1000)
    ]
    assert same_weights(*runs)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("kernels", ["1", "0"])
def test_a_forked_child_predicts_after_its_parent(kernels, monkeypatch):
    monkeypatch.setenv("POINTEL_KERNELS", kernels)
    model = pointel.create("vipformer-tiny", classes=3, depth=1, device="cpu")

    def probabilities():
        return [each.probability for each in model.predict(CLOUDS)]

    expected, context = probabilities(), multiprocessing.get_context("fork")
    results = context.Queue()
    context.Process(target=lambda: results.put(probabilities()), daemon=True).start()
    assert results.get(timeout=60) == pytest.approx(expected, abs=1e-3)
    assert probabilities() == expected


def test_two_threads_embed_at_once():
    model = pointel.create("vipformer-tiny", classes=3, depth=1, device="cpu")
    expected = model.embed(CLOUDS)
    model.network.train()
    with ThreadPoolExecutor(2) as pool:
        for found in pool.map(model.embed, [CLOUDS] * 6):
            np.testing.assert_array_equal(found, expected)
    assert all(part.training for part in model.network.modules())


def test_evaluation_mode_lasts_until_the_last_thread_is_done():
    layer, entered, may_leave = torch.nn.Dropout(), threading.Event(), threading.Event()

    def other():
        with evaluating(layer):
            entered.set()
            may_leave.wait()

    (thread := threading.Thread(target=other)).start()
    entered.wait()
    with evaluating(layer):
        may_leave.set()
        thread.join()
        assert not layer.training
    assert layer.training
