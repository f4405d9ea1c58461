"""BatchNorm and ReLU on float32 rows [P, C], where C is a multiple of `LANES`."""

import numpy as np

from pointel.kernels.cpu.simd import LANES, fill, if_greater, kernel, load, store

CHUNK = 64  # rows that share a partial sum


@kernel
def moments(rows: np.ndarray, sums: np.ndarray) -> None:
    """sums [chunks, 2, C]: of the values and of their squares."""
    width = rows.shape[1]
    for chunk in range(len(sums)):
        for c in range(0, width, LANES):
            total = squares = fill(0)
            for row in range(chunk * CHUNK, min(len(rows), (chunk + 1) * CHUNK)):
                value = load(rows, row * width + c)
                total += value
                squares += value * value
            store(sums, 2 * chunk * width + c, total)
            store(sums, (2 * chunk + 1) * width + c, squares)


@kernel
def rectify(rows: np.ndarray, skip: np.ndarray, terms: np.ndarray, out: np.ndarray) -> None:
    """out = relu(rows x scale + shift + skip) - less. `terms` has the three; skip may be empty."""
    width, zero = rows.shape[1], fill(0)
    for row in range(len(rows)):
        for c in range(0, width, LANES):
            at = row * width + c
            value = load(rows, at) * load(terms, c) + load(terms, width + c)
            if len(skip):
                value += load(skip, at)
            store(out, at, if_greater(zero, value, zero, value) - load(terms, 2 * width + c))


@kernel
def rectify_backward(
    rows: np.ndarray,
    skip: np.ndarray,
    terms: np.ndarray,
    gradient: np.ndarray,
    to_rows: np.ndarray,
    to_skip: np.ndarray,
    to_terms: np.ndarray,
) -> None:
    """to_terms [chunks, 3, C] must start at zero."""
    width, zero = rows.shape[1], fill(0)
    for row in range(len(rows)):
        for c in range(0, width, LANES):
            at, sums = row * width + c, row // CHUNK * 3 * width + c
            given, scale, incoming = load(rows, at), load(terms, c), load(gradient, at)
            value = given * scale + load(terms, width + c)
            if len(skip):
                value += load(skip, at)
            passed = if_greater(value, zero, incoming, zero)
            store(to_rows, at, passed * scale)
            if len(skip):
                store(to_skip, at, passed)
            store(to_terms, sums, load(to_terms, sums) + passed * given)
            store(to_terms, sums + width, load(to_terms, sums + width) + passed)
            store(to_terms, sums + 2 * width, load(to_terms, sums + 2 * width) - incoming)
