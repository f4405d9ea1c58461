"""Clouds that are no object, from which a classifier learns what none of its classes looks like."""

import copy
from dataclasses import replace

import numpy as np

from pointel.data.dataset import Dataset

# How the points are spread, and the extent along x, y and z. The order keeps any first few varied.
_KINDS = (
    ("normal", (1, 1, 1)),
    ("uniform", (1, 1, 1)),
    ("uniform", (1, 1, 0)),
    ("uniform", (1, 0, 0)),
    ("uniform", (1, 1, 0.3)),
    ("clumps", (1, 1, 1)),
    ("shell", (1, 1, 1)),
    ("scene", (1, 1, 0.25)),
    ("ball", (1, 1, 1)),
    ("normal", (1, 0.6, 0.2)),
    ("forest", (1, 1, 0.3)),
    ("forest", (1, 1, 0.6)),
    ("walk", (1, 1, 1)),
    ("walk", (1, 0.7, 0.5)),
)
KINDS = len(_KINDS)
COUNT = 3 * KINDS
_SPARSE_POINTS, _CLUMPS, _THINGS_IN_SCENE = 120, 6, 60


def as_formless(dataset: Dataset, rows: np.ndarray, start: int) -> Dataset:
    """The data set, with the points of `rows` replaced by the formless clouds from `start` on.

    Each keeps its row's place, radius and other inputs, so that it suits any preparation.
    """
    numbers = {row: start + position for position, row in enumerate(rows.tolist())}

    def change(row: int, prepared: np.ndarray) -> np.ndarray:
        points, changed = formless_cloud(numbers[row], len(prepared)), prepared.copy()
        if not dataset.preparation.normalise:
            centre = prepared[:, :3].mean(0)
            points = centre + points * np.linalg.norm(prepared[:, :3] - centre, axis=1).max()
        changed[:, :3] = points
        return changed

    cache = copy.copy(dataset.cache)
    cache.change = change
    return replace(dataset, cache=cache)


def formless_cloud(number: int, count: int) -> np.ndarray:
    """[count, 3], in the unit ball. Each kind comes level, then tilted, then sparse."""
    random, (variant, kind) = np.random.default_rng(number), divmod(number, KINDS)
    spread, extent = _KINDS[kind]
    size = min(count, _SPARSE_POINTS) if variant % 3 == 2 else count, 3
    points = random.uniform(-1, 1, size) if spread == "uniform" else random.normal(size=size)
    if spread in ("shell", "ball"):
        radii = random.random((size[0], 1)) ** (1 / 3) if spread == "ball" else 1
        points *= radii / np.linalg.norm(points, axis=1, keepdims=True)
    elif spread == "clumps":
        points = 0.15 * points + random.choice(random.normal(size=(_CLUMPS, 3)), size[0])
    elif spread == "scene":  # things that stand on level ground
        places = random.choice(random.uniform(-1, 1, (_THINGS_IN_SCENE, 3)), size[0])
        points = places + points * [0.08, 0.08, 0.4]
        points[::4] = random.uniform([-1, -1, -1], [1, 1, -1], points[::4].shape)
    elif spread == "forest":  # crowns and bare ground, seen from above
        tops = random.uniform([-1, -1, 0], 1, (int(_THINGS_IN_SCENE / extent[2]), 3))
        crowns, ground = random.choice(tops, size[0]), random.uniform(-1, 1, size)
        crowns[:, :2] += (across := points[:, :2] * extent[2] / 8)
        crowns[:, 2] -= 3 * np.linalg.norm(across, axis=1) / extent[2] + 0.2 * abs(points[:, 2])
        ground[:, 2] = -1
        points = np.where(random.random((size[0], 1)) < 0.25, ground, crowns.clip(-1, 1))
    elif spread == "walk":
        points = points.cumsum(0)
    points = points * extent
    if variant % 3 == 1:
        points = points @ np.linalg.qr(random.normal(size=(3, 3)))[0]
    points -= points.mean(0)
    radii = np.linalg.norm(points, axis=1)
    return np.resize(np.roll(points, -radii.argmax(), 0) / radii.max(), (count, 3))
