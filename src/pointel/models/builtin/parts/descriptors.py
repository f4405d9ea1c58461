"""Hand-made descriptors of each node [M, C] or each point [N, C] of a graph."""

import torch
from torch import Tensor
from torch.nn import functional as F

from pointel.models.builtin.parts.graph import Graph, take
from pointel.models.builtin.surface import Surface, local_shape


def local(graph: Graph) -> Tensor:
    """The shape of balls of six sizes, and how thick and how open the shape is at each node."""
    balls = []
    for scale in 0.5, 2.0:
        parts = graph.points, graph.areas, graph.spacing, graph.nodes, graph.node_areas
        surface = Surface(*(each[None] for each in (*parts, graph.spacing * scale)))
        balls.append(local_shape(surface).values[0].flatten(0, 1).T)
    height = _heights(graph) / graph.spacing
    squared = (graph.distances / graph.spacing).square() + 0.1
    curvature = 2 * height / squared  # of the tangent ball that touches another node
    cosine = height * squared.rsqrt()
    facing = graph.node_normals @ graph.node_normals.T
    columns = [curvature.amax(1), curvature.amin(1)]
    for side in cosine.relu(), (-cosine).relu():
        cone = side.square().square() / squared
        mass = cone @ graph.node_areas + 1e-4
        columns += [mass.log(), (cone * squared.log()) @ graph.node_areas / mass]
    for radius in 0.7, 1.5, 3.0:
        ball = _ball(graph.distances, radius * graph.spacing, graph)
        columns += [(ball * cosine).sum(1), (ball * facing).sum(1), (ball * facing.square()).sum(1)]
    return torch.cat([*balls, torch.stack(columns, 1)], 1)


def intrinsic(graph: Graph, local: Tensor) -> Tensor:
    """What bending leaves alone: where a node lies along the surface, and what lies around it."""
    areas, paths = graph.node_areas, graph.geodesics / graph.spacing
    mean = paths @ areas
    columns = [
        mean,
        mean / (mean @ areas),
        (mean - mean.min()) / (mean.max() - mean.min()).clamp(min=1e-6),
    ]
    farthest = paths.amax(1)
    columns += [
        farthest / farthest.max().clamp(min=1e-6),
        (paths.square() @ areas).sqrt() / mean.clamp(min=1e-6),
    ]
    columns += [(10 * (mean[:, None] - mean)).sigmoid() @ areas]
    columns += [
        ((2 * (radius - paths)).sigmoid() @ areas + 1e-3).log()
        for radius in (1, 2, 3, 4.5, 6, 8, 11)
    ]
    columns += [graph.distances @ areas / graph.spacing / mean.clamp(min=1e-6)]

    # A node lies beyond another if the way to it from the shape's centre leads past that one.
    depth = ((-20 * mean / mean.min().clamp(min=1e-6)).softmax(0)) @ paths
    rise = depth - depth[:, None]
    beyond = (-(paths - rise).square().clamp(max=30)).exp() * areas + 1e-6
    before = (-(paths + rise).square().clamp(max=30)).exp() * areas + 1e-6
    ring = (-(rise / 0.5).square() - (paths / 3).square()).clamp(min=-30).exp() * areas + 1e-6
    to_tip = (rise - 2 * (paths - rise)).amax(1)
    columns += [
        depth,
        depth / depth.max().clamp(min=1e-6),
        to_tip,
        (to_tip + 0.5).log(),
        depth + to_tip,
        depth / (depth + to_tip).clamp(min=1e-6),
    ]
    columns += [each.sum(1).log() for each in (beyond, before, ring)]
    own = torch.stack(columns, 1)
    brief = torch.cat(
        [
            local[:, [6, 8, 12, 14, 15, 18, 21, 36, 37, 41]],
            own[:, [1, 7]],
            graph.nodes.norm(dim=1, keepdim=True),
        ],
        1,
    )
    pools = [F.normalize(each, p=1, dim=1) for each in (beyond, before, ring)]
    pools += [_ball(paths, radius, graph) for radius in (1.0, 2.5)]
    moments = torch.cat([graph.nodes, graph.nodes.square().sum(1, keepdim=True)], 1)
    around = []
    for pool in pools:
        centre, squared = (pool @ moments).split(3, 1)
        spread = (squared - centre.square().sum(1, keepdim=True)).clamp(min=1e-4).sqrt()
        offset = centre - graph.nodes
        around += [
            pool @ brief,
            spread / graph.spacing,
            offset.norm(dim=1, keepdim=True) / graph.spacing,
        ]
        around += [
            (offset * graph.node_normals).sum(1, keepdim=True) / graph.spacing,
            centre.norm(dim=1, keepdim=True),
        ]
    return torch.cat([own, *around], 1)


def layout(graph: Graph) -> Tensor:
    """Where the rest of the shape lies, seen from each node: distances, and a coarse spin image."""
    areas, distances = graph.node_areas, graph.distances
    height = _heights(graph)
    columns = [graph.nodes.norm(dim=1), distances @ areas, distances.amax(1)]
    columns += [(graph.nodes * graph.node_normals).sum(1), height.amax(1), height.amin(1)]
    cosine = height / (distances + 0.05)
    terms = cosine, cosine.square()
    for radius in 0.3, 0.6, 1.0, 1.5, 2.0, 2.6:
        shell = (1 - (distances - radius).abs() / 0.5).relu() * areas
        mass = shell.sum(1) + 0.01
        centre = shell @ graph.nodes / mass[:, None]
        columns += [mass.sqrt(), centre.norm(dim=1), (centre * graph.nodes).sum(1)]
        columns += [(shell * term).sum(1) / mass for term in terms]
    return torch.stack(columns, 1)


def posed(graph: Graph, frame: Tensor) -> Tensor:
    """Coordinates in a frame [3, 3], at each point [N, C]."""
    points, normals = graph.points @ frame, graph.normals @ frame
    in_box = _in_box(points)
    return torch.cat([points, points.abs(), in_box, in_box.abs(), normals.abs()], 1)


def upright(graph: Graph) -> Tensor:
    """Height, slope, and what lies above, below and level with each node."""
    areas, (x, y, z) = graph.node_areas, graph.nodes.unbind(1)
    rise = z - z[:, None]
    across = (graph.distances.square() - rise.square()).clamp(min=1e-4).sqrt()
    radius = (x * x + y * y + 1e-4).sqrt()
    columns = [
        z - z.min(),
        z.max() - z,
        radius,
        graph.node_normals[:, 2],
        (10 * rise).sigmoid() @ areas,
    ]
    column = (1 - across / 0.3).relu() * areas
    columns += [((column * side).sum(1) + 1e-4).sqrt() for side in (rise.relu(), (-rise).relu())]
    for shift in -0.5, -0.2, 0.0, 0.2, 0.5:
        level = (1 - (rise - shift).abs() / 0.15).relu() * areas
        mass = level.sum(1) + 1e-3
        columns += [mass.sqrt(), level @ radius / mass, level @ graph.node_normals[:, 2] / mass]
        columns += [(level * across).sum(1) / mass]
    for size in 0.7, 1.5, 3.0:
        ball = _ball(graph.geodesics, size * graph.spacing, graph)
        columns += [
            ball @ z - z,
            ball @ graph.node_normals[:, 2],
            ball @ graph.node_normals[:, 2].square(),
            (ball * rise.abs()).sum(1),
        ]
    return torch.stack(columns, 1)


def profile(graph: Graph, frame: Tensor) -> Tensor:
    """The height and width of cross-sections near each node, along an upright frame's long axis."""
    places = _in_box(graph.points @ frame)
    along, height = take(places, graph.rows)[:, 0], take(places, graph.rows)[:, 2]
    x, y, z = places.unbind(1)
    outwards, terms = along.sign(), torch.stack([torch.ones_like(z), (4 * z).exp(), y.abs()], 1)
    # Sections are summed at fixed stations first, so that no node has to look at every point.
    stations = torch.linspace(-1.4, 1.4, 57).to(x)
    sums = _tent(stations, x, 0.07) @ (terms * graph.areas[:, None]) * 1024
    columns = []
    for at in [*(along + step * outwards for step in (-0.4, -0.2, -0.1, 0, 0.1, 0.2, 0.4)), -along]:
        mass, raised, width = (_tent(at, stations, 0.05) @ sums).unbind(1)
        top = ((raised + 1e-3) / (mass + 0.1)).log() / 4  # a soft maximum of the height
        columns += [top - height, top, width / (mass + 0.1)]
    leaning = [(x * (3 * z).exp()) @ graph.areas, x @ graph.areas]
    return torch.stack([*columns, *(outwards * each for each in leaning)], 1)


def fine(graph: Graph) -> Tensor:
    """At each point: how its nearest few neighbours lie, which is finer than any node sees."""
    points, normals, spacing = graph.points, graph.normals, graph.spacing
    offsets = (take(points, graph.neighbours) - points[:, None]) / spacing
    outwards = graph.on_points(graph.node_normals)
    side = (4 * (outwards * normals).sum(1)).tanh()
    heights, squared = (offsets * normals[:, None]).sum(2), offsets.square().sum(2)
    alike = (take(normals, graph.neighbours) * normals[:, None]).sum(2).square()
    columns = [((graph.on_points(graph.nodes) - points) * outwards).sum(1) / spacing]
    for k in 8, 16:
        columns += [(squared[:, :k].mean(1) + 1e-4).log(), heights[:, :k].mean(1) * side]
        columns += [heights[:, :k].square().mean(1).sqrt(), offsets[:, :k].mean(1).norm(dim=1)]
        columns.append(alike[:, :k].mean(1))
    return torch.stack(columns, 1)


def _in_box(points: Tensor) -> Tensor:
    """Each coordinate, from -1 to 1 across the bounding box."""
    low, high = points.amin(0), points.amax(0)
    return (2 * points - low - high) / (high - low + 0.02)


def _tent(centres: Tensor, values: Tensor, width: float) -> Tensor:
    return (1 - (centres[:, None] - values).abs() / width).relu()


def _heights(graph: Graph) -> Tensor:
    """[M, M]: how far each column's node lies above the tangent plane of each row's."""
    normals = graph.node_normals
    return normals @ graph.nodes.T - (normals * graph.nodes).sum(1, keepdim=True)


def _ball(distances: Tensor, radius: Tensor | float, graph: Graph) -> Tensor:
    """[M, M], whose rows average over a soft ball about each node."""
    weights = (1 - (distances / (1.5 * radius)).square()).relu().square() * graph.node_areas
    return F.normalize(weights, p=1, dim=1)
