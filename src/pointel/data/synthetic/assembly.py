"""A shape under construction, and points sampled on it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pointel.data.synthetic.surfaces import Grid, along, cross, lathe, unit


class Cloud(NamedTuple):
    """Points on a generated shape, in random order.

    Attributes:
        points: float32 [N, 3].
        normals: float32 [N, 3], of unit length and either sign.
        parts: uint8 [N]. Mirrored and repeated copies of a part share its id.
    """

    points: np.ndarray
    normals: np.ndarray
    parts: np.ndarray


class Assembly:
    """Hard surfaces, holes drilled through them, and limbs that blend into one skin."""

    def __init__(self) -> None:
        self._part = 0
        self._quads: list[np.ndarray] = []
        self._quad_parts: list[int] = []
        self._limbs: list[list[float]] = []
        self._holes: list[tuple[str, np.ndarray, float, float, float]] = []

    def new_part(self) -> int:
        self._part += 1
        return self._part

    def add(self, *grids: Grid) -> None:
        """The grids together make one part."""
        part = self.new_part()
        for grid in grids:
            near, far = grid[..., :-1, :, :], grid[..., 1:, :, :]
            corners = [near[..., :-1, :], near[..., 1:, :], far[..., :-1, :], far[..., 1:, :]]
            self._quads.append(np.concatenate(corners, -1).reshape(-1, 4, 3))
            self._quad_parts.append(part)

    def drill(
        self, centres: ArrayLike, radius: float, low: float, high: float, axis: str = "z"
    ) -> None:
        """Holes at centres [K, 2], in the coordinates that `along(grid, axis)` started from."""
        spots = np.reshape(centres, (-1, 2))
        walls = (
            lathe([low, high], [radius, radius]) + np.pad(spots, ((0, 0), (0, 1)))[:, None, None]
        )
        self.add(along(walls, axis))
        self._holes.append((axis, spots, 0.98 * radius, low - 1e-4, high + 1e-4))

    def limb(self, start: ArrayLike, end: ArrayLike, near: float, far: float, part: int) -> None:
        """A cone with round ends, whose radius goes from `near` to `far`."""
        self._limbs.append([*np.asarray(start), *np.asarray(end), near, far, part])

    def sample(self, count: int, random: np.random.Generator) -> Cloud:
        """`count` points, spread by area."""
        wanted = int(count * (1.9 if self._limbs else 1.3 if self._holes else 1))
        quads = np.concatenate([np.empty((0, 4, 3)), *self._quads]).astype(np.float32)
        triangles = np.concatenate([quads[:, :3], quads[:, 1:]])
        parts = np.tile(np.repeat(self._quad_parts, [len(q) for q in self._quads]), 2)
        normals = cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
        areas = np.sqrt(np.einsum("ij,ij->i", normals, normals)) / 2
        limbs = np.array(self._limbs, np.float32).reshape(-1, 9)
        all_areas = np.concatenate([areas, _limb_areas(limbs).sum(0)])
        # Systematic sampling takes one pass, where independent draws would each take a search.
        edges = np.cumsum(all_areas, dtype=float) * (wanted / all_areas.sum()) + random.random()
        chosen = np.repeat(np.arange(len(edges)), np.diff(edges.astype(int), prepend=0))
        faces, bones = chosen[chosen < len(areas)], chosen[chosen >= len(areas)] - len(areas)

        low, high = np.sort(random.random((2, len(faces), 1), np.float32), 0)
        a, b, c = triangles[faces].swapaxes(0, 1)
        points = low * a + (high - low) * b + (1 - high) * c
        columns = [points, unit(normals[faces]), parts[faces, None].astype(np.float32)]
        rows = np.hstack(columns)[self._outside_holes(points)]
        if len(limbs):
            outside = _limb_distances(rows[:, :3], limbs)[0].min(0) > 0
            rows = np.concatenate([rows[outside], _skin(limbs, bones, random)])
        rows = rows[np.resize(random.permutation(len(rows)), count)]
        return Cloud(rows[:, :3], rows[:, 3:6], rows[:, 6].astype(np.uint8))

    def _outside_holes(self, points: np.ndarray) -> np.ndarray:
        outside = np.ones(len(points), bool)
        for axis, spots, radius, low, high in self._holes:
            x, y, z = along(points, axis).T
            inside = ((x - spots[:, :1]) ** 2 + (y - spots[:, 1:]) ** 2 < radius**2).any(0)
            outside &= ~(inside & (z > low) & (z < high))
        return outside


def _limb_areas(limbs: np.ndarray) -> np.ndarray:
    """[2, K]: of each limb's side, and of its two ends."""
    length, (near, far) = np.linalg.norm(limbs[:, 3:6] - limbs[:, :3], axis=1), limbs[:, 6:8].T
    return math.pi * np.stack([length * (near + far), 2 * (near**2 + far**2)])


def _limb_distances(
    points: np.ndarray, limbs: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """[K, N] each: the signed distance to a limb, that to its axis, and the fraction along it."""
    start, axis = limbs[:, :3], limbs[:, 3:6] - limbs[:, :3]
    length = (axis**2).sum(1, keepdims=True) + 1e-9
    projection = axis @ points.T - (axis * start).sum(1, keepdims=True)
    fraction = (projection / length).clip(0, 1)
    squared = np.einsum("ij,ij->i", points, points) - 2 * start @ points.T
    squared += (start**2).sum(1, keepdims=True) + fraction * (fraction * length - 2 * projection)
    to_axis = np.sqrt(np.maximum(squared, 1e-8))
    return to_axis - limbs[:, 6:7] - fraction * (limbs[:, 7:8] - limbs[:, 6:7]), to_axis, fraction


def _skin(limbs: np.ndarray, bones: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Rows of point, normal and part on the limbs' smooth union, for those bones not buried."""
    own, (side, ends) = limbs[bones], _limb_areas(limbs)[:, bones, None]
    axis = own[:, 3:6] - own[:, :3]
    heading, outwards = unit(axis), random.standard_normal(axis.shape, np.float32)
    forwards = np.einsum("ij,ij->i", outwards, heading)[:, None]
    at = random.random(side.shape, np.float32) * (side + ends) / (side + 1e-9)
    outwards = unit(outwards - heading * forwards * (at < 1))
    at = np.where(at < 1, at, forwards > 0)
    radii = own[:, 6:7] + at * (own[:, 7:8] - own[:, 6:7])
    points = own[:, :3] + at * axis + radii * outwards

    distances, to_axis, fraction = _limb_distances(points, limbs)
    seen = np.flatnonzero(distances.min(0) > -0.03 * radii[:, 0] - 1e-4)
    # One Newton step to where the soft minimum of the distances is zero fills the creases.
    softness = 0.2 * limbs[:, 6:8].mean()
    weights = np.exp(-np.minimum(distances / softness, 20))
    total, pull = weights.sum(0), weights / to_axis
    gradient = points * pull.sum(0)[:, None] - pull.T @ limbs[:, :3]
    gradient -= (pull * fraction).T @ (limbs[:, 3:6] - limbs[:, :3])
    normals = unit(gradient)
    points += normals * (softness * np.log(total))[:, None]
    return np.hstack([points, normals, own[:, 8:]])[seen]
