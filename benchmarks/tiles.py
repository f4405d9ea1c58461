"""How `predict --objects` grows with a tile: `python -m benchmarks.tiles [POINTS ...]`.

Each object has 500 points, so 10000000 gives 20,000 objects. The network is a toy, as a real one
costs the same for each object and would hide the rest. Each size runs in a process of its own.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import pointel

POINTS_PER_OBJECT = 500
TOY = {"dim": 16, "heads": 2, "depth": 1, "groups": 8, "neighbours": 8}


def write_tile(path, points):
    """Blobs on a grid, with their points in random order."""
    import laspy

    random, count = np.random.default_rng(0), points // POINTS_PER_OBJECT
    ids = random.permutation(np.arange(points, dtype=np.int32) % count)
    tile = laspy.create(point_format=6)
    tile.header.scales = [0.001] * 3
    tile.add_extra_dim(laspy.ExtraBytesParams("treeID", "i4"))
    east, north = np.divmod(ids, int(count**0.5) + 1)
    for axis, centres in zip("xyz", (10 * east, 10 * north, 10)):
        setattr(tile, axis, centres + random.normal(size=points))
    tile.treeID = ids + 1
    tile.write(path)


def label(tile):
    """The objects, the CPU seconds and the megabytes that labelling the tile adds to the peak."""
    model = pointel.create("vipformer-tiny", classes=4, device="cpu", **TOY)
    model.predict(np.random.default_rng(0).normal(size=(100, 3)))  # loads the kernels
    start, before = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    found = pointel.predict(model, tile, objects="treeID", out=tile.with_name("labelled.las"))
    growth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return len(found), time.process_time() - start, growth / 1024


def main(sizes=(1_000_000, 10_000_000)):
    for points in sizes:
        with tempfile.TemporaryDirectory() as folder:
            tile = Path(folder) / "tile.las"
            with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
                pool.apply(write_tile, (tile, points))
                count, seconds, megabytes = pool.apply(label, (tile,))
        print(
            f"{points:,} points, {count:,} objects: {seconds:.1f} s of CPU "
            f"({1000 * seconds / count:.2f} ms an object), {megabytes:,.0f} MB more at the peak"
        )


if __name__ == "__main__":
    main(*[list(map(int, sys.argv[1:]))] * (len(sys.argv) > 1))
