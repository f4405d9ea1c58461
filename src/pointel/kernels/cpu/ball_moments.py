"""Weighted moments of the points in balls about centres, without a matrix of distances."""

import numpy as np
from torch import Tensor

from pointel.kernels.cpu.parallel import as_array, parallel_for
from pointel.kernels.cpu.simd import LANES, fill, if_greater, kernel, load, load_one, store


def ball_moments(centres: Tensor, terms: Tensor, squared_radii: Tensor) -> Tensor:
    """The sums that `_fill` describes."""
    sums = terms.new_empty(*squared_radii.shape, 10, centres.shape[2])
    arrays = [as_array(each) for each in (centres, terms, squared_radii, sums)]
    parallel_for(lambda _, some: _fill(*(each[some] for each in arrays)), len(sums))
    return sums


@kernel
def _fill(
    centres: np.ndarray, terms: np.ndarray, squared_radii: np.ndarray, sums: np.ndarray
) -> None:
    """Fill sums [B, S, 10, M] from centres [B, 3, M], terms [B, N, 13] and radii [B, S].

    A row of `terms` is a point's coordinates, then the ten values to be summed. M is a multiple
    of the vector's lanes, each of which serves one centre.
    """
    count, zero = centres.shape[2], fill(0)
    for b in range(len(centres)):
        axes, rows = centres[b], terms[b]
        for scale in range(squared_radii.shape[1]):
            inverse, out = fill(1 / squared_radii[b, scale]), sums[b, scale]
            for m in range(0, count, LANES):
                cx, cy, cz = load(axes, m), load(axes, count + m), load(axes, 2 * count + m)
                s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = s8 = s9 = zero
                for at in range(0, rows.size, 13):
                    x = cx - load_one(rows, at)
                    y = cy - load_one(rows, at + 1)
                    z = cz - load_one(rows, at + 2)
                    inside = 1 - (x * x + y * y + z * z) * inverse
                    weight = if_greater(inside, zero, inside * inside, zero)
                    s0 += weight * load_one(rows, at + 3)
                    s1 += weight * load_one(rows, at + 4)
                    s2 += weight * load_one(rows, at + 5)
                    s3 += weight * load_one(rows, at + 6)
                    s4 += weight * load_one(rows, at + 7)
                    s5 += weight * load_one(rows, at + 8)
                    s6 += weight * load_one(rows, at + 9)
                    s7 += weight * load_one(rows, at + 10)
                    s8 += weight * load_one(rows, at + 11)
                    s9 += weight * load_one(rows, at + 12)
                for k, value in enumerate((s0, s1, s2, s3, s4, s5, s6, s7, s8, s9)):
                    store(out, k * count + m, value)
