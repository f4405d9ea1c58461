"""`python -m benchmarks.duplicates FOLDER...`: are copies joined, and other shapes left apart?

Each shape of a folder gets copies that are turned at random. A mesh is re-meshed, and sampled as a
cloud. A cloud is shuffled, and cut into two halves, which are two samplings of one surface. Each
also gets three that are no duplicates: 2% larger, 2% longer, and mirrored.
"""

import sys
import tempfile
from itertools import permutations, product
from pathlib import Path

import numpy as np

import pointel
from benchmarks.parts import areas, remeshed, sampled, turned, write
from pointel.data.inputs import list_inputs
from pointel.ops.triangles import TriangleTree

MAPS = [np.eye(3)[list(p)] * s for p in permutations(range(3)) for s in product((1, -1), repeat=3)]
REFLECTIONS = [each for each in MAPS if np.linalg.det(each) < 0]


def geometry(file):
    shape = pointel.read(file)
    return shape.points if shape.faces is None else shape.points[shape.faces]


def asymmetry(corners, random):
    """How far a mesh lies from its mirror image, over its length.

    This shares no search with `duplicates`: it tries the reflections of the file's own axes.
    """
    corners = corners[areas(corners) > 0]
    corners = corners - (corners.min((0, 1)) + corners.max((0, 1))) / 2
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    tree = TriangleTree(corners, normals / np.linalg.norm(normals, axis=1, keepdims=True))
    points, sides = sampled(corners, random), np.ptp(corners, axis=(0, 1))
    fitting = [each for each in REFLECTIONS if np.allclose(sides @ abs(each), sides, rtol=0.05)]
    gaps = (np.linalg.norm(tree.query(points @ each)[0], axis=1).max() for each in fitting)
    return min(gaps) / sides.max()


def groups_of(files, index):
    """For each file that has a duplicate, the first of its group."""
    pointel.index("builtin", files, index, overwrite=True)
    groups = pointel.duplicates(index)
    return {shape.path: group.path for group in groups for shape in [group, *group.matches]}


def measure(folder, scratch):
    random, index = np.random.default_rng(0), scratch / "index"
    files = [str(Path(source.name).resolve()) for source in list_inputs(folder)]
    own = groups_of(files, index)
    print(f"{folder}: {len(files)} shapes, and {len(set(own.values()))} groups among them")
    if steps := [file for file in files if file.endswith(".step")]:
        pairs = [(step, step.removesuffix(".step") + ".stl") for step in steps]
        gaps = [
            abs(np.subtract(*(np.ptp(geometry(f), axis=(0, 1)) for f in pair))) for pair in pairs
        ]
        joined = sum(own.get(step, step) == own.get(stl) for step, stl in pairs)
        print(
            f"  STEP joined with its STL: {joined} of {len(pairs)}; "
            f"their boxes differ by {np.max(gaps):.3f} mm at most"
        )
    shapes, same = list(map(geometry, files)), lambda file: own.get(file, file)

    def trial(kind, change, originals=files):
        """For each shape, whether its copy was joined with it, and whether it found it first."""
        copies = [
            write(scratch / kind / str(row), turned(change(shape), random))
            for row, shape in enumerate(shapes)
        ]
        meant = dict(zip([*originals, *copies], [*map(same, files)] * 2))
        found = groups_of([*originals, *copies], index)
        joined = np.array([found.get(a, a) == found.get(b, b) for a, b in zip(originals, copies)])
        wrong = sum(meant[file] != meant[first] for file, first in found.items())
        return copies, meant, joined, f"joined {joined.sum()}, with another shape {wrong}"

    def copy(kind, change, originals=files):
        copies, meant, _, text = trial(kind, change, originals)
        pointel.index("builtin", originals, index, overwrite=True)
        results = pointel.search(index, copies, top=1)
        first = sum(meant[r.query] == meant[r.matches[0].path] for r in results)
        print(f"  {kind}: original first {first}, {text}", flush=True)

    def longer(shape):
        return shape * (1 + 0.02 * np.eye(3)[np.ptp(shape.reshape(-1, 3), axis=0).argmax()])

    if is_mesh := shapes[0].ndim == 3:
        copy("re-meshed", lambda shape: remeshed(shape, random))
        copy("sampled", lambda shape: sampled(shape, random))
    else:
        copy("shuffled", random.permutation)
        halves = [write(scratch / "half" / str(row), s[::2]) for row, s in enumerate(shapes)]
        copy("sampled again", lambda shape: shape[1::2], halves)
    print(f"  2% larger: {trial('larger', lambda shape: shape * 1.02)[3]}")
    print(f"  2% longer: {trial('longer', longer)[3]}", flush=True)
    if is_mesh:
        joined = trial("mirrored", lambda shape: remeshed(shape * [-1, 1, 1], random))[2]
        gaps = np.array([asymmetry(shape, random) for shape in shapes])
        for kind, rows in ("chiral", gaps > 0.005), ("symmetric", gaps < 0.0001):
            print(f"  mirrored, of {rows.sum()} {kind} shapes: joined {joined[rows].sum()}")


def main(*folders):
    for folder in folders:
        with tempfile.TemporaryDirectory() as scratch:
            measure(folder, Path(scratch).resolve())


if __name__ == "__main__":
    main(*sys.argv[1:])
