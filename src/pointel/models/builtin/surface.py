"""A prepared cloud as a surface: distinct points, an even sample of them, and its local shape."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from pointel import ops
from pointel.kernels import dispatch

CENTRES = 256
RADII = 1.0, 1.6, 2.6  # of the balls that local shape is measured in, in units of `spacing`
_COARSE = slice(24, 64)  # the FPS steps that measure `spacing`; even a sparse scan has these
_LEAST_SPACING = 0.02
_BLUR = 1e-3  # added to local variances, so that rounding does not decide a flat patch's shape


class Surface(NamedTuple):
    """A shape, centred and scaled to a root-mean-square radius of 1.

    Attributes:
        points: [B, N, 3], outermost first. Distinct points repeat evenly to fill the rows.
        weights: [B, N], summing to 1, and equal for each distinct point.
        radius: [B], what the prepared points were divided by.
        centres: [B, M, 3], an FPS sample, so its first rows are one too.
        centre_weights: [B, M], summing to 1; 0 for repeats, in a cloud of fewer than M points.
        spacing: [B], the distance between 64 evenly spread points. It follows the surface's area,
            so bending a shape leaves it alone.
    """

    points: Tensor
    weights: Tensor
    radius: Tensor
    centres: Tensor
    centre_weights: Tensor
    spacing: Tensor


class LocalShape(NamedTuple):
    """The neighbourhood of each of M centres, at each of S radii.

    Attributes:
        values: [B, S, 6, M], each mostly in 0 to 1: the three principal spreads, the area in the
            ball, and the offset of its centroid, in all and along the normal.
        normals: [B, S, M, 3, 3], the outer product of the normal with itself. Unlike a normal it
            has no sign, and is defined on wires and in volumes too.
        tangent_z: [B, S, M], how nearly vertical the longest direction is.
    """

    values: Tensor
    normals: Tensor
    tangent_z: Tensor


def surface_of(prepared: Tensor) -> Surface:
    """The surface of prepared points [B, N, 3]. Their order and repeats do not change it."""
    count = prepared.shape[1]
    key = (prepared * prepared.new_tensor([0.8219, 0.4731, 0.3173])).sum(2)
    points = ops.index_points(prepared, key.topk(count).indices)
    differs = (points[:, 1:] - points[:, :-1]).abs().sum(2) > 0
    is_new = torch.cat([torch.ones_like(differs[:, :1]), differs], 1).to(points)
    distinct = is_new.sum(1, keepdim=True)
    points = points - (is_new / distinct)[:, None] @ points
    squared = points.square().sum(2)
    radius = ((squared * is_new).sum(1, keepdim=True) / distinct).sqrt().clamp(min=1e-12)
    outermost_first = torch.where(is_new > 0, squared, -1).topk(count).indices
    whole = distinct.long()
    rank = torch.arange(count, device=points.device) * whole // count
    repeats = ((rank + 1) * count + whole - 1) // whole - (rank * count + whole - 1) // whole
    points = ops.index_points(points, outermost_first.gather(1, rank)) / radius[..., None]

    rows = ops.farthest_points(points, min(CENTRES, count // 16 * 16))
    centres = ops.index_points(points, rows)
    step = torch.arange(rows.shape[1]).to(points)
    is_real = (step < distinct).to(points)
    coarse = centres[:, : _COARSE.stop]
    later = step[None, : _COARSE.stop] >= step[: _COARSE.stop, None]
    gaps = (squared_distances(coarse, coarse) + 1e3 * later).amin(2).sqrt()
    scaled = (gaps * (step[: _COARSE.stop] / _COARSE.stop).sqrt())[:, _COARSE]
    counted = is_real[:, _COARSE]
    # With too few points to measure the spacing, take that of a typical shape.
    spacing = ((scaled * counted).sum(1) + 0.03) / (counted.sum(1) + 0.1)
    return Surface(
        points,
        1 / (repeats * distinct),
        radius[:, 0],
        centres,
        is_real / is_real.sum(1, keepdim=True),
        spacing.clamp(min=_LEAST_SPACING),
    )


def squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """[B, P, Q], between points [B, P, 3] and [B, Q, 3]."""
    x, y, z = (p[:, :, None] - q[:, None] for p, q in zip(a.unbind(2), b.unbind(2)))
    return x * x + y * y + z * z


def local_shape(surface: Surface) -> LocalShape:
    """Principal component analysis of a soft ball about each centre."""
    radii = surface.spacing[:, None] * surface.spacing.new_tensor(RADII)
    # Matrices lie along the first two axes, so that each operation runs over whole rows.
    sums, radii = _ball_moments(surface, radii).permute(2, 0, 1, 3).contiguous(), radii[..., None]
    mass, moments = sums[0], sums[1:] / sums[0]
    mean, second = moments[:3], moments[[3, 6, 7, 6, 4, 8, 7, 8, 5]].unflatten(0, (3, 3))
    identity = torch.eye(3).to(sums)[..., None, None, None]
    covariance = (second - mean[:, None] * mean) / radii**2 + _BLUR * identity
    # Squaring a matrix brings out its leading eigenvector, which for the adjugate is the normal.
    normals, tangents = unit_square(adjugate(covariance)), unit_square(unit_square(covariance))
    offset = (mean - surface.centres.permute(2, 0, 1)[:, :, None]) / radii
    along_normal = (normals * offset[:, None] * offset).sum((0, 1))
    least, middle, most = _eigenvalues(covariance, identity).clamp(min=_BLUR).sqrt().unbind()
    area = (mass * _COARSE.stop).sqrt() / mass.new_tensor(RADII)[:, None]
    values = [
        least / 0.3,
        middle / 0.4,
        (most - 0.25) / 0.23,
        (area - 0.3) / 0.8,
        ((offset * offset).sum(0) + 1e-5).sqrt() / 0.4,
        (along_normal.relu() + 1e-5).sqrt() / 0.2,
    ]
    return LocalShape(torch.stack(values, 2), normals.permute(2, 3, 4, 0, 1), tangents[2, 2])


def _ball_moments(surface: Surface, radii: Tensor) -> Tensor:
    """[B, S, 10, M]: sums of 1, the coordinates and their products, fading to each ball's edge."""
    x, y, z = surface.points.unbind(2)
    terms = [torch.ones_like(x), x, y, z, x * x, y * y, z * z, x * y, x * z, y * z]
    weighted = torch.stack(terms, 1) * surface.weights[:, None]
    if kernels := dispatch.cpu("ball_moments", weighted):
        rows = torch.cat([surface.points, weighted.mT], 2)
        return kernels.ball_moments(surface.centres.mT, rows, radii**2)
    squared = squared_distances(surface.points, surface.centres)
    fading = ((1 - squared / r[:, None, None] ** 2).relu().square() for r in radii.unbind(1))
    return torch.stack([weighted @ each for each in fading], 1)


def unit_square(matrices: Tensor) -> Tensor:
    """The squares of symmetric matrices [3, 3, ...], scaled to a trace of 1."""
    unit = matrices * (matrices * matrices).sum((0, 1)).clamp(min=1e-30).rsqrt()
    x, y, z = unit.unbind()
    return x[:, None] * x + y[:, None] * y + z[:, None] * z


def adjugate(matrices: Tensor) -> Tensor:
    """Of symmetric matrices [3, 3, ...]."""
    cyclic = torch.cat([matrices, matrices[:2]])
    cyclic = torch.cat([cyclic, cyclic[:, :2]], 1)
    return cyclic[1:4, 1:4] * cyclic[2:, 2:] - cyclic[1:4, 2:] * cyclic[2:, 1:4]


def _eigenvalues(matrices: Tensor, identity: Tensor) -> Tensor:
    """[3, ...], ascending, of symmetric matrices [3, 3, ...]. It solves the cubic by cosines."""
    mean = (matrices[0, 0] + matrices[1, 1] + matrices[2, 2]) / 3
    centred = matrices - mean * identity
    spread = ((centred * centred).sum((0, 1)) / 6).clamp(min=1e-12).sqrt()
    x, y, z = centred.unbind()
    determinant = (x * (y.roll(-1, 0) * z.roll(1, 0) - y.roll(1, 0) * z.roll(-1, 0))).sum(0)
    angle = (determinant / (2 * spread * spread * spread)).clamp(-1, 1).acos() / 3
    thirds = mean.new_tensor([1, 2, 0])[:, None, None, None] * (2 * math.pi / 3)
    return mean + 2 * spread * (angle + thirds).cos()
