"""Find the copies of a shape among many, from their fingerprints.

Two fingerprints match if they differ by no more than rounding and the difference in row counts can
explain. So shapes with equal counts and exact coordinates, such as the sizes of one part, must
agree closely. The limits below are fractions of the sampling noise, 1 over the root of the row
count, which is about how much two samplings of one surface differ.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from pathlib import PurePath

import numpy as np

from pointel.data.entry import Entry
from pointel.data.fingerprint import MIN_THICKNESS
from pointel.utils.arrays import components

_MIN_LIMIT, _SURE_LIMIT, _MAX_LIMIT = 0.06, 0.1, 0.35
_PRECISION = 1e-4  # covers float32, and text with six digits
_PER_ROW, _PER_STEP = 3.0, 0.35  # what a missing row and a rounding step may change
_FEW_ROWS, _FEW_ROWS_FRACTION = 5, 0.1
_MESH_ROWS = 2000  # rounding moves a whole plane of faces alike, so more faces average no better
_NEIGHBOURS, _CROWD = 8, 12
_MIN_SLACK, _SHAPES_PER_SLACK = 3, 3000
_WAVE_TOLERANCE, _EXPORT_TOLERANCE = 3e-5, 0.1


def first_copies(fingerprints: np.ndarray) -> np.ndarray:
    """int64 [N]: for each `FINGERPRINT` record, the first one that is the same shape."""
    as_bytes = np.ascontiguousarray(fingerprints).view(f"V{fingerprints.itemsize}")
    _, distinct, inverse = np.unique(as_bytes, return_index=True, return_inverse=True)
    first = distinct[inverse]
    candidates = queries = np.sort(distinct)
    # Many copies fill each other's lists of neighbours, so one of them searches again for all.
    while len(candidates) > 1 and len(pairs := _matching_pairs(fingerprints, candidates, queries)):
        first = components(len(first), pairs)[first]
        candidates, queries = np.unique(first), np.unique(first[pairs])
    return first


def with_exports(
    first: np.ndarray, entries: Sequence[Entry], fingerprints: np.ndarray
) -> np.ndarray:
    """`first_copies`' result, with such files as bolt.step and bolt.stl joined too.

    They are often meshed differently. So here like proportions do, unless their labels differ.
    """
    named, pairs = defaultdict(list), []
    for row, entry in enumerate(entries):
        if entry.row is None and not (entry.held or entry.object):
            path = PurePath(entry.path)
            named[path.parent, path.stem.casefold()].append((row, path.suffix.casefold()))
    axes = np.hypot(fingerprints["axes"], MIN_THICKNESS)
    for rows in named.values():
        for (a, suffix), (b, other) in combinations(rows, 2):
            agree = suffix != other and len({entries[a].label, entries[b].label} - {None}) < 2
            if agree and np.allclose(axes[a], axes[b], _EXPORT_TOLERANCE):
                pairs.append((first[a], first[b]))
    return components(len(first), np.array(pairs))[first] if pairs else first


def matches_waves(waves: np.ndarray, known: np.ndarray) -> np.ndarray:
    """bool [N]: whether each of `plane_waves`' results [N, 7] is among `known` [M, 7]."""
    from scipy.spatial import cKDTree

    tree, usable = cKDTree(known[np.isfinite(known).all(1)]), np.isfinite(waves).all(1)
    distances = tree.query(np.nan_to_num(waves), p=np.inf, distance_upper_bound=_WAVE_TOLERANCE)[0]
    return usable & np.isfinite(distances)


def _matching_pairs(
    fingerprints: np.ndarray, candidates: np.ndarray, queries: np.ndarray
) -> np.ndarray:
    """Pairs [P, 2] of one of `queries` and a copy of it among `candidates`."""
    from scipy.spatial import cKDTree

    spectrum, axes = fingerprints["spectrum"], np.hypot(fingerprints["axes"], MIN_THICKNESS)
    vectors = np.hstack([spectrum, np.log(axes) / 2, fingerprints["inputs"][:, None] / 2])
    tree, noise = cKDTree(vectors[candidates]), _sampling_noise(fingerprints)
    reach = (_MAX_LIMIT * noise + _PRECISION) * np.sqrt(vectors.shape[1])
    # An exact search in this many dimensions is quadratic. A copy is far nearer than other shapes,
    # so an approximate one finds it, and with slack in step with the count the time stays linear.
    slack = max(_MIN_SLACK, len(candidates) / _SHAPES_PER_SLACK)
    octaves, found = np.ceil(np.log2(reach[queries])), []
    for octave in np.unique(octaves):  # a search takes only one bound
        some = queries[octaves == octave]
        bound = reach[some].max()
        distances, nearest = tree.query(vectors[some], _NEIGHBOURS, slack, 2, bound)
        near = np.isfinite(distances)
        found.append(np.stack([some[near.nonzero()[0]], candidates[nearest[near]]], 1))
    pairs = np.concatenate(found)
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    pairs = pairs[_explained(fingerprints[pairs[:, 0]], fingerprints[pairs[:, 1]])]
    # Sparse samplings of a plain shape, such as a sphere, differ little. Among many of those, only
    # a pair that is much closer than the rest is a copy.
    a, b = pairs.T
    doubtful = _rms(spectrum[a] - spectrum[b]) > _SURE_LIMIT * noise[a] + _PRECISION
    a, b = a[doubtful], b[doubtful]
    radii = 2 * np.linalg.norm(vectors[a] - vectors[b], axis=1)
    doubtful[doubtful] = tree.query(vectors[a], [_CROWD], eps=slack / 6)[0][:, 0] < radii
    return pairs[~doubtful]


def _explained(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Whether rounding and missing rows can explain how each pair of fingerprints differs."""
    is_mesh, noise = a["count"] < 0, np.minimum(_sampling_noise(a), _sampling_noise(b))
    count, missing = np.minimum(abs(a["count"]), abs(b["count"])), abs(a["count"] - b["count"])
    comparable = is_mesh == (b["count"] < 0)
    comparable &= is_mesh | (missing <= np.maximum(_FEW_ROWS, _FEW_ROWS_FRACTION * count))
    # The sizes of a part are often cut into different numbers of faces.
    missing[is_mesh & (missing > np.minimum(_FEW_ROWS, count / 50))] = 0
    by_rows = np.minimum(_PER_ROW * np.sqrt(missing) / count, _MAX_LIMIT * noise)
    least = np.where(is_mesh, 0, _MIN_LIMIT * noise) + _PRECISION

    step, axes = np.maximum(a["step"], b["step"]), np.maximum(a["axes"], b["axes"])
    # Two meshes on one coarse grid were drawn on it: rounding one shape twice gives one result.
    same_grid = is_mesh & (np.minimum(a["step"], b["step"]) > 0.8 * step)
    step = _PER_STEP * np.where(same_grid, step.clip(max=1e-3), step)
    by_rounding = step / np.hypot(axes[:, 0], MIN_THICKNESS)
    limit = np.minimum(by_rows + by_rounding + least, _MAX_LIMIT * noise + _PRECISION)
    axis_limits = (2 * by_rows + least)[:, None] * axes + step[:, None] + _PRECISION / 10
    axis_limits = np.minimum(axis_limits, 3 * limit[:, None] * np.hypot(axes, MIN_THICKNESS))
    return (
        comparable
        & (_rms(a["spectrum"] - b["spectrum"]) <= limit)
        & (abs(a["axes"] - b["axes"]) <= axis_limits).all(1)
        & (abs(a["inputs"] - b["inputs"]) <= 2 * by_rows + step + _PRECISION)
    )


def _sampling_noise(fingerprints: np.ndarray) -> np.ndarray:
    count = fingerprints["count"]
    return np.where(count < 0, _MESH_ROWS, count) ** -0.5


def _rms(differences: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(differences).mean(1))
