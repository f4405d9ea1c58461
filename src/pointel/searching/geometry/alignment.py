"""Lay one surface on another: starting poses, then iterative closest points (ICP).

Both surfaces are in their principal frames. Where the three axes differ in length, that leaves
four poses to try. A nut or a flange has equal axes, so its poses come from matching points that lie
alike in the two shapes.

A pose is [4, 3]: a linear map of row vectors, and then a shift.
"""

from collections.abc import Callable, Iterator
from itertools import permutations, product
from typing import NamedTuple

import numpy as np

from pointel.searching.geometry.cloud import Cloud
from pointel.searching.geometry.surface import Surface, lengths, spread

Offsets = Callable[[np.ndarray], np.ndarray]

_SIGNED_PERMUTATIONS = np.array(
    [np.eye(3)[list(p)] * s for p in permutations(range(3)) for s in product((1, -1), repeat=3)]
)
_HANDEDNESS = np.linalg.det(_SIGNED_PERMUTATIONS).round()
_PROBES, _FEW_PROBES = 192, 64
_CLOUD_PROBES = 512  # a cloud's probes do not favour small features, so it needs more
_ANCHORS = 32
_REFINED = 4
_REACHES = np.geomspace(0.08, 0.003, 10)  # in radii


class Search(NamedTuple):
    """What to align, and how.

    Attributes:
        offsets: from the fixed surface, of points in its frame.
        scale: what the moving surface is multiplied by, negative to mirror it.
        fits_scale: whether ICP may change that scale.
        precision: a mean distance that is not worth lowering.
    """

    moving: Surface
    fixed: Surface
    offsets: Offsets
    scale: float
    fits_scale: bool
    precision: float


def moved(points: np.ndarray, poses: np.ndarray) -> np.ndarray:
    """[..., N, 3], from points [N, 3] and poses [..., 4, 3]."""
    return points @ poses[..., :3, :] + poses[..., 3:, :]


def inverse(pose: np.ndarray) -> np.ndarray:
    linear = np.linalg.inv(pose[:3])
    return np.vstack([linear, -pose[3] @ linear])


def scale_of(pose: np.ndarray) -> float:
    return float(lengths(pose[0]))


def alignments(search: Search, witnesses: list[np.ndarray]) -> Iterator[np.ndarray]:
    """Poses that lay the moving surface on the fixed one, each from a wider search than the last.

    Args:
        search: the surfaces.
        witnesses: the caller adds to it points of the moving surface that the last pose left off
            the fixed one. They lie on the small features that tell nearly symmetric poses apart.
    """
    moving, fixed = search.moving, search.fixed
    probes = moving.samples[:_CLOUD_PROBES]
    if not isinstance(moving, Cloud):
        probes = np.stack([_spread(moving.samples), _spread(moving.features)], 1).reshape(-1, 3)
    noise = sum(len(s.samples) ** -0.5 for s in (moving, fixed) if isinstance(s, Cloud))
    swaps = np.abs(np.abs(_SIGNED_PERMUTATIONS) @ fixed.axes / (fixed.axes + 1e-9) - 1).max(1)
    swaps[:8] = 0
    fitting = (swaps < 0.05 + 5 * noise) & (np.sign(search.scale) == _HANDEDNESS)
    starts = _as_poses(_SIGNED_PERMUTATIONS[fitting] * abs(search.scale))
    is_symmetric = len(starts) > 4
    if is_symmetric:
        starts = np.concatenate([starts, _anchored(search, [])])
    for attempt in range(4 if is_symmetric else 2):
        pose = _best(search, starts, np.vstack([*witnesses[::-1], probes]))
        known = len(witnesses)
        yield pose
        if len(witnesses) == known:
            return
        starts = np.concatenate([starts, pose[None]])
        if is_symmetric:
            starts = np.concatenate([starts, _anchored(search, witnesses[known:][:2])])
        if is_symmetric and attempt == 1:  # a gear has more outermost corners than were tried
            starts = np.concatenate([starts, _anchored(search, [], 8 * _ANCHORS)])


def _spread(points: np.ndarray) -> np.ndarray:
    return points[spread(_PROBES // 2, len(points))]


def _as_poses(linear: np.ndarray) -> np.ndarray:
    return np.concatenate([linear, np.zeros((len(linear), 1, 3))], 1)


def _anchored(search: Search, anchors: list[np.ndarray], count: int = _ANCHORS) -> np.ndarray:
    """Poses that take an anchor, and a second point, to fixed points that lie as they do.

    Without anchors, the outermost vertex is one. It is a corner, which every meshing has.
    """
    fixed, vertices = search.fixed, search.moving.vertices * search.scale
    landmarks = fixed.features if anchors else fixed.vertices
    firsts = [a * search.scale for a in anchors] or [vertices[lengths(vertices).argmax()]]

    def alike(points: np.ndarray, point: np.ndarray, count: int) -> np.ndarray:
        """By distance from the centre and from the axis, which no symmetry changes."""
        gaps = np.abs(lengths(points) - lengths(point))
        gaps += np.abs(lengths(points * fixed.axes) - lengths(point * fixed.axes)) * 3
        return points[gaps.argpartition(min(count, len(gaps) - 1))[:count]]

    rotations = []
    for first in firsts:
        second = vertices[lengths(np.cross(vertices, first)).argmax()]
        ones, twos = alike(landmarks, first, count), alike(fixed.vertices, second, 8 * count)
        gaps = np.abs(ones @ twos.T - first @ second) / (lengths(first) + 1e-12)
        gaps += 2 * np.abs(lengths(twos) - lengths(second))
        partners = twos[gaps.argsort(1)[:, :3]]
        rotations.append(
            _frame(first, second).T @ _frame(ones[:, None], partners).reshape(-1, 3, 3)
        )
    found = np.concatenate(rotations)
    return _as_poses(found[np.linalg.det(found) > 0.99] * search.scale)


def _frame(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[..., 3, 3]: orthonormal rows, along the first vector and in the plane of the two."""
    normal = np.cross(first, second)
    rows = np.stack(np.broadcast_arrays(first, np.cross(normal, first), normal), -2)
    return rows / (lengths(rows)[..., None] + 1e-300)


def _best(search: Search, poses: np.ndarray, probes: np.ndarray) -> np.ndarray:
    """Successive halving: ever fewer poses are tried, on ever more probes."""

    def lowest(count: int, probes: np.ndarray) -> tuple[np.ndarray, float]:
        # Closest points, as a tangent plane also fits points far beyond the surface's edge.
        points = moved(probes, poses).reshape(-1, 3)
        distances = lengths(search.fixed.offsets(points))
        if search.offsets != search.fixed.offsets:
            distances += 2 * lengths(search.offsets(points))
        means = distances.reshape(len(poses), -1).mean(1)
        return poses[means.argsort(kind="stable")[:count]], means.min()

    if len(poses) > 4 * _REFINED:
        poses = lowest(4 * _REFINED, probes[:16])[0]
    poses, distance = lowest(_REFINED, probes[:_FEW_PROBES])
    if distance > search.precision:
        poses = _icp(search, poses, probes[:_FEW_PROBES], _REACHES[:4])
        poses = lowest(1, probes[:_PROBES])[0]
    return _icp(search, poses[:1], probes, _REACHES)[0]


def _icp(search: Search, poses: np.ndarray, probes: np.ndarray, reaches: np.ndarray) -> np.ndarray:
    """Gauss-Newton steps on the probes' distances to the fixed surface, for all poses at once.

    On a cloud some probes have no partner, or a wrong plane. So those that lie beyond each step's
    reach count for little.
    """
    for reach in reaches:
        points = moved(probes, poses)
        offsets = search.offsets(points.reshape(-1, 3)).reshape(points.shape)
        distances = lengths(offsets)[..., None]
        if distances.max() < search.precision:
            break
        normals = offsets / (distances + 1e-30)
        columns = [np.cross(points, normals), normals]
        if search.fits_scale:
            columns.append((points * normals).sum(2, keepdims=True))
        jacobian = weighted = np.concatenate(columns, 2)
        if isinstance(search.fixed, Cloud):
            weighted = jacobian / (1 + np.square(distances / reach)) ** 2
        # The damping holds still what the surface leaves free, such as a turn about its axis.
        hessian = weighted.swapaxes(1, 2) @ jacobian + 1e-3 * np.eye(jacobian.shape[2])
        step = -np.linalg.solve(hessian, weighted.swapaxes(1, 2) @ distances)[..., 0]
        # The Cayley transform makes an exact rotation of a small one.
        half = np.cross(step[:, None, :3] / 2, np.eye(3))
        poses = poses @ np.linalg.solve(np.eye(3) - half, np.eye(3) + half)
        if search.fits_scale:
            poses *= np.exp(step[:, 6, None, None].clip(-0.02, 0.02))
        poses[:, 3] += step[:, 3:6]
        if np.abs(step).max() < search.precision and not isinstance(search.fixed, Cloud):
            break
    return poses
