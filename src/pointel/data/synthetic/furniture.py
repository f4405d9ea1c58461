"""Furniture-like shapes: slabs on supports, carcasses, basins, panels and steps."""

from itertools import pairwise

import numpy as np

from pointel.data.synthetic import surfaces as s
from pointel.data.synthetic.assembly import Assembly
from pointel.data.synthetic.draw import Draw


def support(shape: Assembly, draw: Draw, x: float, y: float, height: float) -> None:
    """What holds a slab of half-widths x and y at this height."""
    kind = draw.pick(*["legs"] * 6, "column", "column", "panels", "cross", "sled")
    radius, section = draw.log(0.03, 0.14) * min(x, y, 0.3), draw.pick(s.SQUARE, s.ring(8))
    x, y = (x - radius) * draw(0.8, 1), (y - radius) * draw(0.8, 1)
    if kind == "legs":
        splay = draw(1, 1.4) if draw.chance(0.35) else 1
        radii = [radius, radius * draw.pick(1, draw(0.5, 1))]
        leg = s.sweep([[x, y, height], [x * splay, y * splay, 0]], radii, section)
        shape.add(s.mirrored(leg, "xy") if draw.chance(0.93) else s.radial(leg, 3))
        if draw.chance(0.4):
            corner = np.array([x, y, height * draw(0.2, 0.6)])
            side = s.mirrored(s.rod(corner, corner * [-1, 1, 1], 0.6 * radius, section))
            front = s.mirrored(s.rod(corner, corner * [1, -1, 1], 0.6 * radius, section), "x")
            shape.add(*draw.pick([side], [side, front], [side, front]))
    elif kind == "column":
        reach, twin = min(x, y) * draw(0.6, 1.2), draw.chance(0.15)
        offsets = [-0.6 * y, 0.6 * y] if twin else [0]
        post = s.lathe(np.linspace(0, height, 8), radius * draw.curve(draw.count(1, 4), 1, 3, 8))
        spoke = s.rod([0, 0, height * draw(0.05, 0.3)], [reach, 0, 0], radius, section)
        disc = s.block(reach, reach, 0, 2 * radius, draw.pick(s.ring(), s.SQUARE), draw(0.2, 1))
        shape.add(s.repeated(post, "y", offsets))
        shape.add(s.repeated(draw.pick(s.radial(spoke, draw.count(3, 5)), disc), "y", offsets))
    elif kind == "panels":
        shape.add(s.mirrored(s.moved(s.block(x, radius, 0, height), y=y)))
    elif kind == "cross":
        shape.add(s.mirrored(s.rod([x, y, 0], [-x, y, height], radius, section), "xy"))
    else:
        path = [[x, y, height], [x, y, 0], [-x, y, 0], [-x, y, height]][: draw.count(3, 4)]
        shape.add(*(s.mirrored(s.rod(a, b, radius, section)) for a, b in pairwise(path)))


def _slab(draw: Draw, x: float, y: float, low: float, high: float) -> s.Grid:
    if draw.chance(0.3):
        return s.cushion(x, y, low, high, draw.pick(3, 4, 8))
    return s.block(x, y, low, high, draw.pick(s.SQUARE, s.SQUARE, s.SQUARE, s.ring(24, 5)))


def seat(shape: Assembly, draw: Draw) -> None:
    """A slab on a support, often with a back and arms. Some are long, and some tall."""
    is_long, is_tall = draw.pick(*[(False, False)] * 3, (True, False), (False, True))
    x, height = draw(0.18, 0.27), draw(0.55, 0.85) if is_tall else draw(0.33, 0.5)
    y, thickness = x * (draw(2, 5) if is_long else draw(0.9, 1.2)), draw.log(0.015, 0.12)
    if is_long and draw.chance(0.4):
        count = draw.count(3, 6)
        slat = s.block(0.8 * x / count, y, height, height + 0.025)
        shape.add(s.repeated(slat, "x", s.spaced(count, -x, x)))
    elif not is_long and draw.chance(0.6 if is_tall else 0.15):
        shape.add(s.block(x, x, height, height + thickness, s.ring()))
    else:
        shape.add(_slab(draw, x, y, height, height + thickness))
    support(shape, draw, x, y, height)
    if draw.chance(0.7 if is_tall else 0.35 if is_long else 0.03):
        return
    rise, bar = draw(0.15, 0.35) if is_tall else draw(0.3, 0.7), draw(0.008, 0.025)
    posts = s.mirrored(s.rod([0, y - bar, 0], [0, y - bar, rise], bar, s.SQUARE))
    count, kind = draw.count(2, 6), draw.pick("slab", "slab", "pad", "bars", "rails", "shell")
    if kind == "slab":
        back = [_slab(draw, thickness / 2, y, 0, rise)]
    elif kind == "pad":
        back = [posts, _slab(draw, thickness / 2, y, rise * draw(0.2, 0.65), rise)]
    elif kind == "bars":
        upright = s.block(bar / 2, bar * draw(0.5, 2), 0, rise)
        bars = s.repeated(upright, "y", s.spaced(count * (3 if is_long else 1), -y, y))
        back = [posts, bars, s.block(bar, y, rise * draw(0.75, 0.95), rise)]
    elif kind == "rails":
        rail = s.block(bar / 2, y, 0, rise / count * draw(0.3, 0.8))
        back = [posts, s.repeated(rail, "z", s.spaced(count, 0, rise * 0.95))]
    else:
        wrap = draw(0.3, 1.6) * x
        back = [s.moved(s.loft(s.ring(16, 3)[4:13], [0, rise], [[wrap, y]] * 2), x=wrap)]
    lean = draw(0, 0.35)
    shape.add(*(s.moved(s.turned(each, "y", -lean), -x, 0, height) for each in back))
    if draw.chance(0.4):
        top = height + draw(0.15, 0.28)
        arm = s.block(x, bar * draw(1, 2), draw.pick(top - 2 * bar, top - 2 * bar, height), top)
        post = s.rod([0.9 * x, y, height], [0.9 * x, y, top], bar)
        shape.add(s.mirrored(s.moved(arm, y=y)), s.mirrored(post))


def upholstered(shape: Assembly, draw: Draw) -> None:
    """A padded base with cushions, a back, arms, and at times a corner."""
    places = draw.pick(1, 2, 2, 3, 3, 4)
    x, y, feet = draw(0.35, 0.5), places * draw(0.27, 0.38), draw.pick(0, draw(0.03, 0.2))
    level, top, pad = draw(0.25, 0.36), draw(0.6, 1), draw(0.05, 0.14)
    centres = s.spaced(places, -y, y)
    shape.add(_slab(draw, x, y, feet, level))
    shape.add(s.repeated(_slab(draw, x - pad, y / places, level, level + 0.13), "y", centres))
    back = [s.moved(_slab(draw, pad, y, feet, top), pad - x)]
    if draw.chance(0.6):
        pillow = s.turned(s.cushion(pad, y / places, 0, top - level, 4), "y", -draw(0, 0.35))
        back.append(s.repeated(s.moved(pillow, 3 * pad - x, 0, level + 0.1), "y", centres))
    shape.add(*back)
    if draw.chance(0.85):
        shape.add(s.mirrored(s.moved(_slab(draw, x, pad, feet, draw(0.5, top)), y=y + pad)))
    if places > 2 and draw.chance(0.35):
        reach = draw(0.3, 0.8)
        shape.add(s.moved(_slab(draw, reach, x, feet, level + 0.13), x + reach, y - x))
        if draw.chance(0.6):
            shape.add(s.moved(_slab(draw, reach, pad, feet, top), x + reach, y))
    shape.add(s.mirrored(s.moved(s.block(0.025, 0.025, 0, feet), 0.9 * x, 0.95 * y), "xy"))


def platform(shape: Assembly, draw: Draw) -> None:
    """A long, low pad between end boards, in one tier or two."""
    y, low, thickness, board = draw(0.45, 1), draw(0, 0.3), draw(0.12, 0.35), draw(0.015, 0.08)
    level, has_tiers = low + 0.1 + thickness, draw.chance(0.12)
    tiers = [0, draw(0.9, 1.2)] if has_tiers else [0]
    shape.add(s.repeated(_slab(draw, 1, y, low + 0.1, level), "z", tiers))
    shape.add(s.repeated(s.block(1.02, y * draw(1, 1.15), low, low + 0.1), "z", tiers))
    shape.add(s.moved(_slab(draw, board, y * draw(1, 1.2), 0, level + draw(0.2, 0.8)), -1))
    if draw.chance(0.45):
        shape.add(s.moved(_slab(draw, board, y, 0, level + draw(-0.1, 0.35)), 1))
    if draw.chance(0.7):
        count = draw.count(1, 2)
        pillow = s.moved(s.cushion(0.18, 0.8 * y / count, level, level + draw(0.1, 0.25), 3), -0.75)
        shape.add(s.repeated(pillow, "y", s.spaced(count, -y, y)))
    posts = draw(1.6, 2) if has_tiers or draw.chance(0.1) else low
    shape.add(s.mirrored(s.moved(s.block(0.035, 0.035, 0, posts), 1, y), "xy"))


def worktop(shape: Assembly, draw: Draw) -> None:
    """A top on a support, or over blocks of drawers."""
    x, height, thickness = draw(0.25, 0.55), draw(0.35, 0.85), draw.log(0.015, 0.08)
    if draw.chance(0.6):
        y, outline = x * draw.pick(1, draw(1, 2.6)), draw.pick(s.SQUARE, s.SQUARE, s.ring(24))
        shape.add(s.block(x, y, height, height + thickness, outline))
        inset = 0.95 if outline is s.SQUARE else 0.7
        support(shape, draw, inset * x, inset * y, height)
        if draw.chance(0.35):
            shape.add(
                s.loft(outline, [height - draw(0.04, 0.15), height], [[0.9 * x, 0.9 * y]] * 2)
            )
        if draw.chance(0.2):
            shape.add(
                s.moved(s.block(0.9 * x, 0.9 * y, 0, 0.02, outline), z=height * draw(0.2, 0.7))
            )
        return
    x, y, height, half = draw(0.28, 0.42), draw(0.55, 1), draw(0.68, 0.8), draw(0.15, 0.25)
    shape.add(s.block(x, y, height, height + thickness))
    drawers = s.moved(s.block(0.95 * x, half, draw.pick(0, draw(0.05, 0.5)), height), y=y - half)
    shape.add(s.mirrored(drawers) if draw.chance(0.45) else drawers)
    support(shape, draw, x, y, height)
    if draw.chance(0.5):
        shape.add(s.moved(s.block(0.01, y, height * draw(0, 0.6), height), -0.9 * x))
    if draw.chance(0.25):
        reach = draw(0.3, 0.6)
        wing = s.moved(s.block(reach, x, height, height + thickness), x + reach, x - y)
        shape.add(wing, s.moved(s.block(0.015, x, 0, height), x + 2 * reach, x - y))
    if draw.chance(0.25):
        _shelves(shape, draw, x / 2, y, height, height + draw(0.25, 0.9), -x / 2)


def _shelves(
    shape: Assembly, draw: Draw, x: float, y: float, low: float, high: float, shift: float = 0
) -> None:
    board, levels = draw.log(0.006, 0.025), np.linspace(low, high, draw.count(2, 7))
    shape.add(s.repeated(s.moved(s.block(x, y, -board, board), shift), "z", levels))
    upright = draw.pick(*[s.block(x, board, low, high)] * 4, s.block(board, board, low, high))
    walls = np.linspace(-y, y, draw.pick(2, 2, 2, 3, 4, 5))
    shape.add(s.repeated(s.moved(upright, shift), "y", walls))
    if draw.chance(0.65):
        shape.add(s.moved(s.block(board / 2, y, low, high), shift - x))


def carcass(shape: Assembly, draw: Draw) -> None:
    """A box that is open with shelves, closed with doors or drawers, or both."""
    x, y, height = draw(0.13, 0.33), draw.log(0.2, 1), draw.log(0.35, 2.1)
    feet = draw.pick(0, draw(0.03, 0.12), draw(0.05, 0.4))
    top, kind = feet + height, draw.pick("open", "open", "closed", "closed", "closed", "mixed")
    if kind == "open":
        _shelves(shape, draw, x, y, feet, top)
    else:
        split = top if kind == "closed" else feet + height * draw(0.3, 0.7)
        shape.add(s.block(x, y, feet, split))
        rows, columns = draw.pick(1, draw.count(2, 6), draw.count(2, 4)), draw.count(1, 3)
        half, across = (split - feet) / rows / 2, y / columns
        front = s.block(draw.pick(0.008, 0.008, 0.9 * x), 0.93 * across, -0.9 * half, 0.9 * half)
        knob = s.block(0.02, draw(0.01, 0.08), -0.012, 0.012)
        for piece in s.moved(front, x + 0.012 - front[..., 0].max()), s.moved(knob, x + 0.02):
            column = s.repeated(piece, "z", s.spaced(rows, feet, split))
            shape.add(s.repeated(column, "y", s.spaced(columns, -y, y)))
        if kind == "mixed":
            _shelves(shape, draw, x, y, split, top)
    if draw.chance(0.5):
        lip = draw(0.01, 0.05)
        shape.add(s.block(x + lip, y + lip, top, top + draw(0.015, 0.06)))
    if draw.chance(0.08):
        shape.add(s.moved(_slab(draw, 0.015, y * draw(0.5, 1), top, top + draw(0.3, 0.9)), -x))
    shape.add(s.mirrored(s.moved(s.block(0.022, 0.022, 0, feet), 0.88 * x, y - 0.03), "xy"))


def surround(shape: Assembly, draw: Draw) -> None:
    """Two piers and a lintel, under a stepped shelf."""
    x, y, pier, opening = draw(0.04, 0.25), draw(0.45, 0.9), draw(0.05, 0.2), draw(0.6, 0.88)
    shape.add(s.mirrored(s.moved(s.block(x, pier, 0, opening), y=y - pier)))
    shape.add(s.block(x, y, opening, 1))
    flare = [[x + step, y + step] for step in (0, draw(0.01, 0.06), draw(0.05, 0.1))]
    shape.add(s.capped(s.loft(s.SQUARE, [0.97, 1.02, draw(1.04, 1.1)], flare)))
    if draw.chance(0.4):
        shape.add(s.moved(s.block(1.6 * x, y + 0.05, -draw(0.02, 0.1), 0), 0.6 * x))
    if draw.chance(0.4):
        shape.add(s.moved(s.block(0.01, y, 0, opening), -x))


def steps(shape: Assembly, draw: Draw) -> None:
    """A straight or spiral flight, solid or of treads."""
    count, run, y = draw.count(3, 16), draw(1.1, 1.8), draw(1.5, 4)
    kind, turn = draw.pick("solid", "treads", "treads"), draw.pick(0, 0, 0, draw(0.15, 0.5))
    tread = s.block(run / 2, y, -draw.pick(1, 0.2), 0)
    if turn:
        wedge = s.moved(tread, y=y + draw(0, 1.5))
        shape.add(*(s.moved(s.turned(wedge, "z", turn * i), z=i) for i in range(count)))
        shape.add(s.rod([0, 0, -1], [0, 0, count], 0.3))
        return
    if kind == "solid":
        shape.add(*(s.moved(s.block(run / 2, y, -1, i), -run * i) for i in range(count)))
    else:
        shape.add(*(s.moved(tread, -run * i, 0, i) for i in range(count)))
    beam = s.rod([run, y, -1], [run * (1 - count), y, count - 1], draw(0.08, 0.3), s.SQUARE)
    if draw.chance(0.6):
        shape.add(s.mirrored(beam))
    if draw.chance(0.4):
        posts = [s.rod([-run * i, y, i], [-run * i, y, i + 4.5], 0.08) for i in range(0, count, 2)]
        shape.add(s.mirrored(s.moved(beam, z=4.5)), s.mirrored(np.stack(posts)))
