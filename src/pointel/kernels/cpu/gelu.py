"""GELU to float32's accuracy, with its slope from the same pass."""

import numpy as np

from pointel.kernels.cpu.openmp import Plan, launcher
from pointel.kernels.cpu.simd import LANES, exp2, fill, if_greater, kernel, load, store


@kernel
def _gelu(
    _: int, start: int, stop: int, values: np.ndarray, out: np.ndarray, slope: np.ndarray
) -> None:
    """The normal distribution's tail is formula 26.2.17 of Abramowitz and Stegun."""
    zero = fill(0)
    for at in range(start * LANES, stop * LANES, LANES):
        x = load(values, at)
        density = 0.3989422804 * exp2(-0.7213475204 * x * x)
        t = 1 / (1 + 0.2316419 * if_greater(x, zero, x, zero - x))
        series = ((1.330274429 * t - 1.821255978) * t + 1.781477937) * t - 0.356563782
        tail = (series * t + 0.319381530) * t * density
        below = if_greater(x, zero, 1 - tail, tail)
        store(out, at, x * below)
        if len(slope):
            store(slope, at, below + x * density)


_each_gelu = launcher(_gelu)


@kernel
def gelu(plan: Plan, arguments: tuple) -> None:
    _each_gelu(plan, arguments)
