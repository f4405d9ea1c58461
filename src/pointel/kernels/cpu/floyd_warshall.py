"""All shortest paths in a small dense graph."""

import numpy as np

from pointel.kernels.cpu.simd import LANES, if_greater, kernel, load, load_one, store


@kernel
def floyd_warshall(lengths: np.ndarray) -> None:
    """Turns edge lengths [M, M] into path lengths, in place. M is a multiple of the lanes."""
    count = len(lengths)
    for via in range(count):
        for row in range(count):
            to_via = load_one(lengths, row * count + via)
            for at in range(0, count, LANES):
                known = load(lengths, row * count + at)
                detour = to_via + load(lengths, via * count + at)
                store(lengths, row * count + at, if_greater(known, detour, detour, known))
