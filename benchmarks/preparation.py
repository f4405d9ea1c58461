"""Preparing large clouds, and starting to train on many files."""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import psutil

from benchmarks.timing import in_turns
from pointel import Shape
from pointel.config import Preparation
from pointel.data.preprocess import prepare


def large_cloud(count):
    shape = Shape(np.random.default_rng(0).normal(size=(count, 3)))
    times = in_turns({"prepare": lambda: prepare(shape, Preparation(), "cloud")}, 1)
    tracemalloc.start()
    prepare(shape, Preparation(), "cloud")
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    print(f"prepare {count:,} points: {times['prepare']:.0f} ms, {peak:.0f} MB beside the cloud")


def start_training(data, run):
    """Seconds until the first step begins, and the resident megabytes ten seconds later."""
    words = [sys.executable, "-m", "pointel", "train", data, "--out", run, "--overwrite"]
    words += ["--model", "vipformer-tiny"]
    environment = {name: value for name, value in os.environ.items() if "MALLOC" not in name}
    began = time.perf_counter()
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True, env=environment) as process:
        next(line for line in process.stderr if line.startswith("Training"))
        seconds = time.perf_counter() - began
        time.sleep(10)
        resident = psutil.Process(process.pid).memory_info().rss / 1e6
        process.kill()
    return seconds, resident


def many_files(count):
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["POINTEL_CACHE"] = f"{scratch}/cache"
        for file in range(count):
            folder = Path(scratch, "data", f"class {file % 10}")
            folder.mkdir(parents=True, exist_ok=True)
            np.save(folder / f"{file}.npy", random.random((200, 3), np.float32))
        (cold, _), (warm, resident) = (
            start_training(f"{scratch}/data", f"{scratch}/run") for _ in range(2)
        )
    print(
        f"{count:,} files: training starts after {cold:.1f} s, or {warm:.1f} s once cached, "
        f"and holds {resident:.0f} MB",
        flush=True,
    )


def main():
    for count in 1_000_000, 10_000_000:
        large_cloud(count)
    for count in 5_000, 50_000:
        many_files(count)
