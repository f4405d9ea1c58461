"""CPU kernels around the matrix products of `pooled_mlp`.

Row arrays are float32, or bfloat16 viewed as int16, which Numba has no type for.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from pointel.kernels.cpu.jit import cached_kernel, inner_kernel
from pointel.kernels.cpu.openmp import Plan, launcher

_helper = inner_kernel(fastmath={"contract"})


def _widen(stored: Any) -> Any:
    """A stored number as float32."""


def _narrow(value: Any, like: np.ndarray) -> Any:
    """A float32 as `like` stores it."""


@overload(_widen, strict=False)
def _widen_for(stored: Any) -> Callable[..., Any]:
    if stored == types.int16:
        return lambda stored: np.int32(np.int32(stored) << 16).view(np.float32)
    return lambda stored: stored


@overload(_narrow, strict=False)
def _narrow_for(value: Any, like: Any) -> Callable[..., Any]:
    if like.dtype == types.int16:
        return lambda value, like: np.int16((np.float32(value).view(np.int32) + 0x8000) >> 16)
    return lambda value, like: value


@_helper
def _shift_and_rectify(
    _: int, start: int, stop: int, hidden: np.ndarray, shift: np.ndarray
) -> None:
    """hidden [P, k, H] = relu(hidden + shift [P, H]), in place."""
    zero = np.float32(0)
    for p in range(start, stop):
        for row in range(hidden.shape[1]):
            for h in range(hidden.shape[2]):
                value = _widen(hidden[p, row, h]) + shift[p, h]
                hidden[p, row, h] = _narrow(zero if value < zero else value, hidden)


@_helper
def _maximum(
    _: int, start: int, stop: int, values: np.ndarray, best: np.ndarray, argmax: np.ndarray
) -> None:
    """The maximum [P, D] of values [P, k, D], and the row that gave it."""
    for p in range(start, stop):
        top, at = best[p], argmax[p]
        for d in range(values.shape[2]):
            top[d], at[d] = _widen(values[p, 0, d]), 0
        for row in range(1, values.shape[1]):
            line = values[p, row]
            for d in range(values.shape[2]):
                value, held = _widen(line[d]), top[d]
                # Arithmetic, since a conditional would compile to slow masked stores.
                at[d] = max(at[d], np.int32(row) & -np.int32(value > held))
                top[d] = max(held, value)


@_helper
def _route_gradient(
    shard: int,
    start: int,
    stop: int,
    gradient: np.ndarray,
    argmax: np.ndarray,
    weight: np.ndarray,
    hidden: np.ndarray,
    to_weights: np.ndarray,
    to_shift: np.ndarray,
) -> None:
    """Carry gradient [P, D] back through the maximum, weight [D, H] and the ReLU.

    Each output came from one row, so this is 1/k of the dense products' work. Adds to its shard of
    `to_weights`, fills `to_shift` [P, H], and replaces hidden [P, k, H] with its gradient.
    """
    (_, k, width), to_weight = hidden.shape, to_weights[shard]
    to_rows = np.zeros((k, width), np.float32)
    zero = np.float32(0)
    for p in range(start, stop):
        for d in range(gradient.shape[1]):
            scale, row = gradient[p, d], np.uint32(argmax[p, d])
            for h in range(width):
                to_rows[row, h] += scale * weight[d, h]
                to_weight[d, h] += scale * _widen(hidden[p, row, h])
        to_shift[p] = 0
        for line in range(k):
            for h in range(width):
                passed = to_rows[line, h] * np.float32(_widen(hidden[p, line, h]) > zero)
                to_rows[line, h] = zero
                to_shift[p, h] += passed
                hidden[p, line, h] = _narrow(passed, hidden)


_each_shift_and_rectify = launcher(_shift_and_rectify)
_each_maximum = launcher(_maximum)
_each_route_gradient = launcher(_route_gradient)


@cached_kernel()
def shift_and_rectify(plan: Plan, arguments: tuple) -> None:
    _each_shift_and_rectify(plan, arguments)


@cached_kernel()
def maximum(plan: Plan, arguments: tuple) -> None:
    _each_maximum(plan, arguments)


@cached_kernel()
def route_gradient(plan: Plan, arguments: tuple) -> None:
    _each_route_gradient(plan, arguments)
