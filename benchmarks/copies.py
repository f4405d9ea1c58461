"""`python -m benchmarks.copies MODEL MESHES`: does a changed copy of a mesh find its original?

Each copy is a new sample of the surface, turned about the up axis, rescaled and moved.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

import pointel


def main(model, meshes):
    files, random, copies = sorted(Path(meshes).rglob("*.off")), np.random.default_rng(0), []
    for seed, shape in enumerate(map(pointel.read, files)):
        mesh = trimesh.Trimesh(shape.points, shape.faces, process=False)
        points = trimesh.sample.sample_surface(mesh, 2048, seed=seed)[0]
        turn = Rotation.from_euler("z", random.uniform(0, 2 * np.pi)).as_matrix()
        copies.append(points @ turn * 10 ** random.uniform(-2, 2) + random.normal(size=3))
    with tempfile.TemporaryDirectory() as folder:
        pointel.index(model, files, folder)
        results = pointel.search(folder, copies, top=1)
    found = sum(result.matches[0].name == str(file) for result, file in zip(results, files))
    print(f"{found} of {len(files)} copies found their original first")


if __name__ == "__main__":
    main(*sys.argv[1:])
