"""Gather and scatter on float32 tables [P, C], where C is a multiple of `LANES`."""

import numpy as np

from pointel.kernels.cpu.simd import LANES, fill, if_greater, kernel, load, store


@kernel
def gather_sum(table: np.ndarray, index: np.ndarray, out: np.ndarray) -> None:
    width = table.shape[1]
    for q in range(len(index)):
        for c in range(0, width, LANES):
            total = fill(0)
            for j in range(index.shape[1]):
                total += load(table, index[q, j] * width + c)
            store(out, q * width + c, total)


@kernel
def scatter_sum(values: np.ndarray, index: np.ndarray, table: np.ndarray) -> None:
    width = table.shape[1]
    for q in range(len(index)):
        for j in range(index.shape[1]):
            at = index[q, j] * width
            for c in range(0, width, LANES):
                store(table, at + c, load(table, at + c) + load(values, q * width + c))


@kernel
def gather_argmax(table: np.ndarray, index: np.ndarray, out: np.ndarray) -> None:
    """out [Q, C]: for each channel, the first row in index [Q, k] with the greatest value."""
    width, argmax = table.shape[1], np.empty(LANES, np.float32)
    for q in range(len(index)):
        for c in range(0, width, LANES):
            best, winner = load(table, index[q, 0] * width + c), fill(0)
            for j in range(1, index.shape[1]):
                value = load(table, index[q, j] * width + c)
                winner = if_greater(value, best, fill(j), winner)
                best = if_greater(value, best, value, best)
            store(argmax, 0, winner)
            for lane in range(LANES):
                out[q, np.uint64(c + lane)] = index[q, np.uint64(np.int32(argmax[lane]))]
