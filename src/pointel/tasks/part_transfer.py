"""Carry the parts of the prepared points over to a file's own points and faces."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from pointel.io import Shape
from pointel.models.heads import Segmenter
from pointel.ops.closest import closest
from pointel.utils.arrays import in_blocks, row_keys

_VOTERS, _FOR_NORMALS, _MOST_FOR_NORMALS = 10, 10, 100_000
_LEAST_ROUGHNESS, _ROUGHNESS_ALLOWED = 0.01, 2
_CREASE, _FACE_ROUNDS = 30, 3


class TopParts(nn.Module):
    """[B, N, 4]: each point's likeliest part and its probability, then the same of the next."""

    def __init__(self, network: Segmenter) -> None:
        super().__init__()
        self.network = network

    def forward(self, points: Tensor, category: Tensor) -> Tensor:
        probability, index = self.network(points, category).softmax(-1).topk(2)
        return torch.stack([index.to(probability), probability], -1).flatten(2)


class LabelTransfer:
    """Results are indices of parts, with -1 for what is not finite. The cost is linear in the file.

    Each point or face follows its nearest prepared point, its anchor. If `refined`, the anchors
    around it vote instead wherever they disagree, and those count most whose tangent planes it lies
    in. So a border follows a crease, however far apart the anchors are.

    Args:
        shape: Cartesian.
        anchors: [A, 3], as in `Sample`.
        top: [N, 4], from `TopParts`. Its first A rows are the anchors'.
    """

    def __init__(self, shape: Shape, anchors: np.ndarray, top: np.ndarray, refined: bool) -> None:
        self._shape, self._anchors, self._is_refined = shape, anchors, refined
        self._parts = top[: len(anchors), ::2].astype(np.int32)
        self._chances = top[: len(anchors), 1::2]
        self._is_mesh = shape.faces is not None and len(shape.faces) > 0

    def to_points(self) -> tuple[np.ndarray, np.ndarray]:
        """Each point's or vertex's part, and its probability."""
        is_sampled = self._is_mesh or len(self._shape.points) > len(self._anchors)
        return self._at(self._shape.points, None, self._is_refined and is_sampled)

    def to_faces(self) -> np.ndarray:
        centres, normals, areas = self._triangles
        parts, chances = self._at(centres, normals, self._is_refined)
        return self._smoothed(parts, chances * areas, normals) if self._is_refined else parts

    def _at(
        self, places: np.ndarray, normals: np.ndarray | None, refined: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        nearest = closest(places, self._anchors)
        parts = np.append(self._parts[:, 0], np.int32(-1)).take(nearest)
        chances = np.append(self._chances[:, 0], np.float32(0)).take(nearest)
        if not refined:
            return parts, chances
        voters, planes, spacing, roughness = self._neighbourhoods
        choices = self._parts[voters, 0]
        # [A, voter, choice]: what each voter gives the part that each one prefers.
        support = sum(
            (self._parts[voters, rank, None] == choices[:, None])
            * self._chances[voters, rank, None]
            for rank in range(2)
        )
        is_border = np.append((choices != choices[:, :1]).any(1), False)
        for rows in in_blocks(np.flatnonzero(is_border.take(nearest)), 1 << 13):
            own = nearest[rows]
            near = voters[own]
            offsets = (places[rows, None] - self._anchors[near]) / spacing[own, None, None]
            heights = np.einsum("nki,nki->nk", offsets, planes[near]) / roughness[near]
            weights = 1 / (np.einsum("nki,nki->nk", offsets, offsets) + 0.01) / (1 + heights**2)
            if normals is not None:
                cosines = np.einsum("ni,nki->nk", normals[rows], planes[near])
                weights /= 1 + _CREASE * (1 - cosines**2)
            votes = np.einsum("nk,nkc->nc", weights / weights.sum(1, keepdims=True), support[own])  # type: ignore[index]
            parts[rows], chances[rows] = choices[own, votes.argmax(1)], votes.max(1)
        return parts, chances

    @cached_property
    def _neighbourhoods(self) -> tuple[np.ndarray, ...]:
        """Each anchor's nearest anchors [A, k], its unit normal [A, 3], their spacing [A], and how
        far the surface strays from its tangent plane [A], in units of that spacing."""
        from scipy.spatial import cKDTree

        anchors = self._anchors
        ranks = np.arange(1, min(_VOTERS, len(anchors)) + 1)
        distances, voters = cKDTree(anchors).query(anchors, ranks)
        normals = self._face_normals() if self._is_mesh else self._cloud_normals()
        spacing = distances.mean(1).clip(1e-300)
        heights = np.abs(np.einsum("aki,ai->ak", anchors[voters] - anchors[:, None], normals))
        # A low quantile, as half of the voters may lie beyond a crease.
        roughness = _ROUGHNESS_ALLOWED * np.quantile(heights, 0.35, axis=1) / spacing
        return voters, normals, spacing, roughness + _LEAST_ROUGHNESS

    def _face_normals(self) -> np.ndarray:
        from pointel.ops.triangles import TriangleTree

        _, normals, areas = self._triangles
        assert self._shape.faces is not None
        real, origin = np.flatnonzero(areas > 0), self._anchors[0]
        size = np.ptp(self._anchors, axis=0).max()
        corners = (self._shape.points[self._shape.faces[real]] - origin) / size
        faces = TriangleTree(corners, normals[real]).query((self._anchors - origin) / size)[1]
        return normals[real[faces]]

    def _cloud_normals(self) -> np.ndarray:
        """From the file's own points, which lie much closer together than the anchors."""
        from scipy.spatial import cKDTree

        points = self._shape.points
        if len(points) > _MOST_FOR_NORMALS:
            points = points[np.random.default_rng(0).choice(len(points), _MOST_FOR_NORMALS, False)]
        points = points[np.isfinite(points).all(1)]
        ranks = np.arange(1, min(_FOR_NORMALS, len(points)) + 1)
        rows = cKDTree(points, balanced_tree=False).query(self._anchors, ranks)[1]
        near = points[rows] - self._anchors[:, None]
        near -= near.mean(1, keepdims=True)
        return np.linalg.eigh(near.mT @ near)[1][..., 0]

    @cached_property
    def _triangles(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each face's centre, unit normal and area. The last two are 0 for a degenerate one."""
        assert self._shape.faces is not None
        a, b, c = (self._shape.points.take(corner, 0) for corner in self._shape.faces.T)
        with np.errstate(all="ignore"):
            crosses = np.nan_to_num(np.cross(b - a, c - a), posinf=0, neginf=0)
            areas = np.linalg.norm(crosses, axis=1)
            return (a + b + c) / 3, crosses / areas.clip(1e-300)[:, None], areas / 2

    def _smoothed(self, parts: np.ndarray, weights: np.ndarray, normals: np.ndarray) -> np.ndarray:
        """A weighted vote among faces that share an edge, unless it is a crease."""
        from scipy.sparse import coo_array, eye_array

        pairs, count = _adjacent_faces(self._shape), len(parts)
        flat = np.exp(_CREASE * (np.einsum("ni,ni->n", *normals[pairs.T]) ** 2 - 1))
        links = coo_array((flat, tuple(pairs.T)), (count, count))
        links = (links + links.T + eye_array(count)).tocsr()
        votes = coo_array((weights, (np.arange(count), parts.clip(0)))).tocsr()
        for _ in range(_FACE_ROUNDS):
            votes = links @ votes
        entries = votes.tocoo()
        order, result = np.lexsort((entries.data, entries.row)), parts.copy()
        result[entries.row[order]] = entries.col[order]  # the last, and largest, of each row stays
        return np.where(weights > 0, result, parts)


def _adjacent_faces(shape: Shape) -> np.ndarray:
    """[E, 2]. Vertices are matched by position, as an STL file shares none."""
    assert shape.faces is not None
    corners = row_keys(np.asarray(shape.points, np.float64).T)[shape.faces]
    edges = (corners + np.roll(corners, 1, 1)).ravel()
    order = edges.argsort()
    is_shared = edges[order[1:]] == edges[order[:-1]]
    return np.stack([order[:-1][is_shared], order[1:][is_shared]], 1) // 3
