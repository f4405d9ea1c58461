"""GELU to float32's accuracy, with its slope from the same pass."""

import numpy as np

from pointel.kernels.cpu.openmp import Plan, launcher
from pointel.kernels.cpu.simd import LANES, inlined, kernel, load, normal_cdf, store


@inlined
def _gelu(
    _: int, start: int, stop: int, values: np.ndarray, out: np.ndarray, slope: np.ndarray
) -> None:
    for at in range(start * LANES, stop * LANES, LANES):
        x = load(values, at)
        below, density = normal_cdf(x)
        store(out, at, x * below)
        if len(slope):
            store(slope, at, below + x * density)


_each_gelu = launcher(_gelu)


@kernel
def gelu(plan: Plan, arguments: tuple) -> None:
    _each_gelu(plan, arguments)
