"""Articulated and organic shapes. Each variant of a design stands in another pose."""

import math
from collections.abc import Sequence

import numpy as np

from pointel.data.synthetic import surfaces as s
from pointel.data.synthetic.assembly import Assembly
from pointel.data.synthetic.draw import Draw

Vector = np.ndarray | Sequence[float]
_SIDES = np.array([[1.0, 1, 1], [1, -1, 1]])


def _chain(
    shape: Assembly,
    draw: Draw,
    start: Vector,
    heading: Vector,
    lengths: Vector,
    radii: Vector,
    bend: float,
    parts: Sequence[int] = (),
) -> tuple[np.ndarray, np.ndarray]:
    """Bones end to end, each turned at random from the last. Returns the end and its heading."""
    joint, direction = np.asarray(start, float), s.unit(np.asarray(heading, float))
    parts = parts or [shape.new_part()] * len(lengths)
    for length, near, far, part in zip(lengths, radii, radii[1:], parts):
        direction = s.unit(direction + bend * draw.random.standard_normal(3))
        shape.limb(joint, joint + length * direction, near, far, part)
        joint = joint + length * direction
    return joint, direction


def _pair(
    shape: Assembly,
    draw: Draw,
    root: np.ndarray,
    offset: Vector,
    heading: Vector,
    lengths: Vector,
    radii: Vector,
    bend: float,
) -> list[tuple[np.ndarray, np.ndarray]]:
    """A chain on either side of the root, posed apart."""
    parts = [shape.new_part() for _ in lengths]
    return [
        _chain(shape, draw, root + side * offset, side * heading, lengths, radii, bend, parts)
        for side in _SIDES
    ]


def _head(shape: Assembly, draw: Draw, centre: np.ndarray, radius: float, snout: float) -> None:
    tip = centre + radius * snout * np.array([1, draw.pose(-0.3, 0.3), draw.pose(-0.6, 0.1)])
    shape.limb(centre, tip, radius, radius * draw(0.35, 0.9), shape.new_part())
    if draw.chance(0.55):
        size, heading = radius * draw(0.15, 0.4), [draw(-0.5, 0.3), draw(0.2, 1), 1]
        lengths, radii = [radius * draw.log(0.3, 2.5)], [size, size * draw(0.3, 1)]
        _pair(shape, draw, centre, [0, 0.55 * radius, 0.65 * radius], heading, lengths, radii, 0.1)


def upright_body(shape: Assembly, draw: Draw, hips: np.ndarray, oddity: float) -> None:
    """Two legs, two arms and a head. At an oddity near 0, its proportions are a person's."""

    def about(size: float) -> float:
        return size * math.exp(oddity * draw(-1, 1) + draw(-0.08, 0.08))

    stout, bend, torso = about(1) * (1 + oddity), draw.pick(0.1, 0.25, 0.4, 0.55), shape.new_part()
    chest = hips + about(0.42) * s.unit(np.array([draw.pose(-0.3, 1) * bend, 0, 1]))
    waist, bust, half = stout * about(0.1), stout * about(0.105), stout * about(0.06)
    for side in -half, half:
        shape.limb(s.moved(hips, y=0.8 * side), s.moved(chest, y=side), waist, bust, torso)
    head = about(0.095) * (1 + oddity)
    top, _ = _chain(shape, draw, chest, chest - hips, [bust + 1.3 * head], [0.05, 0.045], bend / 2)
    if oddity > 0.2:
        _head(shape, draw, top, head, draw(0.2, 1.5))
    else:
        shape.limb(s.moved(top, 0.02, 0, -0.04), top, 0.75 * head, head, shape.new_part())
    thigh, arm, leg, reach = stout * about(0.08), stout * about(0.048), about(0.42), about(0.28)
    radii, heading = thigh * np.array([1, 0.65, 0.42]), [0.1, draw.pose(0, 0.3), -1]
    ankles = _pair(shape, draw, hips, [0, half + 0.03, -0.04], heading, [leg, leg], radii, bend)
    foot, size = shape.new_part(), about(0.15)
    for ankle, _ in ankles:
        shape.limb(ankle, s.moved(ankle, size, 0, -0.03), 0.5 * thigh, 0.35 * thigh, foot)
    radii, heading = (
        arm * np.array([1, 0.8, 0.6, 0.65]),
        [0.1, draw.pose(0.1, 1), draw.pose(-1, 0.1)],
    )
    shoulder = [0, half + bust, 0.05]
    _pair(shape, draw, chest, shoulder, heading, [reach, reach, about(0.12)], radii, bend)
    if oddity > 0.2 and draw.chance(0.35):
        _chain(
            shape, draw, hips, [-1, 0, -0.3], [about(0.25)] * 3, np.linspace(thigh, 0.02, 4), 0.3
        )


def biped(shape: Assembly, draw: Draw) -> None:
    """A person, or a figure with far odder proportions."""
    upright_body(shape, draw, np.zeros(3), draw.pick(0.05, 0.05, 0.3, 0.5, 0.6))


def walker(shape: Assembly, draw: Draw) -> None:
    """A level spine with a neck, a tail, and pairs of legs."""
    pairs, bend = draw.pick(1, 2, 2, 2, 2, 2, 3, 3, 4), draw.pick(0.1, 0.2, 0.35)
    girth = draw(0.13, 0.33) * draw.several(3, 0.75, 1.15)
    spine = np.array([[-0.5, 0, 0], [0, 0, 0], [0.5, 0, 0]])
    spine[::2, 1:] += 0.4 * bend * draw.random.standard_normal((2, 2))
    body = shape.new_part()
    if pairs > 2:
        shape.limb(spine[0] * draw(1.2, 2), spine[0], girth[0] * draw(0.6, 1.2), girth[0], body)
        girth, body = girth * [0.3, 0.6, 0.4], shape.new_part()
    shape.limb(spine[0], spine[1], girth[0], girth[1], body)
    shape.limb(spine[1], spine[2], girth[1], girth[2], body)
    length, thickness = draw(0.2, 0.55), draw(0.025, 0.05) if pairs > 2 else draw(0.07, 0.15)
    radii = thickness * np.array([1.2, draw(0.5, 0.9), draw(0.35, 0.7), draw(0.35, 0.8)])
    sprawl = 3 if pairs > 2 else draw.pick(0, 0, 0, 0.1, 1.5)
    for x in np.linspace(-1, 1, pairs) * (0.25 if pairs > 2 else 0.5):
        root = np.array([x, *(np.interp(x, spine[:, 0], spine[:, i]) for i in (1, 2))])
        offset, heading = [0, 0.55 * girth[1], -0.3 * girth[1]], [2.5 * x * sprawl, sprawl, -1]
        if pairs > 2:
            knees = _pair(shape, draw, root, offset, [3 * x, 1, 0.3], [length], radii, bend)
            part = shape.new_part()
            for knee, way in knees:
                down = s.moved(way, z=-1.2)
                _chain(shape, draw, knee, down, [length] * 2, radii[1:], bend, [part] * 2)
        else:
            _pair(shape, draw, root, offset, heading, [length, length, length / 3], radii, bend)
    neck, head = draw.log(0.1, 0.5), draw(0.09, 0.2)
    radii = np.linspace(0.7 * girth[2], head * draw(0.5, 0.9), 3)
    end, _ = _chain(shape, draw, spine[2], [1, 0, draw(0, 1.5)], [neck, neck], radii, bend)
    _head(shape, draw, end, head, draw(0.6, 2.4))
    if pairs < 3 and draw.chance(0.85):
        radii = np.linspace(girth[0] * draw.log(0.12, 0.8), 0.02, 4)
        lengths = [girth[0] + 0.1, *[draw.log(0.05, 0.5)] * 2]
        _chain(shape, draw, spine[0], [-1, 0, draw(-0.7, 0.4)], lengths, radii, 1.5 * bend)


def _fin(span: float, chord: float, sweep: float, curl: float) -> s.Grid:
    along = np.linspace(0, 1, 6)
    fin = s.along(s.loft(s.ring(8), span * along, np.outer(1.01 - along**2, [chord, 0.02])), "y")
    return fin + (span * along**2)[:, None, None] * [-sweep, 0, curl]


def finned(shape: Assembly, draw: Draw) -> None:
    """A tapered body with wings, or with fins."""
    has_wings, girth = draw.chance(0.5), draw(0.12, 0.3)
    radii = girth * np.array([1, 0.85, 0.5, 0.2])
    lengths = [draw(0.15, 0.3) if has_wings else draw(0.3, 0.55)] * 3
    tail, _ = _chain(shape, draw, [0, 0, 0], [-1, 0, 0], lengths, radii, 0.15)
    if has_wings:
        neck = [girth / 2 + draw.log(0.03, 0.4)] * 2
        radii = [0.6 * girth, 0.3 * girth, 0.3 * girth]
        end, _ = _chain(shape, draw, [0, 0, 0], [1, 0, draw(0, 1.2)], neck, radii, 0.2)
        _head(shape, draw, end, 0.45 * girth, draw(1, 2.5))
    else:
        shape.limb(
            [0, 0, 0], [draw(0.3, 0.6), 0, 0], girth, girth * draw(0.2, 0.6), shape.new_part()
        )
        shape.add(s.moved(s.along(_fin(girth + draw(0.1, 0.35), 0.2, 0.5, 0), "y"), -0.3))
    span, chord = (draw(0.7, 1.7), draw(0.15, 0.4)) if has_wings else (draw(0.35, 0.7), 0.12)
    wing = _fin(span, chord, draw(0, 0.6), draw.pose(-0.3, 0.2))
    shape.add(s.mirrored(s.turned(wing, "x", draw.pose(-0.3, 0.7) if has_wings else -0.5)))
    fluke = s.mirrored(_fin(draw(0.15, 0.45), draw(0.08, 0.2), 0.7, 0))
    shape.add(s.along(fluke, "z" if has_wings else draw.pick("y", "z")) + tail)


def fingered(shape: Assembly, draw: Draw) -> None:
    """A flat palm with a fan of digits, or a bulb with a ring of tentacles."""
    if draw.chance(0.45):
        count, size, radius = draw.count(4, 9), draw(0.2, 0.45), draw(0.05, 0.12)
        shape.limb([0, 0, 0], [0, 0, draw(0, 0.7)], 0.8 * size, size, shape.new_part())
        parts, lengths, droop = [shape.new_part()] * 4, [draw(0.25, 0.55)] * 4, draw.pose(0, 1)
        for x, y in s.ring(count)[1:]:
            start, radii = (
                [0.6 * size * x, 0.6 * size * y, -size / 2],
                np.linspace(radius, 0.025, 5),
            )
            _chain(shape, draw, start, [x, y, -droop], lengths, radii, 0.3, parts)
        return
    count, radius, length = draw.pick(3, 4, 4, 4, 4), draw(0.08, 0.12), draw(0.25, 0.36)
    palm = shape.new_part()
    fan, radii = draw.pose(0.1, 1), radius * np.array([1.1, 1, 0.9, 0.75])
    for y in s.spaced(count, -0.45, 0.45):
        joint, curl = np.array([0, y, 0.85 - y * y]), draw.pose(0, 1) ** 3
        shape.limb([0, 0.55 * y, 0], joint, 1.7 * radius, 1.2 * radius, palm)
        part, heading = shape.new_part(), np.array([0, fan * y, 1])
        for i in range(3):
            heading, bone = s.turned(heading, "y", curl), [length * (1.2 - 0.2 * i - y * y)]
            joint, _ = _chain(shape, draw, joint, heading, bone, radii[i:], 0.04, [part])
    _chain(
        shape, draw, [0, 0.2, 0.1], [0.3, 1, 0.8], [length] * 3, radii * [1.6, 1.3, 1.1, 1], 0.18
    )
    for y in -0.07, 0.07:
        shape.limb([0, y, 0], [0, y, -draw(0.1, 0.7)], 0.2, 0.2, palm)


def serpent(shape: Assembly, draw: Draw) -> None:
    """One long chain of bones."""
    radii = draw.curve(3, 0.5, 1, 13) * draw.log(0.15, 0.8)
    _chain(shape, draw, [0, 0, 0], [1, 0, 0], [1] * 12, radii, draw(0.2, 0.6))


def blob(shape: Assembly, draw: Draw) -> None:
    """Lumps on a core, or a head on shoulders."""
    shape.limb([0, 0, 0], [0, 0, draw(0.1, 0.8)], draw(0.35, 0.6), 0.5, shape.new_part())
    if draw.chance(0.5):
        shape.limb([-0.1, 0, 0], [-0.1, 0, -0.7], 0.28, 0.3, shape.new_part())
        half, size = draw(0, 0.8), draw(0.25, 0.45)
        shape.limb([-0.1, -half, -0.95], [-0.1, half, -0.95], size, size, shape.new_part())
        shape.add(s.block(0.35, 0.35, -1.2 - draw(0, 0.5), -1.1, draw.pick(s.ring(), s.SQUARE)))
    for _ in range(draw.count(1, 5)):
        way, size = s.unit(draw.several(3, -1, 1)), draw.log(0.06, 0.35)
        radii = [size, size * draw(0.4, 1.2)]
        _pair(
            shape, draw, np.array([0, 0, 0.2]), 0.4 * way, way, [size * draw(0.3, 3)], radii, 0.15
        )
