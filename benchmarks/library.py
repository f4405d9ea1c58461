"""`python -m benchmarks.library COUNT [meshes|clouds] [FOLDER]`: `duplicates` beside `index`.

One part in ten is a turned copy of another. Copies of meshes are re-meshed, and half of those of
clouds are sampled again. The parts are kept in FOLDER, if one is given, for the next run.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

import pointel
from benchmarks.parts import part, remeshed, sampled, turned, write

BLOCK = 10  # the last of each is a copy of the first


def write_block(folder, start, kind):
    random = np.random.default_rng(start)
    shapes = meshes = [part(start + row) for row in range(BLOCK - 1)]
    if kind == "meshes":
        copy = remeshed(meshes[0], random)
    else:
        shapes = [sampled(mesh, random) for mesh in meshes]
        copy = sampled(meshes[0], random) if start // BLOCK % 2 else random.permutation(shapes[0])
    for row, shape in enumerate([*shapes, turned(copy, random)], start):
        write(folder / str(row), shape)


def timed(call):
    """Its result, and the seconds that it took on the clock and in this process."""
    began = time.perf_counter(), time.process_time()
    return call(), time.perf_counter() - began[0], time.process_time() - began[1]


def main(count="50000", kind="meshes", kept=None):
    with tempfile.TemporaryDirectory() as scratch:
        folder, index = Path(kept or scratch) / f"{kind}-{count}", Path(scratch) / "index"
        starts = range(0, int(count), BLOCK)
        if not folder.exists():
            Parallel(-1)(delayed(write_block)(folder, start, kind) for start in starts)
        # Imports, and kernels that are compiled on first use, count for neither.
        pointel.index("builtin", [next(folder.glob(f"{row}.*")) for row in (0, BLOCK - 1)], index)
        pointel.duplicates(index)
        _, *indexing = timed(lambda: pointel.index("builtin", folder, index, overwrite=True))
        groups, *finding = timed(lambda: pointel.duplicates(index))
    first = {int(Path(s.path).stem): g.path for g in groups for s in [g, *g.matches]}
    joined = [first.get(start, 0) == first.get(start + BLOCK - 1) for start in starts]
    print(
        f"{int(count):,} {kind}: index {indexing[0]:.1f} s ({indexing[1]:.1f} s of CPU), "
        f"duplicates {finding[0]:.1f} s ({finding[1]:.1f} s of CPU). "
        f"Joined {sum(joined):,} of {len(starts):,} copies, and "
        f"{sum(len(g.matches) for g in groups) - sum(joined):,} other pairs"
    )
    if kind == "clouds":
        print(f"Of those sampled again: {sum(joined[1::2]):,} of {len(joined[1::2]):,}")


if __name__ == "__main__":
    main(*sys.argv[1:])
