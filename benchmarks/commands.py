"""Whole commands on files: `python -m benchmarks.commands [COUNT | large] ...`.

Each runs twice in a process of its own. The first time, pointel's cache is empty and the files are
out of the page cache. Kernels are compiled by then; `startup` times that.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import parts
from benchmarks.segmentation import write_scan

LABELS = 25
COMMANDS = [
    "suggest shapes --count 4 --out suggested.csv",
    "cluster shapes --out clusters.csv",
    "train labels.csv --out run --overwrite",
    "predict run shapes --out predicted.csv",
    "index builtin shapes --out shapes.index",
    "search shapes.index shapes/0/0.stl",
    "duplicates shapes.index",
]


def write_parts(folder, count):
    """Machine parts as STL: 500 designs, each stretched in several ways."""
    random, designs = np.random.default_rng(0), [parts.part(n) for n in range(min(count, 500))]
    for number in range(count):
        mesh = designs[number % len(designs)] * random.uniform(0.6, 1, 3)
        parts.write(folder / f"{number // 1000}/{number}", mesh)


def write_large(folder):
    """Four meshes of about a million triangles, and four scans of two million points."""
    random = np.random.default_rng(0)
    for number in range(4):
        mesh = parts.part(number)
        while len(mesh) < 700_000:
            a, b, c = mesh.swapaxes(0, 1)
            d, e, f = (a + b) / 2, (b + c) / 2, (c + a) / 2
            quarters = (a, d, f), (d, b, e), (f, e, c), (d, e, f)
            mesh = np.concatenate([np.stack(corners, 1) for corners in quarters])
        parts.write(folder / f"0/{number}", mesh * random.uniform(0.6, 1, 3))
        write_scan(folder / f"0/scan-{number}.laz", 2_000_000 + 1000 * number)


def forget(work):
    shutil.rmtree(work / "cache", ignore_errors=True)
    os.sync()
    for file in (work / "shapes").glob("*/*") if hasattr(os, "posix_fadvise") else ():
        with file.open("rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def timed(command, work):
    """Seconds, and the peak megabytes of its largest process."""
    environment = {name: value for name, value in os.environ.items() if "MALLOC" not in name}
    environment["POINTEL_CACHE"] = str(work / "cache")
    words, began = [sys.executable, "-m", "pointel", *command.split()], time.perf_counter()
    with (work / "log").open("w") as log:
        process = subprocess.Popen(words, cwd=work, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, (work / "log").read_text()
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def write_inputs(work, size):
    write_large(work / "shapes") if size == "large" else write_parts(work / "shapes", int(size))
    files = sorted(file.relative_to(work) for file in work.glob("shapes/*/*"))
    rows = (f"{file},{f'kind {n % 2}' * (n < LABELS)}\n" for n, file in enumerate(files))
    (work / "labels.csv").write_text("file,label\n" + "".join(rows))


def main(*sizes):
    for size in sizes or ["100"]:
        with tempfile.TemporaryDirectory() as folder:
            write_inputs(work := Path(folder), size)
            for command in COMMANDS:
                forget(work)
                (cold, megabytes), (warm, _) = timed(command, work), timed(command, work)
                times = f"{cold:.1f} s cold, {warm:.1f} s warm, {megabytes:,.0f} MB"
                print(f"{size}, {command.split()[0]}: {times}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
