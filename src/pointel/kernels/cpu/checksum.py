"""A quick checksum of many tensors, which tells when weights have changed.

Reading them whole would add a tenth to one shape's time. So of a matrix it reads only enough
cache lines to meet every row and every column.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from pointel.kernels import LANES
from pointel.kernels.cpu.openmp import Plan, launcher
from pointel.kernels.cpu.simd import inlined, intrinsic, kernel


@intrinsic
def _word_at(_: Any, address: Any, index: Any) -> Any:
    def build(_: Any, builder: Any, __: Any, values: Any) -> Any:
        words = builder.inttoptr(values[0], cgutils.int32_t.as_pointer())
        return builder.load(builder.gep(words, [values[1]]))

    return types.uint32(types.intp, types.intp), build


@inlined
def _sums(_: int, start: int, stop: int, spans: np.ndarray, out: np.ndarray) -> None:
    """spans [n, 3]: an address, a number of words and a step. The caller keeps them alive."""
    for span in range(start, stop):
        address, result, weight = spans[span, 0], np.uint64(0), np.uint32(1)
        count = spans[span, 1]
        for line in range(0, count, spans[span, 2]):
            for at in range(line, min(line + LANES, count)):
                result += np.uint64(_word_at(address, at)) * np.uint64(weight)
                weight = np.uint32(weight + 1)
        out[span] = result


_each_sums = launcher(_sums)


@kernel
def sums(plan: Plan, arguments: tuple) -> None:
    _each_sums(plan, arguments)
