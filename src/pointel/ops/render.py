"""Shaded depth pictures of point clouds, from batched operators that run on any device."""

import math
from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional as F

from pointel.ops.indexing import index_points
from pointel.ops.knn import nearest
from pointel.utils.tensors import to_device

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_NEIGHBOURS, _ASIDE = 12, 1e4
_FAR = -2.0  # the nearness of the background; points lie within -1 to 1


def normalise_images(
    images: Tensor, mean: Sequence[float] = _IMAGENET_MEAN, std: Sequence[float] = _IMAGENET_STD
) -> Tensor:
    """Images [B, 3, H, W] in 0 to 1, as an image model takes them."""
    centre, spread = to_device([mean, std], images.device, images.dtype)[..., None, None]
    return (images - centre) / spread


def view_rotations(azimuth: Tensor, elevation: Tensor) -> Tensor:
    """The poses of cameras that look at Z-up points.

    Args:
        azimuth: about the Z axis, in radians [B].
        elevation: above the ground, in radians [B].

    Returns:
        [B, 3, 3]. `points @ rotation.mT` is (down, right, towards the camera).
    """
    ca, sa, ce, se = azimuth.cos(), azimuth.sin(), elevation.cos(), elevation.sin()
    rows = [ca * se, sa * se, -ce, -sa, ca, torch.zeros_like(ca), ca * ce, sa * ce, se]
    return torch.stack(rows, -1).unflatten(-1, (3, 3))


def render(points: Tensor, rotations: Tensor, size: int) -> Tensor:
    """Orthographic views [B, 3, size, size] of points [B, N, 3] in the unit ball.

    Args:
        points: [B, N, 3].
        rotations: one for each cloud [B, 3, 3], from `view_rotations`.
        size: the side of an image, in pixels.

    Returns:
        Grey on a white background, in 0 to 1: brighter where a surface is near or faces the light.
    """
    posed = points @ rotations.mT
    reach = max(1, round(1.1 * size / math.sqrt(points.shape[1])))  # about the points' spacing
    nearness = _nearness(posed.mT[:, :2] * 0.95, posed[..., 2], size, reach, reach * 2 // 3)
    edged = F.pad(nearness.clamp(min=-1), (1, 1, 1, 1), value=-1)
    grey = 0.3 + 0.25 * nearness + 0.35 * _light(edged, size / 8)
    return torch.where(nearness > _FAR, grey, 1.0)[:, None].expand(-1, 3, -1, -1)


def densified(points: Tensor) -> Tensor:
    """[B, 49 N, 3]: prepared points, and more between neighbours to close the surface."""
    # A small cloud is repeated to fill, and a point's own copies must not be its neighbours.
    is_copy = F.pad((points[:, 1:] == points[:, :1]).all(2).to(points).cumsum(1), (1, 0)) > 0
    squared, rows = nearest(points, points + _ASIDE * is_copy[..., None], _NEIGHBOURS + 1)
    own = points[:, :, None]
    near = torch.where(squared[..., 1:, None] < _ASIDE**2, index_points(points, rows[..., 1:]), own)
    corners = [(own + near + near.roll(step, 2)) / 3 for step in (1, 3)]
    return torch.cat([own, (own + near) / 2, (3 * own + near) / 4, *corners], 2).flatten(1, 2)


def close_up(axes: Tensor, size: int) -> Tensor:
    """Views as an image model reads them best: the shape fills the frame, and is smoothed.

    Args:
        axes: posed and densified points [B, 3, N], as rows, columns and nearness.
        size: the side of an image, in pixels.

    Returns:
        [B, 3, size, size], grey on a black background, in 0 to 1.
    """
    low, high = axes.amin(2, keepdim=True), axes.amax(2, keepdim=True)
    halves = (high - low) / 2
    half = halves[:, :2].amax(1, keepdim=True).clamp(min=1e-12)
    axes = (axes - (low + high) / 2) / torch.cat(
        [half / 0.9] * 2 + [half.maximum(halves[:, 2:])], 1
    )
    reach, blur = max(1, round(size / 37)), size / 112
    nearness = _nearness(axes[:, :2], axes[:, 2], size, reach, reach)
    solid = (nearness > _FAR).to(axes.dtype)
    nearness = _blurred(nearness * solid, blur) / _blurred(solid, blur).clamp(min=1e-4)
    edged = F.pad(nearness, (1, 1, 1, 1), "replicate")
    cover = (3 * _blurred(solid, 0.9 * blur) - 0.7).clamp(0, 1)
    grey = 0.5 + 0.35 * nearness + 0.15 * _light(edged, size / 6)
    return (grey * cover)[:, None].expand(-1, 3, -1, -1)


def _light(edged: Tensor, steepness: float) -> Tensor:
    """How squarely each pixel of a padded depth buffer faces the light."""
    down = (edged[:, 2:, 1:-1] - edged[:, :-2, 1:-1]) * steepness
    right = (edged[:, 1:-1, 2:] - edged[:, 1:-1, :-2]) * steepness
    lit = (0.8 + 0.5 * down + 0.3 * right) * torch.rsqrt(1 + down.square() + right.square())
    return lit.clamp(min=0)


def _blurred(image: Tensor, deviation: float) -> Tensor:
    positions = torch.arange(image.shape[-1], device=image.device).to(image)
    gaps = (positions[:, None] - positions).abs()
    # The tail is cut before `exp`, whose tiny results would be slow to multiply.
    reach = max(1, int(2 * deviation + 0.5))
    blur = torch.exp(-0.5 * (gaps.clamp(max=reach) / deviation).square()) * (gaps <= reach)
    blur = blur / blur[len(blur) // 2].sum()
    return blur @ image @ blur


def _nearness(positions: Tensor, depth: Tensor, size: int, grow: int, shrink: int) -> Tensor:
    """A depth buffer [B, size, size] of positions [B, 2, N], with gaps between points closed."""
    row, column = ((positions + 1) * (size / 2)).floor().clamp(0, size - 1).unbind(1)
    buffer = depth.new_full((depth.shape[0], size * size), _FAR)
    buffer = buffer.scatter_reduce(1, (row * size + column).long(), depth, "amax")
    return -_spread(-_spread(buffer.unflatten(1, (size, size)), grow), shrink)


def _spread(image: Tensor, reach: int) -> Tensor:
    """The maximum within `reach` pixels; many times quicker on a CPU than `max_pool2d`."""
    if not reach:
        return image
    size = image.shape[1]
    for axis, padding in (1, (0, 0, reach, reach)), (2, (reach, reach)):
        padded = F.pad(image, padding, value=-math.inf)
        image = reduce(
            torch.maximum, (padded.narrow(axis, at, size) for at in range(2 * reach + 1))
        )
    return image
