"""Small tiles of toy objects."""

import numpy as np
from helpers import KINDS, cloud

from pointel import io


def tile_arrays(count=6, first=0, no_data=-1):
    """Points and ids, shuffled: objects 1 to `count`, 3 points of object 99, and the ground."""
    kinds = kinds_of(count)
    clouds = [
        cloud(kind, first + i) + np.array([10 * i, 10 * (i % 3), 0]) for i, kind in kinds.items()
    ]
    random = np.random.default_rng(first)
    ground = random.uniform([0, -5, -3], [10 * count + 10, 25, -2.9], (200, 3))
    ids = np.repeat([*kinds, 99, no_data], [*map(len, clouds), 3, len(ground)])
    order = random.permutation(len(ids))
    return np.vstack([*clouds, random.normal(size=(3, 3)), ground])[order], ids[order]


def kinds_of(count):
    return {i: list(KINDS)[i % 3] for i in range(1, count + 1)}


def write_tile(path, count=6, first=0):
    points, ids = tile_arrays(count, first)
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, points=points, tree=ids)
    return path


def count_reads(monkeypatch):
    """The list to which each path that is read from here on is added."""
    read, paths = io.read, []
    monkeypatch.setattr(io, "read", lambda path: paths.append(str(path)) or read(path))
    return paths
