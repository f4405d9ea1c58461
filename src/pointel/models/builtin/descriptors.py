"""Hand-made descriptors of a shape, in groups that a head can weigh against each other.

Histograms are soft, so that descriptors change smoothly with the points, and their square roots
are taken, so that Euclidean distance between them is the Hellinger distance.
"""

import math

import torch
from torch import Tensor

from pointel.models.builtin.surface import LocalShape, Surface, squared_distances

_PAIRED = 40, 128  # the first centres of the FPS sample, each paired with each
_SHELLS, _DEGREES = 4, 8


def proportions(posed: Tensor, surface: Surface) -> Tensor:
    """[B, 23]: sides, spreads and their ratios as logarithms, and higher moments, on each axis.

    Args:
        posed: [B, 3, N], the surface's points in one of its frames.
    """
    weights = surface.weights
    spreads = _mean(posed * posed, weights).sqrt()
    standard = posed / (spreads[..., None] + 1e-3)
    squares = standard * standard
    sides, spreads = _log(posed.amax(2) - posed.amin(2)), _log(spreads)
    ratios = sides - sides.roll(1, 1), spreads - spreads.roll(1, 1), sides - spreads
    moments = _mean(squares * standard, weights).asinh(), _mean(standard.abs(), weights)
    overall = _log(torch.stack([surface.spacing, surface.points[:, 0].norm(dim=1)], 1))
    return torch.cat([sides, spreads, *ratios, *moments, overall], 1)


def layout(posed: Tensor, weights: Tensor, upright: bool) -> Tensor:
    """[B, 96 + 75]: where in its bounding box a shape's surface lies.

    The first part is a cosine transform, without the signs that mirroring would change. The second
    is a histogram of each cross-section, folded about the box's middle.
    """
    unit = _in_unit_box(posed)
    x, y, z = (math.pi * unit[:, :, None] * _steps(6, posed)).cos().unbind(1)
    waves = _joint(_outer(x[:, :4], y[:, :4]), z, weights).view(-1, 4, 4, 6)
    is_odd = torch.arange(6, device=posed.device) % 2 == 1
    flips = is_odd[:4, None, None] | is_odd[:4, None] | (is_odd & (not upright))
    waves = torch.where(flips, waves.abs(), waves).flatten(1)
    folded = (2 * unit - 1).abs()
    if upright:
        folded = torch.cat([folded[:, :2], unit[:, 2:]], 1)
    x, y, z = _bins(folded, 5).unbind(1)
    sections = torch.cat([_joint(a, b, weights) for a, b in ((x, y), (x, z), (y, z))], 1)
    return torch.cat([waves, _root(sections)], 1)


def harmonics(surface: Surface) -> Tensor:
    """[B, 80]: the power of each spherical harmonic degree, within and between shells."""
    centres = surface.centres[:, : _PAIRED[1]]
    weights = _normalised(surface.centre_weights[:, : _PAIRED[1]])
    radius = centres.norm(dim=2)
    directions = centres / radius[..., None].clamp(min=1e-3)
    shells = _bins((radius - 0.3) / 1.4, _SHELLS) * weights[:, None]
    # By the addition theorem, a degree's power is its Legendre polynomial summed over all pairs.
    cosines = directions @ directions.mT
    before, legendre, powers = torch.ones_like(cosines), cosines, []
    for n in range(1, _DEGREES + 1):
        powers.append((shells @ legendre @ shells.mT).flatten(1))
        before, legendre = (
            legendre,
            (2 * n + 1) / (n + 1) * cosines * legendre - n / (n + 1) * before,
        )
    upper = [i * _SHELLS + j for i in range(_SHELLS) for j in range(i, _SHELLS)]
    power = torch.stack(powers, 1)[..., upper].flatten(1)
    return power / (power.abs() + 1e-5).sqrt()


def point_pairs(surface: Surface, local: LocalShape) -> Tensor:
    """[B, 108]: a joint histogram of pairs' distances and of the angles that their normals make."""
    first, second = _PAIRED
    centres, normals = surface.centres[:, :second], local.normals[:, 0, :second]
    # For a chord c = p - q and a normal n at p, (n . c)^2 is a product of terms of p and of q.
    turned = (normals * centres[:, :, None]).sum(3)
    of_p = torch.cat([normals.flatten(2), -2 * turned, (turned * centres).sum(2, True)], 2)
    products = (centres[..., None] * centres[:, :, None]).flatten(2)
    of_q = torch.cat([products, centres, torch.ones_like(centres[..., :1])], 2)
    squared = squared_distances(centres[:, :first], centres)
    a, b = (p[:, :first] @ q.mT / (squared + 1e-3) for p, q in ((of_p, of_q), (of_q, of_p)))
    between = of_p[:, :first, :9] @ of_p[..., :9].mT
    angles = torch.stack([between, a.minimum(b), a.maximum(b)], 1).flatten(2)
    between, low, high = _bins(_root(angles.relu()), 3).unbind(1)
    weights = surface.centre_weights
    weights = _normalised((weights[:, :first, None] * weights[:, None, :second]).flatten(1))
    lengths = _bins((squared.sqrt().flatten(1) - 0.2) / 2.6, 6)
    ordered = torch.cat([low[:, :1] * high, low[:, 1:2] * high[:, 1:], low[:, 2:] * high[:, 2:]], 1)
    return _root(_joint(_outer(lengths, between), ordered, weights))


def local_histograms(surface: Surface, local: LocalShape) -> Tensor:
    """[B, 108]: a histogram of each measure of local shape, at each radius."""
    return _root(_mean(_bins(local.values, 6).flatten(1, 3), surface.centre_weights))


def local_patterns(surface: Surface, local: LocalShape, frequencies: Tensor) -> Tensor:
    """[B, 2 F], from frequencies [F, 19]: which local shapes occur how far from the middle."""
    radius = surface.centres.norm(dim=2)[:, None]
    values = torch.cat([1.2 * local.values.flatten(1, 2), 1.8 * radius], 1)
    return _mean_embedding(values, frequencies, surface.centre_weights)


def slopes(surface: Surface, local: LocalShape) -> Tensor:
    """[B, 108]: a joint histogram of height, slope and distance from the vertical axis."""
    height, reach = _height_and_reach(surface)
    place = _outer(_bins(height, 6), _bins(reach, 3))
    slope = _bins(_root(local.normals[:, :2, :, 2, 2]), 3).flatten(1, 2)
    return _root(_joint(place, slope, surface.centre_weights))


def upright_patterns(surface: Surface, local: LocalShape, frequencies: Tensor) -> Tensor:
    """[B, 2 F], from frequencies [F, 14]: which local shapes occur at what height and slope."""
    height, reach = _height_and_reach(surface)
    values = [
        0.8 * local.values[:, :2, :4].flatten(1, 2),
        torch.stack([3 * height, 2 * reach], 1),
        1.3 * _root(local.normals[:, :2, :, 2, 2]),
        _root(local.tangent_z[:, :2]),
    ]
    return _mean_embedding(torch.cat(values, 1), frequencies, surface.centre_weights)


def size(posed: Tensor, log_scale: Tensor) -> Tensor:
    """[B, 48]: the sides and the radius in the file's units, as waves of their logarithms.

    Waves, so that the similarity of two sizes follows from their ratio alone.
    """
    sides = _log(posed.amax(2) - posed.amin(2))
    logarithms = torch.cat([sides, torch.zeros_like(sides[:, :1])], 1) + log_scale[:, None]
    phases = (logarithms[:, None] * 2 ** (_steps(6, posed) - 3)).flatten(1)
    return torch.cat([phases.cos(), phases.sin()], 1)


def _mean_embedding(values: Tensor, frequencies: Tensor, weights: Tensor) -> Tensor:
    """A distribution in many dimensions, as the mean of its random Fourier features."""
    phases = frequencies @ values
    return torch.cat([_mean(phases.cos(), weights), _mean(phases.sin(), weights)], 1)


def _height_and_reach(surface: Surface) -> tuple[Tensor, Tensor]:
    reach = surface.centres[..., :2].norm(dim=2)
    return _in_unit_box(surface.centres[..., 2]), reach / (reach.amax(1, keepdim=True) + 1e-3)


def _in_unit_box(values: Tensor) -> Tensor:
    """Each row, scaled into 0 to 1. One with no extent, as a plane's thickness, lies at 0.5."""
    low, high = values.amin(-1, keepdim=True) - 5e-4, values.amax(-1, keepdim=True) + 5e-4
    return (values - low) / (high - low)


def _bins(values: Tensor, count: int) -> Tensor:
    """[..., N] in 0 to 1 -> [..., count, N]. Each value is shared between its two nearest bins."""
    position = values.clamp(0, 1)[..., None, :] * (count - 1)
    return (position - _steps(count, values)).abs_().neg_().add_(1).relu_()


def _steps(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, device=like.device, dtype=like.dtype)[:, None]


def _outer(a: Tensor, b: Tensor) -> Tensor:
    return (a[:, :, None] * b[:, None]).flatten(1, 2)


def _joint(a: Tensor, b: Tensor, weights: Tensor) -> Tensor:
    return (a @ (b * weights[:, None]).mT).flatten(1)


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    return (weights[:, None] @ values.mT)[:, 0]


def _normalised(weights: Tensor) -> Tensor:
    return weights / weights.sum(1, keepdim=True)


def _root(values: Tensor) -> Tensor:
    return (values + 1e-4).sqrt()


def _log(values: Tensor) -> Tensor:
    return (values + 1e-3).log()
