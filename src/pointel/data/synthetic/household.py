"""Shapes like those about a house: vessels, basins, lamps, panels, cases and hand tools."""

import math

import numpy as np

from pointel.data.synthetic import surfaces as s
from pointel.data.synthetic.assembly import Assembly
from pointel.data.synthetic.draw import Draw
from pointel.data.synthetic.furniture import support
from pointel.data.synthetic.plants import foliage

_RISE = np.linspace(0, 1, 16)


def vessel(shape: Assembly, draw: Draw) -> None:
    """A hollow profile about Z, which may have handles, a spout or a plant."""
    kind = draw.pick("free", "free", "necked", "necked", "beaker", "beaker", "dish", "stem", "peak")
    if kind == "free":
        radii = draw.curve(draw.count(3, 6), 0.15, 1) * draw(0.25, 0.7)
    elif kind == "necked":
        shoulder = np.clip((_RISE - draw(0.45, 0.75)) / draw(0.1, 0.35), 0, 1)
        blend = (1 + np.cos(math.pi * shoulder)) / 2
        radii = draw.log(0.11, 0.3) * (blend * draw.curve(3, 0.9, 1) + (1 - blend) * draw(0.2, 0.5))
    elif kind == "beaker":
        radii = draw(0.3, 0.65) * (1 - draw(0, 0.45) * (1 - _RISE) ** draw(1, 3))
    elif kind == "dish":
        radii = draw.log(0.7, 3) * (1 - draw(0.4, 0.8) * (1 - _RISE) ** draw(1, 3))
    elif kind == "stem":
        cup = np.clip((_RISE - draw(0.25, 0.55)) * 3, 0, 1) ** 0.6 * draw.curve(3, 0.15, 0.35)
        radii = 0.025 + cup + draw(0.12, 0.25) * (_RISE == 0)
    else:
        radii = draw(0.2, 0.55) * (1 - draw(0.75, 1) * _RISE) + draw(0, 0.2) * (_RISE == 0)
    section = draw.pick(*[s.ring(20)] * 8, s.SQUARE, s.ring(20, 4) * [draw(0.5, 1), 1])
    wall = s.loft(section, [0, *_RISE], [0, *radii])
    split = draw.count(9, 13)
    shape.add(wall[: split + 1])
    shape.add(wall[split:])
    if draw.chance(0.5):
        shape.add(wall * [0.92, 0.92, 0.96] + [0, 0, 0.04])
    if kind in ("free", "beaker") and draw.chance(0.45):
        level, size = draw.count(6, 11), draw(0.15, 0.33)
        loop = s.sweep(s.arc(size, -1.75, 1.75) * [draw(0.7, 1.2), 1, 1], draw(0.02, 0.05))
        handle = s.moved(loop, radii[level], 0, _RISE[level])
        shape.add(s.mirrored(handle, "x") if draw.chance(0.25) else handle)
        if draw.chance(0.15):
            path = [[-radii[5], 0, 0.33], [-radii[5] - 0.2, 0, 0.5], [-radii[5] - 0.35, 0, 0.9]]
            shape.add(s.sweep(path, [0.09, 0.06, 0.03]))
    elif kind in ("free", "beaker", "dish") and draw.chance(0.4):
        foliage(shape, draw, 0.9, draw.log(0.6, 3))


def basin(shape: Assembly, draw: Draw) -> None:
    """A bowl with a rim: long, raised with a tap, or on a foot with a tank."""
    kind = draw.pick("long", "raised", "tank")
    x, y, depth, rim = {
        "long": (draw(0.35, 0.55), draw(0.7, 0.95), draw(0.35, 0.6), 0),
        "raised": (draw(0.17, 0.27), draw(0.2, 0.4), draw(0.1, 0.22), draw(0.7, 0.9)),
        "tank": (draw(0.2, 0.28), draw(0.16, 0.2), draw(0.18, 0.25), draw(0.36, 0.45)),
    }[kind]
    section = s.ring(24, 2.3 if kind == "tank" else draw.pick(2, 3, 5, 12))
    floor = draw(0.3, 0.65) if kind == "tank" else draw(0.5, 0.92)
    levels = rim - depth * np.array([1, 1, 0.7, 0])
    bowl = s.loft(section, levels, np.outer([0, floor, (1 + floor) / 2, 1], [x, y]))
    shape.add(bowl)
    outer = s.ring(24, 30) if kind != "tank" and draw.chance(0.55) else section
    size = [x + draw(0.02, 0.1), y + (draw.log(0.02, 0.4) if kind == "raised" else 0.05)]
    edge = s.loft(outer, [rim, rim - draw.pick(0.04, depth)], [size, size])
    shape.add(np.concatenate([bowl[-1:], edge]), bowl * [1.08, 1.08, 1] - [0, 0, 0.02])
    if kind == "tank":
        foot = s.loft(s.ring(16, 3), [0, rim / 3, rim], np.outer(draw.several(3, 0.5, 0.9), [x, y]))
        shape.add(s.moved(foot * [1.3, 1, 1], -0.25 * x))
        half = draw(0.07, 0.12)
        tank = s.block(half, draw(0.17, 0.26), rim - 0.05, rim + draw(0.2, 0.45), s.ring(16, 6))
        shape.add(s.moved(tank, -x - half - 0.03))
        lid = s.turned(s.moved(s.block(x, y, 0, 0.02, section), x), "y", -draw.pick(0, 0, 1.55))
        shape.add(s.moved(lid, -x, 0, rim))
        return
    if draw.chance(0.7):
        reach, rise = draw(0.04, 0.1), rim + draw(0.04, 0.25)
        spout = s.moved(s.arc(reach, math.pi, 0.3, 6), reach - x, 0, rise)
        shape.add(s.sweep([[-x, 0, rim], *spout], 0.014))
    if kind == "raised" and draw.chance(0.6):
        column = s.loft(section, np.linspace(0, rim - depth, 6), draw.curve(3, 0.06, 0.14, 6))
        shape.add(draw.pick(column, s.block(size[0], size[1], 0, rim - 0.04)))


def lamp(shape: Assembly, draw: Draw) -> None:
    """A base, a stem or jointed arms, and shades."""
    height, foot = draw.log(0.8, 6), draw(0.25, 0.6)
    shape.add(s.block(foot, foot, 0, draw(0.03, 0.2), draw.pick(s.ring(), s.SQUARE), draw(0.2, 1)))
    mouth, drop = draw(0.35, 0.8), draw(0.4, 1)
    radii = mouth * (1 - draw(0, 0.85) * _RISE[::3] ** draw(0.7, 3))
    shade = s.loft(draw.pick(s.ring(), s.ring(), s.SQUARE), drop * (_RISE[::3] - 0.5), radii)
    shade = draw.pick(shade, shade, shade, s.cushion(mouth, mouth, -mouth, mouth))
    if draw.chance(0.55):
        swell = draw.curve(draw.count(3, 7), 0, 1) ** 2 * draw.pick(0, draw(0.1, 0.5))
        shape.add(s.lathe(_RISE * height, 0.035 + swell))
        shape.add(s.moved(shade, z=height))
        return
    elbow = [draw(-0.4, 0.1) * height, 0, height * draw(0.5, 1)]
    head = [draw(0.2, 0.6) * height, 0, height * draw(0.8, 1.1)]
    arm, copies = s.sweep([[0, 0, 0], elbow, head], draw(0.025, 0.07)), draw.pick(1, 1, 1, 2, 3, 5)
    shape.add(s.radial(arm, copies))
    shape.add(s.radial(s.turned(0.7 * shade, "y", -draw.pose(0, 0.9)) + head, copies))


def screen(shape: Assembly, draw: Draw) -> None:
    """A panel on a stand, or hinged to a base."""
    y, thickness = draw(0.6, 0.95), draw.log(0.012, 0.09)
    face = s.block(thickness, y, 0, 1)
    if draw.chance(0.35):
        shape.add(s.moved(s.block(0.5, y, -draw(0.03, 0.1), 0), 0.5))
        shape.add(s.turned(face * [0.4, 1, 1], "y", -draw(-0.1, 0.6)))
        return
    bulge = s.along(s.block(0.45, 0.9 * y, 0, -draw.log(0.03, 1), taper=draw(0.4, 0.8)), "x")
    pieces = [face, s.moved(bulge, z=0.5)][: draw.count(1, 2)]
    lean, drop = draw(0, 0.15), draw(0.08, 0.4)
    shape.add(*(s.turned(piece, "y", -lean) for piece in pieces))
    shape.add(s.moved(s.block(0.035, draw(0.04, 0.2), -drop, 0.3), -thickness - 0.03))
    outline = draw.pick(s.SQUARE, s.ring())
    shape.add(s.block(draw(0.15, 0.35), draw(0.2, 0.55), -drop - 0.035, -drop, outline))


def panel(shape: Assembly, draw: Draw) -> None:
    """A flat thing: pleated, framed, or set with keys."""
    kind = draw.pick("pleated", "framed", "keyed")
    if kind == "pleated":
        width, across = draw.log(0.15, 1), np.linspace(0, 1, 64)
        folds = draw(0.008, 0.04) * np.sin(across * draw(15, 70) + draw.pose(0, 6))
        gather = draw.curve(3, 0.3, 1, 6) if draw.chance(0.35) else np.ones(6)
        outline = np.stack([folds, -across * width], 1)
        sheet = s.loft(outline, np.linspace(0, 1, 6), np.stack([np.ones(6), gather], 1))
        span = width * draw(1, 1.8)
        shape.add(s.mirrored(s.moved(sheet, y=span), draw.pick("", "y")))
        if draw.chance(0.6):
            shape.add(s.rod([0, -span, 1], [0, span, 1], draw(0.006, 0.03)))
    elif kind == "framed":
        y, x, bar = draw.pick(draw(0.17, 0.26), draw(0.2, 0.6)), draw(0.005, 0.02), draw(0.01, 0.04)
        shape.add(s.block(x, y, 0, 1))
        rails = s.repeated(s.block(1.8 * x, y, -bar, bar), "z", np.linspace(0, 1, draw.count(2, 5)))
        if draw.chance(0.6):
            shape.add(s.mirrored(s.moved(s.block(2 * x, bar, 0, 1), y=y)), rails)
        shape.add(s.moved(s.block(x + 0.03, draw(0.01, 0.03), 0.46, 0.48), y=0.8 * y))
    else:
        x, top, rows, columns = (
            draw(0.25, 0.5),
            draw(0.02, 0.1),
            draw.count(4, 6),
            draw.count(8, 18),
        )
        key = s.block(0.7 * x / rows, 0.8 / columns, top, top + draw(0.01, 0.04), taper=0.8)
        keys = s.repeated(key, "x", s.spaced(rows, -0.9 * x, 0.9 * x))
        shape.add(s.block(x, 1, 0, top))
        shape.add(s.repeated(keys, "y", s.spaced(columns, -0.95, 0.95)))


def case(shape: Assembly, draw: Draw) -> None:
    """A box with fittings: knobs, a ledge, a flue or a lid."""
    kind = draw.pick("plain", "plain", "plain", "ledge", "flue", "flue", "lidded")
    x, y, height = draw.log(0.12, 0.6), draw(0.5, 0.8), draw.log(0.25, 1.5)
    if kind == "flue":
        x, lip, slope, duct = draw(0.3, 0.55), draw(0.03, 0.15), draw(0, 0.6), draw(0.15, 0.3)
        blend = np.array([0, 0, draw(0.4, 0.8), 1, 1])[:, None]
        levels = [0, lip, lip + slope / 2, lip + slope, lip + slope + draw(0.1, 1)]
        hood = s.loft(s.SQUARE + np.array([1, 0]), levels, (1 - blend) * [x, y] + blend * duct)
        shape.add(s.capped(hood)[:5])
        shape.add(s.capped(hood)[4:])
    elif kind == "ledge":
        shape.add(s.block(0.16, y, 0, draw(0.95, 1.3)))
        shape.add(s.moved(s.block(0.14, y, 0.6, draw(0.68, 0.78)), 0.3))
        shape.add(s.mirrored(s.moved(s.block(0.03, 0.03, 0, 0.6), 0.38, y - 0.03)))
    elif kind == "lidded":
        outline = s.SQUARE * 1.0 if draw.chance(0.2) else _lobed(draw)
        x, level = draw(0.7, 1.2), draw(0.5, 0.7)
        shape.add(s.block(x, y, level, level + draw(0.2, 0.35), outline))
        support(shape, draw, 0.7 * x, 0.7 * y, level)
        lid = s.turned(s.moved(s.block(x, y, 0, 0.02, outline), y=y), "x", draw.pose(0, 0.7))
        shape.add(s.moved(lid, 0, -y, level + 0.33))
    else:
        rounded = s.cushion(x, y, 0, height, draw.pick(4, 8))
        shape.add(draw.pick(s.block(x, y, 0, height), s.block(x, y, 0, height), rounded))
        if draw.chance(0.25):
            shape.add(s.block(0.93 * x, y - 0.07 * x, 0.03, height - 0.03))
        for _ in range(draw.count(0, 3)):
            size, outline = draw.log(0.03, 0.3) * min(y, height), draw.pick(s.ring(), s.SQUARE)
            knob = s.along(s.block(size, size, x, x + draw(0.01, 0.06), outline), "x")
            knob = s.moved(knob, 0, y * draw(0, 0.7), height * draw(0.25, 0.75))
            shape.add(s.mirrored(knob, draw.pick("", "y")))
        if draw.chance(0.25):
            aerial = s.rod(
                [0, 0.8 * y, height], [0, y * draw(-1, 1), height + draw(0.4, 1.5)], 0.015
            )
            grip = s.moved(s.turned(s.sweep(s.arc(0.6 * y, 0, math.pi), 0.03), "z", 1.57), z=height)
            shape.add(draw.pick(aerial, grip))


def _lobed(draw: Draw) -> np.ndarray:
    radii = draw.curve(6, 0.6, 1.1, 24)
    return s.ring(24, 4) * np.append(radii, radii[0])[:, None]


def implement(shape: Assembly, draw: Draw) -> None:
    """A head on a long handle, two pivoted levers, or two rims with folding arms."""
    kind = draw.pick("flat", "flat", "flat", "crosshead", "levers", "levers", "rims", "rims")
    if kind == "levers":
        jaw, bar, opening = draw(0.25, 0.9), draw(0.025, 0.06), draw.pose(0, 0.4)
        bow = draw(0.08, 0.25) * np.sin(_RISE[::2] * draw(1.6, 2.8))
        grip = s.capped(s.sweep(np.stack([-_RISE[::2], bow, 0 * bow], 1), bar))
        tip = s.sweep([[0, 0, 0], [jaw / 2, -bar, 0], [jaw, 0, 0]], [1.7 * bar, 1.3 * bar, bar / 3])
        for piece in grip, tip:
            shape.add(s.mirrored(s.turned(piece, "z", -opening)))
    elif kind == "rims":
        size, bar, fold = draw(0.13, 0.24), draw.log(0.008, 0.035), draw.pose(-0.1, 0.5)
        outline = s.ring(16, draw.pick(2, 3, 4)) * [size, 0.22]
        lens = s.along(s.block(1, 1, 0, bar, outline), "x")
        rim = s.sweep(np.pad(outline[:, ::-1], ((0, 0), (1, 0))), bar)
        shape.add(s.mirrored(s.moved(draw.pick(lens, lens, rim), y=0.28)))
        shape.add(s.rod([0, -0.08, size / 2], [0, 0.08, size / 2], bar))
        arm = s.sweep([[0, 0, 0], [-draw(0.7, 0.9), 0, 0], [-1.1, 0, -draw(0, 0.25)]], bar)
        shape.add(s.mirrored(s.moved(s.turned(arm, "z", fold), 0, 0.5, size / 2)))
    else:
        length, bar = draw(0.7, 2), draw(0.04, 0.08)
        if kind == "flat":
            widths = draw.curve(draw.count(3, 5), 0.2, 0.5) * np.sin(0.15 + 2.84 * _RISE) ** 0.35
            scales = np.stack([np.full(16, draw.log(0.015, 0.13)), widths], 1)
            head = s.capped(s.loft(s.ring(12, 6), -_RISE, scales))
        else:
            head = s.along(s.block(0.1, 0.1, -0.3, draw(0.2, 0.6), taper=draw(0.1, 1)), "y")
        axis = draw.pick("z", "x")
        shape.add(s.along(head, axis))
        shape.add(s.along(s.block(bar / 2, bar, 0, length, s.ring(8)), axis))
        shape.add(s.along(s.block(bar / 2, bar * draw(1, 1.8), length, length + 0.3), axis))
