"""Branching shapes: stems, fronds and crowns of leaves."""

import math

import numpy as np

from pointel.data.synthetic import surfaces as s
from pointel.data.synthetic.assembly import Assembly
from pointel.data.synthetic.draw import Draw


def foliage(shape: Assembly, draw: Draw, base: float, height: float) -> None:
    """A plant that rises from (0, 0, base)."""
    draw.pick(_fronds, _fronds, _crown, _branches)(shape, draw, base, height)


def plant(shape: Assembly, draw: Draw) -> None:
    """A trunk with fronds, a crown of leaves, or forking branches."""
    trunk, radius = draw.pick(0.05, draw(0.1, 1.2)), draw.log(0.008, 0.05)
    shape.add(s.sweep([[0, 0, 0], [0, 0, trunk]], [1.3 * radius, radius]))
    draw.pick(_fronds, _crown, _crown, _branches)(shape, draw, trunk, 1)


def _fronds(shape: Assembly, draw: Draw, base: float, height: float) -> None:
    count, spread, droop = draw.count(5, 30), draw(0.2, 1.3), draw(0, 0.8)
    along = np.linspace(0, 1, 7)
    widths = draw.log(0.01, 0.15) * np.sin(math.pi * along ** draw(0.7, 3)) + 0.004
    heading, tilt, length, start = draw.random.random((4, count, 1, 1))
    reach = np.sin(tilt * spread) * along[:, None] * (0.6 + 0.4 * length)
    rise = np.cos(tilt * spread) * along[:, None] * (0.6 + 0.4 * length) - 2 * droop * reach**2
    flat = (reach + 1j * np.outer(widths, [-1, 1])) * np.exp(2j * math.pi * heading)
    lift = draw.pick(0, draw(0, 0.8))
    leaves = np.stack([flat.real, flat.imag, rise + lift * start + 0 * flat.real], -1)
    shape.add(s.moved(height * leaves, z=base))
    shape.add(s.rod([0, 0, base], [0, 0, base + height * lift + 0.01], 0.01 * height))


def _crown(shape: Assembly, draw: Draw, base: float, height: float) -> None:
    random, count = draw.random, draw.count(8, 60)
    clumps = s.unit(random.standard_normal((count, 3))) * random.random((count, 1)) ** 0.2 / 2
    width, narrowing = draw(0.4, 1.4), draw.pick(0, draw(0, 1.8))
    clumps[:, :2] *= width * (1 - narrowing * clumps[:, 2:])
    clumps = s.moved(height * clumps, z=base + height / 2)
    _leaves(shape, draw, clumps, height * draw(0.04, 0.12))
    shape.add(s.sweep([[0, 0, base], [0, 0, base + 0.7 * height]], [0.02 * height, 0]))


def _branches(shape: Assembly, draw: Draw, base: float, height: float) -> None:
    forks, spread, radius = draw.count(2, 3), draw(0.3, 0.9), height * draw.log(0.008, 0.04)
    tips, headings, length = np.array([[0, 0, base]]), np.array([[0.0, 0, 1]]), 0.4 * height
    for _ in range(draw.count(2, 3)):
        starts, headings = tips.repeat(forks, 0), headings.repeat(forks, 0)
        headings = s.unit(headings + spread * s.unit(draw.random.standard_normal(headings.shape)))
        tips = starts + length * headings
        across = s.unit(s.cross(headings, headings[:, [1, 2, 0]] * [1, -1, 2]))
        girth = radius * s.ring(5) @ np.stack([across, s.cross(headings, across)], 1)
        shape.add(np.stack([starts[:, None] + girth, tips[:, None] + 0.65 * girth], 1))
        radius, length = 0.65 * radius, 0.8 * length
    if draw.chance(0.75):
        _leaves(shape, draw, tips, height * draw(0.03, 0.12))


def _leaves(shape: Assembly, draw: Draw, clumps: np.ndarray, spread: float) -> None:
    random, count = draw.random, draw.pick(40, 150, 500)
    centres = random.choice(clumps, count) + spread * random.standard_normal((count, 3))
    size = spread * draw(3, 7) / math.sqrt(count)
    u, v = size * s.unit(random.standard_normal((2, count, 3)))
    shape.add(centres[:, None, None] + np.stack([u, v, -v, -u], 1).reshape(count, 2, 2, 3))
