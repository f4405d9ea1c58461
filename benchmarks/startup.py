"""Whole short commands, with warm caches, as multiples of the time that importing torch takes."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import pointel
from benchmarks.timing import in_turns


def python(*arguments):
    return partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)


def main():
    with tempfile.TemporaryDirectory() as folder:
        run, file = Path(folder) / "run", Path(folder) / "scan.xyz"
        pointel.create("vipformer-small", classes=40, device="cpu").save(run)
        np.savetxt(file, np.random.default_rng(0).normal(size=(10_000, 3)))
        calls = {
            "import torch": python("-c", "import torch"),
            "pointel --help": python("-m", "pointel", "--help"),
            "pointel predict": python("-m", "pointel", "predict", run, file, "--device", "cpu"),
        }
        times = in_turns(calls, 1)
    for name, taken in times.items():
        print(f"{name}: {taken / 1000:.2f} s ({taken / times['import torch']:.2f}x)", flush=True)
