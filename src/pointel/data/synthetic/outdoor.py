"""Shapes like vehicles, aircraft, boats, buildings and street furniture."""

import math
from itertools import pairwise

import numpy as np

from pointel.data.synthetic import surfaces as s
from pointel.data.synthetic.assembly import Assembly
from pointel.data.synthetic.creatures import upright_body
from pointel.data.synthetic.draw import Draw

_ALONG = np.linspace(-1, 1, 16)


def _hull(section: np.ndarray, lows: np.ndarray, highs: np.ndarray, widths: np.ndarray) -> s.Grid:
    """A body from X = -1 to 1, with its underside, top and half-width at each station."""
    grid = s.loft(section, _ALONG, np.stack([(highs - lows) / 2, widths], 1))
    grid[..., 0] += (highs + lows)[:, None] / 2
    return s.capped(s.along(grid, "x"))


def wheeled(shape: Assembly, draw: Draw) -> None:
    """A low or a tall body with a cabin, on axles."""
    is_tall = draw.chance(0.3)
    y, wheel = (
        (draw(0.22, 0.4), draw(0.09, 0.16)) if is_tall else (draw(0.36, 0.46), draw(0.13, 0.18))
    )
    waist, roof = draw(0.32, 0.45), draw(0.55, 0.9) if is_tall else draw(0.52, 0.72)
    rear, front = (
        draw.pick(-1.2, draw(-0.9, -0.5), draw(-0.9, 0)),
        draw(0.3, 1.2 if is_tall else 0.6),
    )
    cabin = np.clip(np.minimum(_ALONG - rear, front - _ALONG) / draw(0.15, 0.45), 0, 1)
    highs = waist * (1 - draw(0, 0.3) * _ALONG**4) + (roof - waist) * cabin
    widths = y * (1 - draw(0, 0.25) * _ALONG**6)
    body = _hull(s.ring(16, draw.pick(4, 6, 12)), np.full(16, 0.7 * wheel), highs, widths)
    body[..., 1] *= 1 - draw(0, 1) * (body[..., 2] - waist).clip(0)
    shape.add(body)
    tyre = s.moved(s.along(s.block(wheel, wheel, y - 0.11, y, s.ring(12)), "y"), z=wheel)
    axles = np.linspace(-1, 1, draw.pick(2, 2, 2, 3) if is_tall else 2) * draw(0.55, 0.7)
    shape.add(s.repeated(s.mirrored(tyre), "x", axles))
    if not is_tall and draw.chance(0.5):
        chair = s.moved(s.cushion(0.06, 0.35 * y, wheel, roof - 0.08, 4), y=y / 2)
        shape.add(s.repeated(s.mirrored(chair), "x", [-0.45, -0.05]))


def two_wheeled(shape: Assembly, draw: Draw) -> None:
    """Two hoops and a frame, often with a rider."""
    wheel, tyre, half = draw(0.22, 0.36), draw.log(0.015, 0.08), draw(0.5, 0.7)
    hoop = s.moved(s.sweep(s.arc(wheel, 0, 2 * math.pi, 15), tyre), z=wheel)
    shape.add(s.repeated(hoop, "x", [-half, half]))
    saddle, head, crank = [-0.25, 0, draw(0.7, 0.95)], [half - 0.2, 0, 1], [-0.1, 0, wheel]
    joints = [[half, 0, wheel], head, crank, saddle, [-half, 0, wheel], crank]
    shape.add(*(s.rod(a, b, 0.6 * tyre + 0.01) for a, b in pairwise(joints)))
    shape.add(s.rod([half - 0.2, -0.3, 1], [half - 0.2, 0.3, 1], 0.018))
    shape.add(s.cushion(draw(0.15, 0.6), 2 * tyre, draw(0.3, 0.75), 0.85, 3))
    if draw.chance(0.6):
        upright_body(shape, draw, np.array([-0.2, 0, 0.95]), 0.03)


def _wing(span: float, chord: float, taper: float, sweep: float, rise: float) -> s.Grid:
    wing = s.along(s.block(chord, 0.09 * chord, 0, span, s.ring(8), taper), "y")
    return wing + wing[..., 1:2] * [-sweep, 0, rise]


def winged(shape: Assembly, draw: Draw) -> None:
    """A fuselage with wings or a rotor, a tail and pods."""
    radius, is_delta = draw(0.06, 0.16), draw.chance(0.25)
    girth = np.where(_ALONG > 0, 1 - np.abs(_ALONG) ** draw(2, 8), 1 - 0.8 * _ALONG**2) ** 0.6
    shape.add(_hull(s.ring(10), -radius * girth, radius * girth, radius * girth))
    span, sweep = (draw(0.45, 0.8), draw(0.5, 1)) if is_delta else (draw(0.8, 1.5), draw(0, 0.6))
    chord = draw(0.3, 0.55) if is_delta else draw(0.13, 0.25)
    x, z = -0.15 if is_delta else draw(0, 0.4), radius * draw(-0.7, 1)
    if draw.chance(0.08):
        blade = s.moved(s.block(0.5, 0.04, 0.3, 0.31), 0.5)
        shape.add(s.moved(s.radial(blade, draw.count(2, 5)), 0.3))
        shape.add(s.moved(s.cushion(0.45, 0.18, -0.25, 0.22), 0.45))
    else:
        wing = s.mirrored(
            s.moved(_wing(span, chord, draw(0.15, 0.8), sweep, draw(0, 0.12)), x, 0, z)
        )
        shape.add(s.repeated(wing, "z", [0, 0.3] if draw.chance(0.1) else [0]))
    shape.add(s.mirrored(s.moved(_wing(draw(0.25, 0.45), 0.11, 0.5, sweep, 0), -0.82)))
    fin = s.along(_wing(draw(0.25, 0.45), draw(0.1, 0.2), 0.5, draw(0.2, 0.9), 0), "y")
    shape.add(s.mirrored(s.moved(fin, -0.8, draw.pick(0, 0, 0, 0.12))))
    if pods := draw.pick(0, 1, 1, 2):
        pod = s.along(s.block(0.05, 0.05, -0.1, 0.14, s.ring(8)), "x")
        spots = [[x + 0.12 - sweep * y, y, z - 0.06] for y in s.spaced(pods, 0.15, 0.6 * span)]
        shape.add(*(s.mirrored(pod + spot) for spot in spots))


def boat(shape: Assembly, draw: Draw) -> None:
    """A decked hull with houses or a sail."""
    y, depth = draw(0.12, 0.35), draw(0.12, 0.3)
    widths = y * (1 - _ALONG.clip(0) ** draw(2, 4)) * (1 - draw(0, 0.8) * _ALONG.clip(None, 0) ** 2)
    hull = _hull(s.ring(12), np.full(16, -depth), np.full(16, depth), widths + 0.005)
    shape.add(np.minimum(hull, [2, 2, 0]))
    for deck in range(draw.count(0, 3)):
        house = s.block(draw(0.2, 0.5) / (1 + deck / 2), 0.6 * y, 0.1 * deck, 0.1 * deck + 0.1)
        shape.add(s.moved(house, draw(-0.3, 0)))
    if draw.chance(0.4):
        top = draw(0.6, 2)
        shape.add(s.rod([0.15, 0, 0], [0.15, 0, top], 0.015))
        shape.add(
            np.array([[[0.15, 0, 0.2], [-0.8, draw.pose(-0.3, 0.3), 0.2]], [[0.15, 0, top]] * 2])
        )


def building(shape: Assembly, draw: Draw) -> None:
    """Walls or posts under flat, pitched or curved roofs."""
    is_shelter = draw.chance(0.35)
    for wing in range(1 if is_shelter else draw.count(1, 3)):
        x, y, eaves = draw(0.5, 1), draw(0.6, 1.6), draw.log(0.3, 1.2 if is_shelter else 2)
        ridge, hip = draw.pick(0.02, draw(0.2, 0.9), draw(0.3, 1.2)), draw.pick(1, 1, draw(0, 0.7))
        curve = 1 - np.linspace(0, 1, 5) ** draw.pick(1, 1, 1, draw(0.6, 3))
        scales = np.stack([x * curve, y * (hip + (1 - hip) * curve)], 1)
        section = draw.pick(s.SQUARE, s.SQUARE, s.ring(8)) if is_shelter else s.SQUARE
        roof = s.loft(section, eaves + np.linspace(0, ridge, 5), scales * draw(1, 1.1))
        walls = s.loft(section, [0, eaves], [[x, y]] * 2)
        if is_shelter:
            posts = s.mirrored(s.rod([0.9 * x, 0.9 * y, 0], [0.9 * x, 0.9 * y, eaves], 0.025), "xy")
            walls = draw.pick(walls, posts, s.block(x, y, eaves - 0.01, eaves, section))
        offset = np.append(draw.several(2, -1.2, 1.2), 0) * (wing > 0)
        angle = draw.pick(0, math.pi / 2)
        shape.add(s.turned(roof, "z", angle) + offset)
        shape.add(s.turned(walls, "z", angle) + offset)


def post(shape: Assembly, draw: Draw) -> None:
    """A mast with arms, signs or wires."""
    radius = draw.log(0.006, 0.04)
    shape.add(s.block(radius, radius, 0, 1, s.ring(8), draw(0.5, 1)))
    for _ in range(draw.count(0, 2)):
        reach, level = draw.log(0.06, 0.5), draw(0.7, 1)
        arm = s.sweep(
            [[0, 0, 0], [0, reach / 2, draw(0, 0.08)], [0, reach, draw(0, 0.08)]], radius / 2
        )
        sign = s.along(s.block(reach / 3, reach / 3, 0, 0.01, draw.pick(s.ring(), s.SQUARE)), "x")
        wire = s.rod([-draw(0.2, 1), reach / 3, 0], [draw(0.2, 1), reach / 3, 0], 0.002)
        shape.add(s.mirrored(s.moved(draw.pick(arm, arm, sign, wire), z=level), draw.pick("", "y")))


def railing(shape: Assembly, draw: Draw) -> None:
    """Posts with rails or a wall, straight or round a corner."""
    length, count, bar = draw.log(0.4, 8), draw.count(2, 20), draw.log(0.02, 0.08)
    posts = s.repeated(s.block(bar, bar, 0, 1), "y", np.linspace(0, length, count))
    rail = s.moved(s.block(bar / 2, length / 2, -bar, bar), y=length / 2)
    rails = s.repeated(rail, "z", s.spaced(draw.count(1, 7), 0.1, 1.05))
    rails = draw.pick(rails, rails, s.moved(s.block(bar, length / 2, 0, 1), y=length / 2))
    bend = draw(1.3, 3) if draw.chance(0.3) else 0
    for piece in posts, rails:
        shape.add(piece, *[s.turned(piece, "z", bend)][: bend > 0])
