"""The flat faces of a machined shape, found among its points, and how they meet."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from pointel import ops
from pointel.models.builtin.parts.graph import Graph, least_axis, sum_by, take

FACETS = 48
_SPANNING, _VOTING = 11, 48  # neighbours that propose a node's plane, and that vote on it
_TOLERANCES = 5e-4, 0.02
_LEAST_POINTS = 6


class Facets(NamedTuple):
    """The F largest planes of a shape. Those that were not found have no members.

    Attributes:
        members: [N, F], 1 where a point lies on a plane, which is so at most once in a row.
        normals: [F, 3], pointing outwards.
        centres: [F, 3].
        tolerance: [], how far from its plane a member may be.
    """

    members: Tensor
    normals: Tensor
    centres: Tensor
    tolerance: Tensor


def find_facets(graph: Graph) -> Facets:
    """RANSAC, with every node proposing a plane and every point joining the best supported."""
    points, nodes = graph.points, graph.nodes
    hidden = points + 100 * (1 - graph.distinct[:, None])
    offsets = take(points, ops.nearest(nodes[None], hidden[None], _VOTING)[1][0]) - nodes[:, None]
    first, second = torch.triu_indices(_SPANNING, _SPANNING, 1, device=points.device) + 1
    crosses = torch.linalg.cross(offsets[:, first], offsets[:, second])
    trials = F.normalize(crosses + 1e-12, dim=2, eps=1e-20)
    gaps = (trials @ offsets.mT).square()
    # The noise is what is left on the flattest part of the shape.
    roughness = gaps[..., :20].mean(2).amin(1).sqrt()
    noise = roughness.topk(len(nodes) // 8, largest=False).values[-1]
    tolerance = (3 * noise).clamp(*_TOLERANCES)
    votes = (1 - gaps / tolerance.square()).relu().sum(2)
    normals = trials.gather(1, votes.argmax(1)[:, None, None].expand(-1, 1, 3))[:, 0]
    near = (1 - (offsets @ normals[..., None]).square() / tolerance.square()).relu()
    mass = near.sum(1)
    centres = (near * offsets).sum(1) / mass
    spread = offsets - centres[:, None]
    normals, centres = least_axis((near * spread).mT @ spread), centres + nodes
    planes = torch.cat([normals, -(normals * centres).sum(1, keepdim=True)], 1) / tolerance
    inside = (1 - (F.pad(points, (0, 1), value=1.0) @ planes.T).square()).relu()
    # A plane that only cuts through the shape has many points in all, but few about its node.
    support = (graph.distinct @ inside) * (mass[:, 0] - 3.5).clamp(0, 4)
    best, choice = (inside.sign() * support).max(1)
    counts = sum_by(choice, graph.distinct * best.sign(), len(nodes))
    order = torch.arange(len(nodes)).to(counts) / len(nodes)
    kept = (counts - order / 2).topk(min(FACETS, len(nodes))).indices
    members = (
        (choice[:, None] == kept).to(points)
        * best.sign()[:, None]
        * (counts[kept] >= _LEAST_POINTS)
    )
    normals = normals[kept]
    outwards = (members.T @ graph.on_points(graph.node_normals) * normals).sum(1, keepdim=True)
    centres = members.T @ points / members.sum(0).clamp(min=1)[:, None]
    return Facets(members, torch.where(outwards < 0, -normals, normals), centres, tolerance)


def describe(graph: Graph, facets: Facets) -> Tensor:
    """[F, C]: each facet's size, place and angles, and the same of its neighbours."""
    normals, exists = facets.normals, (graph.distinct @ facets.members).sign()
    heights = graph.points @ normals.T - (normals * facets.centres).sum(1)  # [N, F]
    on_hull = (1 - heights.amax(0) / (0.02 + 2 * facets.tolerance)).relu()
    relations = _relations(graph, facets, heights, exists, on_hull)
    # For each relation, a histogram of the angles to the other facets: soft, and nearly exact.
    cosines, knots = (normals @ normals.T)[..., None], torch.linspace(-1, 1, 9).to(normals)
    gaps = (cosines - knots).abs() / 0.25, (cosines - knots[::2]).abs() / 0.02
    angles = (1 - torch.cat(gaps, 2)).relu()
    met = [torch.cat([(each[:, None] @ angles)[:, 0], each.sum(1, True)], 1) for each in relations]
    own = torch.cat([exists[:, None], _extent(graph, facets, heights, on_hull), *met], 1)
    return torch.cat([own, _pocket(own, normals, *relations[:2])], 1) * exists[:, None]


def _extent(graph: Graph, facets: Facets, heights: Tensor, on_hull: Tensor) -> Tensor:
    """[F, 13]: each facet's area and sides, its slant to the outer facets, and its place."""
    members, normals, centres, _ = facets
    points, mean = graph.points, F.normalize(members.T * graph.distinct, p=1, dim=1)
    second = (mean @ (points[:, :, None] * points[:, None]).flatten(1)).view(-1, 3, 3)
    covariance = second - centres[:, :, None] * centres[:, None]
    # A flat patch has two variances, which follow from their sum and the sum of their squares.
    total = (covariance * torch.eye(3).to(points)).sum((1, 2)).clamp(min=1e-4)
    unequal = (2 * covariance.square().sum((1, 2)) - total.square()).clamp(min=1e-8).sqrt()
    long, short = (((total + s * unequal) / 2).clamp(min=1e-4).sqrt() for s in (1, -1))
    cosines, area = normals @ normals.T, graph.distinct @ members / graph.distinct.sum()
    oblique, outer = cosines.abs() * (1 - cosines.square()).clamp(min=0).sqrt(), area * on_hull
    slant = oblique @ outer / outer.sum().clamp(min=1e-3)
    columns = [(area + 1e-3).log(), on_hull, heights.amax(0), -heights.amin(0)]
    columns += [long, short, short / long, area / (long * short) / 10, slant, (slant * 30).tanh()]
    columns += [centres.norm(dim=1), (centres * normals).sum(1)]
    return torch.stack([*columns, (heights > 0.03).to(points).T @ graph.areas], 1)


def _relations(
    graph: Graph, facets: Facets, heights: Tensor, exists: Tensor, on_hull: Tensor
) -> tuple[Tensor, ...]:
    """Four [F, F], for whether the column's facet meets the row's at a concave edge, at a convex
    one as an outer or as an inner facet, or faces it across a gap."""
    members, normals, centres, _ = facets
    others = exists * exists[:, None] * (1 - torch.eye(len(normals)).to(normals))
    nearby = take(members, graph.neighbours[:, 1:]).sum(1)
    contact = members.T @ (nearby * graph.distinct[:, None])
    contact = (contact + contact.T) * others
    # Which way two facets bend is judged where they touch, as either may reach round the other.
    bend = (nearby * heights).T @ members
    concave = (32 * (bend + bend.T) / (contact + 1) / graph.spacing).tanh() * 0.5 + 0.5
    touching, inner = (contact / 12).tanh(), 1 - on_hull
    rise = normals @ centres.T - (normals * centres).sum(1, keepdim=True)  # of j above i's plane
    gap = (centres[:, None] - centres).norm(dim=2)
    opposed = (20 * torch.minimum(rise, rise.T)).tanh().relu() * others * (-gap.square()).exp()
    convex = touching * (1 - concave)
    return touching * concave, convex * on_hull, convex * inner, opposed * inner


def _pocket(own: Tensor, normals: Tensor, concave: Tensor, to_outside: Tensor) -> Tensor:
    """A pocket is the facets that concave edges join, as in a slot or a step. These are the means
    of `own` over each facet's neighbours and its pocket, and that pocket's form and openings."""
    pocket = concave + torch.eye(len(normals)).to(normals)
    for _ in range(2):
        pocket = (pocket @ pocket).clamp(max=1) ** 2
    whole, opens = F.normalize(pocket, p=1, dim=1), (pocket @ to_outside).clamp(max=1)
    scatter = whole @ (normals[:, :, None] * normals[:, None]).flatten(1)
    opposite = 10 * (-normals @ normals.T - 0.9).relu()
    columns = [pocket.sum(1), (whole @ normals).norm(dim=1), scatter.square().sum(1), opens.sum(1)]
    columns += [((each @ opposite) * each).sum(1) for each in (opens, to_outside)]  # goes through
    near = F.normalize(concave, p=1, dim=1, eps=0.3) @ own
    return torch.cat([near, whole @ own, torch.stack(columns, 1)], 1)
