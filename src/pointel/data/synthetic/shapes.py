"""Generated shapes for pretraining: endless, seeded, and without class labels."""

from collections.abc import Callable

import numpy as np

from pointel.data.synthetic import creatures, furniture, household, machined, outdoor, plants
from pointel.data.synthetic.assembly import Assembly, Cloud
from pointel.data.synthetic.draw import Draw
from pointel.data.synthetic.surfaces import along, unit

Builder = Callable[[Assembly, Draw], None]

# How often each builder is used, relative to the others.
BUILDERS: dict[Builder, int] = {
    furniture.seat: 7,
    furniture.upholstered: 3,
    furniture.platform: 2,
    furniture.worktop: 5,
    furniture.carcass: 7,
    furniture.surround: 1,
    furniture.steps: 2,
    household.vessel: 9,
    household.basin: 5,
    household.lamp: 3,
    household.screen: 3,
    household.panel: 3,
    household.case: 5,
    household.implement: 3,
    outdoor.wheeled: 3,
    outdoor.two_wheeled: 1,
    outdoor.winged: 3,
    outdoor.boat: 1,
    outdoor.building: 3,
    outdoor.post: 1,
    outdoor.railing: 1,
    plants.plant: 3,
    creatures.biped: 6,
    creatures.walker: 7,
    creatures.finned: 3,
    creatures.fingered: 2,
    creatures.serpent: 1,
    creatures.blob: 2,
    machined.turned: 3,
    machined.fastener: 1,
    machined.beam: 3,
    machined.plate: 3,
    machined.wheel: 2,
    machined.bent: 1,
    machined.abstract: 6,
}
_LOTTERY = [builder for builder, weight in BUILDERS.items() for _ in range(weight)]


def generate(design: int, variant: int = 0, count: int = 2048) -> Cloud:
    """Points on one generated shape: Z up, centred, and in the unit ball.

    Args:
        design: any whole number from 0. It decides the shape's parts and dimensions.
        variant: variants of one design have the same part ids and nearly the same dimensions.
            Those with joints are posed differently.
        count: the number of points.

    Returns:
        Points [count, 3] in random order, with a normal and a part id for each.
    """
    draw, shape = Draw(design, variant), Assembly()
    builder = draw.pick(*_LOTTERY)
    builder(shape, draw)
    points, normals, parts = shape.sample(count, draw.random)
    if builder.__module__ == machined.__name__:  # which have no up
        axis = draw.pick("x", "z")
        points, normals = along(points, axis), along(normals, axis)
    if draw.chance(0.25):  # proportions beyond the builders' own
        stretch = np.exp(draw.several(3, -0.3, 0.3), dtype=np.float32)
        points, normals = points * stretch, unit(normals / stretch)
    return Cloud(in_unit_ball(points), normals, parts)


def in_unit_ball(points: np.ndarray) -> np.ndarray:
    points = points - np.ones(len(points), np.float32) @ points / len(points)
    return points / np.sqrt(np.einsum("ij,ij->i", points, points).max() + 1e-12)
