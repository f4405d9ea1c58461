"""Whole short commands, with warm caches, as multiples of the time that importing torch takes."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

import pointel
from benchmarks.commands import timed, write_inputs
from benchmarks.timing import in_turns

FIRST_CALLS = [
    "embed builtin shapes --out vectors.npz",
    "train labels.csv --model vipformer-tiny --epochs 1 --no-report --out tiny --overwrite",
]


def python(*arguments):
    return partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)


def compiling(command, folder):
    """How much longer a command takes when no kernel has been compiled."""
    write_inputs(folder, 12)
    with tempfile.TemporaryDirectory() as kernels, patch.dict(os.environ, NUMBA_CACHE_DIR=kernels):
        first, second = (timed(command, folder)[0] for _ in range(2))
    return first - second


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
        for words in FIRST_CALLS:
            print(f"compiling for {words}: {compiling(words, Path(folder)):.1f} s", flush=True)
    for name, taken in times.items():
        print(f"{name}: {taken / 1000:.2f} s ({taken / times['import torch']:.2f}x)", flush=True)
