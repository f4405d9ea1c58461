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
    members, normals, centres, _ = facets
    points, counts = graph.points, graph.distinct @ members
    exists = counts.sign()
    mean = F.normalize(members.T * graph.distinct, p=1, dim=1)
    heights = points @ normals.T - (normals * centres).sum(1)
    above, below = heights.amax(0), -heights.amin(0)
    on_hull = (1 - above / (0.02 + 2 * facets.tolerance)).relu()
    second = (mean @ (points[:, :, None] * points[:, None]).flatten(1)).view(-1, 3, 3)
    covariance = second - centres[:, :, None] * centres[:, None]
    total = (covariance * torch.eye(3).to(points)).sum((1, 2)).clamp(min=1e-4)
    unequal = (2 * covariance.square().sum((1, 2)) - total.square()).clamp(min=1e-8).sqrt()
    long, short = (((total + s * unequal) / 2).clamp(min=1e-4).sqrt() for s in (1, -1))
    cosines = normals @ normals.T
    area = counts / graph.distinct.sum()
    major = area * on_hull
    square = cosines.abs() * (1 - cosines.square()).clamp(min=0).sqrt()
    slant = square @ major / major.sum().clamp(min=1e-3)
    own = [
        exists,
        (area + 1e-3).log(),
        on_hull,
        above,
        below,
        long,
        short,
        (short / long),
        area / (long * short) / 10,
        slant,
        (slant * 30).tanh(),
        centres.norm(dim=1),
        (centres * normals).sum(1),
        (heights > 0.03).to(points).T @ graph.areas,
    ]
    own = torch.stack(own, 1)

    others = exists * exists[:, None] * (1 - torch.eye(len(normals)).to(points))
    contact = members.T @ (take(members, graph.neighbours[:, 1:]).sum(1) * graph.distinct[:, None])
    contact = (contact + contact.T) * others
    rise = normals @ centres.T - (normals * centres).sum(1, keepdim=True)  # of j above i's plane
    # Which way two faces bend is judged where they touch, as either may reach round the other.
    nearby = take(members, graph.neighbours[:, 1:]).sum(1)
    bend = (nearby * heights).T @ members
    concave = (8 * (bend + bend.T) / (contact + 1) / graph.spacing * 4).tanh() * 0.5 + 0.5
    touching = (contact / 12).tanh()
    gap = (centres[:, None] - centres).norm(dim=2)
    opposed = (20 * torch.minimum(rise, rise.T)).tanh().relu() * others * (-gap.square()).exp()
    inner = 1 - on_hull
    knots = points.new_tensor([-1, -0.75, -0.5, -0.25, 0, 0.25, 0.5, 0.75, 1])
    angles = (1 - (cosines[..., None] - knots).abs() / 0.25).relu()
    exact = (1 - (cosines[..., None] - knots[::2]).abs() / 0.02).relu()
    angles = torch.cat([angles, exact], 2)
    relations = (
        touching * concave,
        touching * (1 - concave) * on_hull,
        touching * (1 - concave) * inner,
        opposed * inner,
    )
    met = [
        torch.cat([(each[:, None] @ angles)[:, 0], each.sum(1, keepdim=True)], 1)
        for each in relations
    ]
    first = torch.cat([own, *met], 1)
    pocket = relations[0] + torch.eye(len(normals)).to(points)
    for _ in range(2):
        pocket = (pocket @ pocket).clamp(max=1) ** 2
    near = F.normalize(relations[0], p=1, dim=1, eps=0.3) @ first
    whole = F.normalize(pocket, p=1, dim=1)
    size = pocket.sum(1, keepdim=True)
    scatter = whole @ (normals[:, :, None] * normals[:, None]).flatten(1)
    opens = (pocket @ relations[1]).clamp(max=1)
    extra = [
        size,
        (whole @ normals).norm(dim=1, keepdim=True),
        scatter.square().sum(1, keepdim=True),
        opens.sum(1, keepdim=True),
        ((opens @ (-cosines - 0.9).relu() * 10) * opens).sum(1, keepdim=True),
        ((relations[1] @ (-cosines - 0.9).relu() * 10) * relations[1]).sum(1, keepdim=True),
    ]
    return torch.cat([first, near, whole @ first, *extra], 1) * exists[:, None]
