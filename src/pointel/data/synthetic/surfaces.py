"""Primitives as grids of vertices [..., U, V, 3], and ways to move and repeat them.

Leading axes hold copies. Z is up, X is forward, and Y is the axis that shapes are mirrored in.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

Grid = np.ndarray
Numbers = np.ndarray | Sequence[Any] | float
SQUARE = np.array([[1.0, 1], [-1, 1], [-1, -1], [1, -1], [1, 1]])


@cache
def ring(sides: int = 16, power: float = 2) -> np.ndarray:
    """A closed outline [sides + 1, 2]: a circle at power 2, and squarer at higher powers."""
    angles = np.linspace(0, 2 * math.pi, sides + 1)
    circle = np.stack([np.cos(angles), np.sin(angles)], 1)
    return circle / (np.abs(circle) ** power).sum(1, keepdims=True) ** (1 / power)


def loft(section: np.ndarray, heights: Numbers, scales: Numbers) -> Grid:
    """An outline [V, 2] at each height [U], scaled by [U] or, along X and Y, by [U, 2]."""
    levels, sizes = np.asarray(heights), np.asarray(scales)
    grid = np.empty((len(levels), len(section), 3))
    grid[..., :2] = section * sizes.reshape(len(levels), 1, -1)
    grid[..., 2] = levels[:, None]
    return grid


def lathe(heights: Numbers, radii: Numbers) -> Grid:
    """A surface of revolution about Z."""
    return loft(ring(20), heights, radii)


def capped(grid: Grid) -> Grid:
    """With both ends closed, which suits outlines that can be seen whole from their centre."""
    ends = grid[[0, -1], :-1].mean(1, keepdims=True).repeat(grid.shape[1], 1)
    return np.concatenate([ends[:1], grid, ends[1:]])


def block(
    x: float, y: float, low: float, high: float, section: np.ndarray = SQUARE, taper: float = 1
) -> Grid:
    """A closed prism with half-widths x and y, whose top is `taper` times its bottom."""
    return loft(section, [low, low, high, high], np.outer([0, 1, taper, 0], [x, y]))


def cushion(x: float, y: float, low: float, high: float, power: float = 2) -> Grid:
    """An ellipsoid at power 2, and a box with rounded edges at higher powers."""
    rise, width = ring(16, power)[8::-1].T
    return loft(ring(16, power), low + (high - low) * (rise + 1) / 2, np.outer(width, [x, y]))


def rod(start: Numbers, end: Numbers, radius: float, section: np.ndarray | None = None) -> Grid:
    """A straight tube between two points."""
    return sweep([start, end], radius, section)


def sweep(path: Numbers, radii: Numbers, section: np.ndarray | None = None) -> Grid:
    """An open tube along a path [U, 3], round unless a section is given."""
    centres = np.asarray(path, float)
    outline = ring(8) if section is None else section
    steps = unit(centres[1:] - centres[:-1])
    tangents = unit(np.concatenate([steps[:1], steps[1:] + steps[:-1], steps[-1:]]))
    # The axis that the path follows least gives a frame that does not flip.
    axis = np.eye(3)[np.abs(tangents).max(0).argmin()]
    across = unit(axis - tangents * (tangents @ axis)[:, None])
    frames = np.stack([across, cross(tangents, across)], 1)
    return centres[:, None] + outline @ frames * np.reshape(radii, (-1, 1, 1))


def arc(radius: float, start: float, end: float, samples: int = 10) -> np.ndarray:
    """A path [samples, 3] about the origin in the XZ plane, by angles from X towards Z."""
    angles = np.linspace(start, end, samples)
    return radius * np.stack([np.cos(angles), 0 * angles, np.sin(angles)], 1)


def moved(grid: Grid, x: float = 0, y: float = 0, z: float = 0) -> Grid:
    return grid + np.array([x, y, z])


def rotation(axis: str, angle: float) -> np.ndarray:
    """[3, 3], for row vectors: anticlockwise about the axis x, y or z."""
    first, second = {"x": (1, 2), "y": (2, 0), "z": (0, 1)}[axis]
    matrix = np.eye(3)
    matrix[first, first] = matrix[second, second] = math.cos(angle)
    matrix[first, second], matrix[second, first] = math.sin(angle), -math.sin(angle)
    return matrix


def turned(grid: Grid, axis: str, angle: float) -> Grid:
    return grid @ rotation(axis, angle)


def along(grid: Grid, axis: str) -> Grid:
    """With its Z axis swapped for X or Y."""
    return grid[..., {"x": [2, 1, 0], "y": [0, 2, 1], "z": [0, 1, 2]}[axis]]


def mirrored(grid: Grid, axes: str = "y") -> Grid:
    """With its mirror image in each of these axes."""
    for axis in axes:
        grid = np.stack([grid, grid * [-1 if name == axis else 1 for name in "xyz"]])
    return grid


def radial(grid: Grid, count: int) -> Grid:
    """Copies at equal angles about Z."""
    return np.stack([turned(grid, "z", 2 * math.pi * i / count) for i in range(count)])


def repeated(grid: Grid, axis: str, offsets: Numbers) -> Grid:
    """Copies at these offsets along an axis."""
    shifts = np.outer(np.asarray(offsets), np.eye(3)["xyz".index(axis)])
    return grid + shifts.reshape(-1, *[1] * (grid.ndim - 1), 3)


def spaced(count: int, low: float, high: float) -> np.ndarray:
    """The centres of `count` equal cells."""
    return low + (high - low) * (np.arange(count) + 0.5) / count


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.sqrt(np.einsum("...i,...i", vectors, vectors))[..., None] + 1e-12)


def cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`np.cross` for [N, 3], without its overhead on small arrays."""
    return a[:, [1, 2, 0]] * b[:, [2, 0, 1]] - a[:, [2, 0, 1]] * b[:, [1, 2, 0]]
