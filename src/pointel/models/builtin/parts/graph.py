"""One prepared cloud as a graph: nodes on its surface, their normals, and geodesic distances.

Like all of `builtin`, this is arithmetic of a fixed length, so that it exports to ONNX.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from pointel import ops
from pointel.models.builtin.surface import adjugate, surface_of, unit_square
from pointel.ops.shortest_paths import shortest_paths

NODES = 384
_NEIGHBOURS, _FOR_NORMALS, _FOR_EDGES, _NODES_BLENDED = 16, 12, 8, 4
_JUMP_COST = 6  # of a step through the air, against one along the surface
_ORIENTING_ROUNDS = 12


class Graph(NamedTuple):
    """A shape of N points and M nodes, centred and scaled to a root-mean-square radius of 1.

    Attributes:
        points: [N, 3], in the order that they were prepared.
        distinct: [N], 0 for a point that repeats another, and otherwise 1.
        areas: [N], each point's part of the surface, summing to 1.
        normals: [N, 3], of no particular sign.
        neighbours: [N, k], the nearest distinct points, the point itself first.
        rows: [M], the points that are nodes: an FPS sample.
        nodes: [M, 3].
        node_areas: [M], summing to 1.
        node_normals: [M, 3], pointing outwards if the surface is closed.
        near_nodes, blend: [N, 4], each point's nearest nodes and their weights.
        distances: [M, M], in a straight line.
        geodesics: [M, M], along the surface.
        spacing: [], as in `Surface`.
    """

    points: Tensor
    distinct: Tensor
    areas: Tensor
    normals: Tensor
    neighbours: Tensor
    rows: Tensor
    nodes: Tensor
    node_areas: Tensor
    node_normals: Tensor
    near_nodes: Tensor
    blend: Tensor
    distances: Tensor
    geodesics: Tensor
    spacing: Tensor

    def on_points(self, values: Tensor) -> Tensor:
        """Values at the nodes [M, C], interpolated to the points [N, C]."""
        return (self.blend[:, None] @ take(values, self.near_nodes))[:, 0]


def graph_of(prepared: Tensor) -> Graph:
    """The graph of prepared points [N, 3]."""
    surface = surface_of(prepared[None])
    own = torch.arange(len(prepared), device=prepared.device)
    distinct = (_nearest(prepared, prepared, 1)[:, 0] == own).to(prepared)
    # Searching among the prepared points, which lie on a grid, gives every backend the same ties.
    neighbours = _nearest(prepared, prepared + 10 * (1 - distinct[:, None]), _NEIGHBOURS)
    rows = ops.farthest_points(prepared[None], min(NODES, len(prepared) // 16 * 16))[0]
    near_nodes = _nearest(prepared, prepared[rows], _NODES_BLENDED)

    points = (prepared - distinct @ prepared / distinct.sum()) / surface.radius
    offsets = take(points, neighbours) - points[:, None]
    reach = offsets.square().sum(2).mean(1)
    areas = distinct * torch.minimum(reach, 4 * reach.mean()).clamp(min=1e-10)
    areas = areas / areas.sum()
    close = offsets[:, :_FOR_NORMALS] - offsets[:, :_FOR_NORMALS].mean(1, keepdim=True)
    normals = least_axis(close.mT @ close)

    nodes, spacing = points[rows], surface.spacing[0]
    to_nodes = take(nodes, near_nodes) - points[:, None]
    off_plane = (to_nodes @ normals[..., None])[..., 0]
    gaps = (to_nodes.square().sum(2) + 4 * off_plane.square()) / spacing.square()
    blend = F.normalize((gaps + 0.02) ** -2, p=1, dim=1)
    node_areas = sum_by(near_nodes.flatten(), (blend * areas[:, None]).flatten(), len(rows))

    chords = [axis[:, None] - axis for axis in nodes.unbind(1)]
    distances = (chords[0].square() + chords[1].square() + chords[2].square()).sqrt()
    edges = along_surface(points, normals, neighbours)
    lengths = distances * _edge_costs(*edges, near_nodes[:, 0], len(rows))
    node_normals = _outwards(nodes, normals[rows], node_areas, distances, spacing)
    return Graph(
        *(points, distinct, areas, normals, neighbours, rows, nodes, node_areas, node_normals),
        *(near_nodes, blend, distances, shortest_paths(lengths), spacing),
    )


def take(values: Tensor, indices: Tensor) -> Tensor:
    """`values[indices]`, several times as fast on a CPU."""
    return values.index_select(0, indices.flatten()).unflatten(0, indices.shape)


def sum_by(indices: Tensor, values: Tensor, count: int) -> Tensor:
    """[count], the sums of `values` [n] by their `indices` [n]."""
    return values.new_zeros(count).scatter_add(0, indices, values)


def least_axis(covariance: Tensor) -> Tensor:
    """The unit eigenvector [n, 3] of the least eigenvalue, by squaring the adjugate [n, 3, 3]."""
    matrices = covariance.permute(1, 2, 0).contiguous()
    trace = (matrices[0, 0] + matrices[1, 1] + matrices[2, 2]).clamp(min=1e-20)
    # Unequal floors give a line or a single point an answer too.
    floor = torch.diag(matrices.new_tensor([3e-5, 2e-5, 1e-5]))[..., None]
    x, y, z = unit_square(unit_square(unit_square(adjugate(matrices / trace + floor))))
    longest = torch.where(z[2] > torch.maximum(x[0], y[1]), z, torch.where(x[0] > y[1], x, y))
    return F.normalize(longest.T.contiguous(), dim=1)


def _nearest(queries: Tensor, points: Tensor, k: int) -> Tensor:
    return ops.nearest(queries[None], points[None], k)[1][0]


def along_surface(points: Tensor, normals: Tensor, neighbours: Tensor) -> tuple[Tensor, Tensor]:
    """Each point's nearest others [N, k], and weights near 1 where they share a plane."""
    others = neighbours[:, 1:_FOR_EDGES]
    steps = F.normalize(take(points, others) - points[:, None], dim=2)
    slopes = (steps * normals[:, None]).sum(2), (steps * take(normals, others)).sum(2)
    return others, (-4 * (slopes[0].square() + slopes[1].square())).exp()


def _edge_costs(others: Tensor, weights: Tensor, cells: Tensor, count: int) -> Tensor:
    """[M, M]: near 1 between nodes whose points adjoin along the surface, and more across a gap."""
    pairs = cells[:, None] * count + take(cells, others)
    contact = sum_by(pairs.flatten(), weights.flatten(), count**2).view(count, count)
    return 1 + (_JUMP_COST - 1) / (1 + 4 * (contact + contact.T)).square()


def _outwards(
    nodes: Tensor, normals: Tensor, areas: Tensor, distances: Tensor, spacing: Tensor
) -> Tensor:
    """Normals [M, 3], each scaled by a sign in -1 to 1 so that it points out of the shape.

    The winding number is to be a half on the surface, and each normal is to follow its gradient
    (Lin et al., 2024, "Fast and Globally Consistent Normal Orientation based on the Winding Number
    Normal Consistency").
    """
    height = normals @ nodes.T - (normals * nodes).sum(1, keepdim=True)  # of j above i's plane
    squared = distances.square() + (0.3 * spacing).square()
    falloff = areas * squared.rsqrt() / squared * (40 * spacing.square() / (4 * math.pi))
    winding = -height.T * falloff
    agreement = (normals @ normals.T + 2 * height * height.T / squared) * falloff
    agreement = agreement * (1 - torch.eye(len(nodes)).to(nodes))
    agreement = F.normalize(agreement, p=1, dim=1)
    signs = torch.zeros_like(areas)
    for _ in range(_ORIENTING_ROUNDS):
        step = (0.5 - winding @ signs) @ winding
        signs = signs + step * (
            step.square().sum() / (winding @ step).square().sum().clamp(min=1e-12)
        )
        signs = (1.5 * agreement @ signs + 0.5 * signs).tanh()
    return normals * (3 * signs).tanh()[:, None]
