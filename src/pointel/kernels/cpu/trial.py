"""A small kernel that needs every private part of Numba that the others need.

Numba discards its cache when its version changes. So a release that drops one of those parts fails
here, where `dispatch` can still choose the plain forms, and not in the middle of a backward pass.
"""

import numpy as np
from numba.core.base import BaseContext
from numba.core.codegen import CPUCodegen

from pointel.kernels.cpu.openmp import Plan, launcher
from pointel.kernels.cpu.simd import LANES, inlined, kernel, load, store

# Only the compiler calls these, so cached machine code would hide their loss.
_COMPILER_METHODS = BaseContext.call_internal_no_propagate, CPUCodegen.magic_tuple


def run() -> None:
    values = np.ones(LANES, np.float32)
    _launch((0, 1, 0, 1, 1, 1), (values,))
    if values[-1] != 2:
        raise RuntimeError("a trial kernel gave a wrong result")


@inlined
def _double(_: int, start: int, stop: int, values: np.ndarray) -> None:
    store(values, start, load(values, start) * 2)


_each_double = launcher(_double)


@kernel
def _launch(plan: Plan, arguments: tuple) -> None:
    _each_double(plan, arguments)
