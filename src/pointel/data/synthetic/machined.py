"""Shapes like machine parts: turned, extruded, drilled, toothed and bent."""

import math

import numpy as np

from pointel.data.synthetic import surfaces as s
from pointel.data.synthetic.assembly import Assembly
from pointel.data.synthetic.draw import Draw


def turned(shape: Assembly, draw: Draw) -> None:
    """Steps about one axis, some with flats or a thread, and perhaps a bore."""
    count, length = draw.count(1, 4), draw.log(0.08, 10)
    levels = np.cumsum([0, *(draw.log(0.15, 1) for _ in range(count))])
    levels *= length / levels[-1]
    radii = draw.several(count, 0.45, 1)
    bore = radii.min() * draw(0.3, 0.95) if draw.chance(0.6) else 0
    last = bore * s.ring(24)
    for low, high, radius in zip(levels, levels[1:], radii):
        outline = radius * draw.pick(*[s.ring(24)] * 5, _polygon(6) * 1.15, _polygon(4) * 1.4)
        taper = draw.pick(1, 1, 1, draw(0.7, 1))
        shoulder = np.concatenate([s.loft(each, [low], [1]) for each in (last, outline)])
        shape.add(shoulder, s.loft(outline, [low, high], [1, taper]))
        last = outline * taper
    shape.add(np.concatenate([s.loft(last, [length], [1]), s.loft(s.ring(24), [length], [bore])]))
    shape.add(s.lathe([0, length], [bore, bore]))


def _polygon(sides: int) -> np.ndarray:
    """A regular polygon with as many vertices as `ring(24)`."""
    stations = np.linspace(0, sides, 25)
    return np.stack([np.interp(stations, np.arange(sides + 1), c) for c in s.ring(sides).T], 1)


def fastener(shape: Assembly, draw: Draw) -> None:
    """A shank, plain or ridged, under a head that may have a socket."""
    length, head, rise = draw.log(2, 25), draw(1.4, 2.2), draw(0.7, 2)
    levels = np.linspace(-length, 0, 2 * draw.count(4, 14))
    thread = draw.pick(0, 0, draw(0.1, 0.25)) * (np.arange(len(levels)) % 2)
    shape.add(s.loft(s.ring(12), [-length, *levels], [0, *(1 - thread)]))
    radii = draw.pick([1, 1, 1], [1, 1, 1], [1, 0.85, 0.45], [1 / head, 0.8, 1])
    section = draw.pick(s.ring(), s.ring(), s.ring(6))
    shape.add(s.loft(section, [0, 0, rise / 2, rise, rise], [1, *(head * np.array(radii)), 0]))
    if draw.chance(0.5):
        shape.drill([0, 0], draw(0.5, 0.9), rise * 0.3, rise)


def beam(shape: Assembly, draw: Draw) -> None:
    """A thin-walled section, extruded."""
    kind = draw.pick("I", "I", "U", "L", "T", "Z", "tube", "tube", "pipe", "bar", "slotted")
    y, web = draw.pick(1, draw(0.3, 1.1), draw(0.3, 1.1)), draw.log(0.025, 0.16)
    flange, length = web * draw.pick(1, draw(1, 2)), draw.log(0.3, 25)
    if kind in ("tube", "pipe"):
        section = s.ring(24) if kind == "pipe" else draw.pick(s.SQUARE, s.ring(24, 10))
        outer, inner = (
            [1, y if kind == "tube" else 1],
            [1 - web, (y if kind == "tube" else 1) - web],
        )
        shape.add(s.loft(section, [0, 0, length], [inner, outer, outer]))
        shape.add(s.loft(section, [0, length, length], [inner, inner, outer]))
    elif kind == "bar":
        shape.add(s.block(1, y * draw.log(0.1, 1), 0, length, draw.pick(s.SQUARE, s.ring(6))))
    elif kind == "slotted":
        rib = s.rod([0.2, 0.2, 0], [0.8, 0.8, 0], web, s.SQUARE * [1, 0.5])
        shape.add(
            s.radial(s.loft(rib[:, 0, :2], [0, length], [1, 1]), 4), s.lathe([0, length], [0.3] * 2)
        )
        shape.add(s.radial(s.moved(s.block(0.3, 0.3, 0, length), 0.7, 0.7), 4))
    else:
        shifts = {"I": [0, 0], "U": [1, 1], "L": [1], "T": [0], "Z": [1, -1]}[kind]
        shape.add(s.block(1 - 2 * flange, web, 0, length))
        plate = s.block(flange, y, 0, length)
        ends = zip((1 - flange, flange - 1), shifts)
        shape.add(*(s.moved(plate, x, shift * (y - web)) for x, shift in ends))


def plate(shape: Assembly, draw: Draw) -> None:
    """A plate or a block, with holes, bosses and bent flanges."""
    y, thickness = draw.log(0.15, 1), draw.log(0.02, 1)
    shape.add(s.block(1, y, 0, thickness, draw.pick(s.SQUARE, s.SQUARE, s.ring(24, 6), s.ring(24))))
    if draw.chance(0.7):
        columns, rows = draw.count(1, 6), draw.count(1, 2)
        spots = [[a, b] for a in s.spaced(columns, -0.9, 0.9) for b in s.spaced(rows, -y, y)]
        shape.drill(spots, draw(0.25, 0.7) * min(0.9 / columns, y / rows), 0, thickness)
    for _ in range(draw.pick(0, 0, 1, 1, 2)):
        size, rise = y * draw(0.3, 0.9), thickness + draw.log(0.1, 1.2)
        if draw.chance(0.5):
            x = draw.pick(0, draw(-0.6, 0.6))
            boss = s.block(size, size, thickness, rise, draw.pick(s.ring(), s.SQUARE))
            shape.add(s.moved(boss, x))
            shape.drill([x, 0], size * draw(0.3, 0.8), 0, rise)
        else:
            wall = min(thickness, draw(0.05, 0.3))
            flange = s.moved(s.block(wall / 2, y, thickness, rise), 1 - wall / 2)
            shape.add(s.mirrored(flange, draw.pick("", "x")))
            shape.drill(
                [(thickness + rise) / 2, 0], min(size, rise - thickness) / 3, 1 - wall, 1, "x"
            )


def wheel(shape: Assembly, draw: Draw) -> None:
    """A gear, a pulley or a bearing."""
    width, bore, kind = (
        draw.log(0.04, 1),
        draw(0.1, 0.6),
        draw.pick("teeth", "teeth", "rim", "race"),
    )
    if kind == "teeth":
        teeth = draw.count(7, 36)
        radii = 1 - draw(1.5, 4) / (teeth + 6) * (np.arange(4 * teeth + 1) % 4 < 2)
        outline = s.ring(4 * teeth) * radii[:, None]
        rim = s.loft(outline, [0, width], [1, draw.pick(1, 1, 1, 0.7)])
        hole = s.loft(s.ring(4 * teeth), [0, width], [bore, bore])
        shape.add(rim)
        shape.add(np.stack([rim, hole], 1))
    else:
        flange = draw.pick(1, draw(1.05, 1.3))
        levels = width * np.array([0, 0, 0.1, 0.15, 0.85, 0.9, 1, 1])
        inner = bore if kind == "rim" else 0.85
        shape.add(s.lathe(levels, [inner, flange, flange, 1, 1, flange, flange, inner]))
    if kind == "race":
        ball = min(width / 2, (0.75 - bore) / 2)
        balls = s.moved(s.cushion(ball, ball, -ball, ball), (0.95 + bore) / 2, 0, width / 2)
        shape.add(s.radial(balls[::2, ::2], draw.count(7, 14)), s.lathe([0, width], [0.85] * 2))
        shape.add(s.lathe([0, 0, width, width], [bore, bore + 0.1, bore + 0.1, bore]))
    elif draw.chance(0.4):
        spots = s.ring(draw.count(3, 8))[1:] * (0.85 + bore) / 2
        shape.drill(spots, (0.85 - bore) * draw(0.1, 0.35), 0, width)
    hub = draw.pick(0, draw(0.1, 0.9))
    outer = bore + draw(0.08, 0.25)
    shape.add(
        s.lathe([0, width + hub, width + hub, width], [bore, bore, *[outer if hub else bore] * 2])
    )


def bent(shape: Assembly, draw: Draw) -> None:
    """Pipe fittings, links and springs."""
    kind = draw.pick("elbow", "branch", "link", "spring")
    if kind == "spring":
        angles = np.linspace(0, 2 * math.pi * draw(2, 9), 80)
        path = np.stack([np.cos(angles), np.sin(angles), angles * draw.log(0.04, 0.25)], 1)
        shape.add(s.sweep(path, draw(0.05, 0.25)))
    elif kind == "link":
        path = s.arc(1, 0.01, draw.pick(2 * math.pi, draw(3.2, 6)), 20)
        path[:, 2] += np.sign(path[:, 2]) * draw.pick(0, draw(0, 1.5))
        shape.add(s.sweep(path, draw.log(0.06, 0.5), draw.pick(s.ring(8), s.SQUARE)))
    else:
        radius, collar = draw(0.15, 0.7), draw.pick(1, draw(1.1, 2))
        end = s.lathe([0, 0, -0.15, -0.15], radius * np.array([0.85, collar, collar, 1]))
        if kind == "elbow":
            angle = draw.pick(math.pi / 4, math.pi / 2, math.pi / 2, math.pi)
            shape.add(*(s.sweep(s.arc(1, 0, angle), radius * k, s.ring()) for k in (1, 0.85)))
            shape.add(s.moved(end, 1), s.turned(s.moved(end * [1, 1, -1], 1), "y", -angle))
        else:
            pipe, ways = s.lathe([0, 1.3], [radius] * 2), range(draw.count(3, 4))
            for piece in pipe, s.moved(end, z=1.3):
                shape.add(*(s.turned(piece, "y", way * math.pi / 2) for way in ways))


def abstract(shape: Assembly, draw: Draw) -> None:
    """Primitives stuck to one another, some mirrored, repeated or set in a ring."""
    anchors = np.zeros((1, 3))
    for number in range(draw.count(2, 6)):
        x, y, z = (draw.log(0.05, 1) / (1 + number / 3) for _ in range(3))
        piece = draw.pick(
            s.block(x, y, 0, 2 * z, taper=draw.pick(1, 1, draw(0, 1))),
            s.block(x, x, 0, 2 * z, s.ring(), draw.pick(1, draw(0, 1))),
            s.cushion(x, y, 0, 2 * z, draw.pick(2, 4)),
            s.lathe(np.linspace(0, 2 * z, 8), x * draw.curve(4, 0.2, 1, 8)),
            s.sweep(s.arc(x + z, 0, draw(1.5, 6.3)), y / 5),
        )
        piece = s.along(piece * [1, 1, draw.pick(1, -1)], draw.pick("x", "y", "z", "z"))
        piece = s.turned(piece, "y", draw.pick(0, 0, draw(-1, 1)))
        piece = piece + anchors[int(draw.count(0, 999) / 1000 * len(anchors))]
        anchors = np.concatenate(
            [anchors, piece[:: len(piece) // 3, :: piece.shape[1] // 4].reshape(-1, 3)]
        )
        count, step = draw.count(2, 6), draw(0.15, 0.5)
        row = s.repeated(piece, draw.pick("x", "y", "z"), step * np.arange(count))
        copies = s.mirrored(piece), s.mirrored(piece, "xy"), s.radial(piece, count), row
        shape.add(draw.pick(piece, piece, *copies) if number else piece)
