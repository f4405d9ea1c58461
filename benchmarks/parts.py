"""Generated machine parts, and changed copies of meshes, for the benchmarks of `duplicates`.

A mesh is its triangles' corners [F, 3, 3].
"""

import numpy as np
from scipy.spatial.transform import Rotation

from pointel.data.synthetic import machined
from pointel.data.synthetic.assembly import Assembly
from pointel.data.synthetic.draw import Draw
from pointel.io.formats.stl import TRIANGLE

BUILDERS = machined.turned, machined.fastener, machined.beam, machined.plate, machined.wheel


def part(design):
    """A turned part, a screw, a beam, a plate or a wheel, 5 to 200 mm in radius."""
    draw, shape = Draw(design, 0), Assembly()
    draw.pick(*BUILDERS)(shape, draw)
    quads = np.concatenate(shape._quads)
    corners = np.concatenate([quads[:, :3], quads[:, 1:]])
    corners = corners[areas(corners) > 1e-12]
    return corners * draw.log(5, 200) / np.linalg.norm(corners, axis=2).max()


def areas(corners):
    a, b, c = corners.swapaxes(0, 1)
    return np.linalg.norm(np.cross(b - a, c - a), axis=1) / 2


def remeshed(corners, random):
    """Each triangle is split at a random point of an edge, and all are shuffled."""
    rolled = (np.arange(3) + random.integers(3, size=(len(corners), 1))) % 3
    a, b, c = np.take_along_axis(corners, rolled[..., None], 1).swapaxes(0, 1)
    cut = a + (b - a) * random.uniform(0.2, 0.8, (len(a), 1))
    halves = np.concatenate([np.stack([a, cut, c], 1), np.stack([cut, b, c], 1)])
    return random.permutation(halves)


def sampled(corners, random, count=2048):
    weights = areas(corners)
    faces = random.choice(len(corners), count, p=weights / weights.sum())
    return np.einsum("ij,ijk->ik", random.dirichlet([1, 1, 1], count), corners[faces])


def turned(points, random):
    """A mesh or a cloud, at a random rotation and somewhere else."""
    shift = np.ptp(points) * random.normal(size=3)
    return points @ Rotation.random(random_state=random).as_matrix() + shift


def write(stem, shape):
    """A mesh as STL, or a cloud as .npy. Returns the file's path."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    if shape.ndim == 2:
        np.save(path := f"{stem}.npy", shape.astype(np.float32))
        return path
    triangles = np.zeros(len(shape), TRIANGLE)
    triangles["corners"] = shape
    with open(path := f"{stem}.stl", "wb") as file:  # noqa: PTH123
        file.write(bytes(80) + len(shape).to_bytes(4, "little") + triangles.tobytes())
    return path
