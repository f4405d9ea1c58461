"""Reading in parallel works in any thread or process, and leaves the host's pools alone."""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from joblib.externals.loky import get_reusable_executor

from pointel.config import Preparation
from pointel.data import loading
from pointel.data.layouts.detect import list_files


@pytest.fixture
def read(shapes, monkeypatch):
    """A function that reads the shapes as if they were thousands, and says if all are right."""

    def points():
        results = loading.prepare_entries(list_files(shapes), Preparation(points=32))
        return np.stack([result.points for result in results])

    expected = points()
    monkeypatch.setattr(joblib, "cpu_count", lambda: 2)
    monkeypatch.setattr(loading, "_FILES_FOR_PROCESSES", 4)
    monkeypatch.setattr(loading, "_FILES_IN_JOB", 7)
    return lambda: np.array_equal(points(), expected)


def test_two_threads_and_the_hosts_pool_do_not_disturb_each_other(read):
    host = get_reusable_executor(1)
    try:
        worker = host.submit(os.getpid).result()
        with ThreadPoolExecutor(2) as threads:
            assert all(threads.map(lambda _: read(), range(2)))
        assert host.submit(os.getpid).result() == worker
    finally:
        host.shutdown()
    assert not multiprocessing.active_children()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_daemonic_worker_and_a_forked_child_can_read(read):
    worker = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(not read()), daemon=True
    )
    worker.start()
    worker.join(120)
    assert worker.exitcode == 0
    if not (child := os.fork()):
        try:
            os._exit(not read())
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
