"""What a scanner, and then pointel's preparation, would make of a generated shape.

A cloud here is float32 [N, 7]: position, normal and part id. Its rows are in random order.
"""

import math

import numpy as np

from pointel.data.synthetic import surfaces as s
from pointel.data.synthetic.shapes import in_unit_ball

CLUTTER = 255  # the part id of points that are not the shape's
_FEWEST = 40
_PIXELS = 20  # across a shape: few enough that its near side covers them
_HEADINGS = np.stack([s.rotation("z", angle) for angle in np.arange(18) * math.pi / 36])


def degraded(cloud: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Some of: seen from one side or from above, ringed, cropped, sparse, cluttered and noisy."""
    kind = random.random()
    if kind < 0.15:
        cloud = _keep(cloud, visible(cloud, random.uniform(0, 0.7), random))
        cloud = ringed(cloud, random) if random.random() < 0.5 else cloud
    elif kind < 0.22:
        is_seen = visible(cloud, random.uniform(1.1, 1.57), random)
        cloud = _keep(cloud, is_seen | (random.random(len(cloud)) < random.uniform(0, 0.2)))
    elif kind < 0.45:
        heights = cloud[:, :3] @ random.standard_normal(3)
        cloud = _keep(cloud, heights <= np.sort(heights[:64])[random.integers(34, 64)])
    if random.random() < 0.4:
        cloud = cloud[: round(2 ** random.uniform(5.6, 10))]
    cloud = cloud.copy()
    if random.random() < 0.06:
        _add_clutter(cloud, random)
    if random.random() < 0.3:
        cloud[:, :3] += random.uniform(0, 0.02) * random.standard_normal((len(cloud), 3))
    return cloud


def visible(cloud: np.ndarray, elevation: float, random: np.random.Generator) -> np.ndarray:
    """A mask of the points that a far scanner sees, from this elevation and any side."""
    view = s.rotation("z", random.uniform(0, 2 * math.pi)) @ s.rotation("y", elevation)
    depth, right, up = view.T @ cloud[:, :3].T
    column, row = (((c - c.min()) * _PIXELS / (np.ptp(c) + 1e-6)).astype(int) for c in (right, up))
    pixels, nearest = column * (_PIXELS + 1) + row, np.full((_PIXELS + 1) ** 2, -np.inf)
    np.maximum.at(nearest, pixels, depth)
    return depth > nearest[pixels] - 0.1


def ringed(cloud: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Points on evenly spaced levels, as a spinning LiDAR leaves them."""
    spacing = np.ptp(cloud[:, 2]) / random.uniform(4, 24) + 1e-6
    levels = np.round(cloud[:, 2] / spacing) * spacing
    on_levels = np.column_stack([cloud[:, :2], levels, cloud[:, 3:]])
    return _keep(on_levels, np.abs(cloud[:, 2] - levels) < 0.3 * spacing)


def _keep(cloud: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return cloud[mask] if mask.sum() >= _FEWEST else cloud


def _add_clutter(cloud: np.ndarray, random: np.random.Generator) -> None:
    """Turn some rows into a patch of floor or of wall."""
    low, high, axis = cloud[:, :3].min(0), cloud[:, :3].max(0), random.choice([0, 1, 2, 2])
    clutter = cloud[:: random.integers(4, 16)]
    clutter[:, :3] = low + (high - low) * random.uniform(-0.15, 1.15, (len(clutter), 3))
    clutter[:, axis], clutter[:, 3:6], clutter[:, 6] = low[axis], np.eye(3)[axis], CLUTTER


def posed(cloud: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """[count, 7], as prepared, in one of the frames that the encoder is used in.

    Those are upright at the smallest footprint, upright at any heading, in principal axes, and
    at any rotation. Axes whose sign a frame leaves open are flipped at random.
    """
    cloud = cloud[:count].copy()
    points, kind = in_unit_ball(cloud[:, :3]), random.random()
    signs = random.choice([-1, 1], 3)
    if kind < 0.38:
        sides = np.ptp(_HEADINGS.swapaxes(1, 2)[:, :2] @ points[:256].T, axis=2)
        turn = _HEADINGS[sides.prod(1).argmin()][:, [*random.permutation(2), 2]]
        signs[2] = 1
    elif kind < 0.58:
        turn, signs[2] = s.rotation("z", random.uniform(0, 2 * math.pi)), 1
    elif kind < 0.95:
        turn = np.linalg.eigh(points.T @ points)[1][:, ::-1]
    else:
        turn = np.linalg.qr(random.standard_normal((3, 3)))[0]
    turn = (turn * signs).astype(np.float32)
    cloud[:, :3], cloud[:, 3:6] = points @ turn, cloud[:, 3:6] @ turn
    outermost = np.einsum("ij,ij->i", points, points).argmax()
    cloud[[0, outermost]] = cloud[[outermost, 0]]
    return cloud[np.arange(count) % len(cloud)]
