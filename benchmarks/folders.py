"""How `suggest` and `cluster` grow with a folder: `python -m benchmarks.folders [COUNT ...]`.

Each command runs in a process of its own. `suggest` fills the cache, and `cluster` finds it full.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from pointel.data.synthetic.shapes import generate

DESIGNS, POINTS = 200, 512


def write_shapes(folder, count):
    """Stretched samples of generated designs."""
    random, designs = np.random.default_rng(0), [generate(each)[0] for each in range(DESIGNS)]
    for number in range(count):
        points = random.permutation(designs[number % DESIGNS])[:POINTS] * random.uniform(0.7, 1, 3)
        (folder / str(number // 1000)).mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{number // 1000}/{number}.npy", points.astype(np.float32))


def main(*counts):
    for count in map(int, counts or (10_000, 100_000)):
        with tempfile.TemporaryDirectory() as work:
            write_shapes(folder := Path(work, "shapes"), count)
            for command in "suggest", "cluster":
                words = [
                    sys.executable,
                    "-m",
                    "pointel",
                    command,
                    folder,
                    "--out",
                    f"{work}/{command}.csv",
                ]
                began, environment = (
                    time.perf_counter(),
                    os.environ | {"POINTEL_CACHE": f"{work}/cache"},
                )
                process = subprocess.Popen(words, env=environment, stdout=subprocess.DEVNULL)
                _, status, usage = os.wait4(process.pid, 0)
                assert status == 0
                seconds, megabytes = time.perf_counter() - began, usage.ru_maxrss / 1024
                print(
                    f"{command}, {count:,} shapes: {seconds:.0f} s, {megabytes:,.0f} MB", flush=True
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
