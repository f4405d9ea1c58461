"""Shaded depth pictures of point clouds, from batched operators that run on any device."""

import math
from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional as F

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_FAR = -2.0  # the nearness of the background; points lie within -1 to 1


def standardise(
    images: Tensor, mean: Sequence[float] = _IMAGENET_MEAN, std: Sequence[float] = _IMAGENET_STD
) -> Tensor:
    """Images [B, 3, H, W] in 0 to 1, as an image model takes them."""
    centre, spread = images.new_tensor([mean, std])[..., None, None]
    return (images - centre) / spread


def view_rotations(azimuth: Tensor, elevation: Tensor) -> Tensor:
    """[B, 3, 3]. `points @ rotation.mT` is (down, right, towards the camera) for Z-up points."""
    ca, sa, ce, se = azimuth.cos(), azimuth.sin(), elevation.cos(), elevation.sin()
    rows = [ca * se, sa * se, -ce, -sa, ca, torch.zeros_like(ca), ca * ce, sa * ce, se]
    return torch.stack(rows, -1).unflatten(-1, (3, 3))


def render(points: Tensor, rotations: Tensor, size: int) -> Tensor:
    """Orthographic views [B, 3, size, size] of points [B, N, 3] in the unit ball.

    Grey on a white background, in 0 to 1: brighter where a surface is near or faces the light.
    """
    posed = points @ rotations.mT
    nearness = _nearness(posed[..., :2] * 0.95, posed[..., 2], size)
    edged = F.pad(nearness.clamp(min=-1), (1, 1, 1, 1), value=-1)
    grey = 0.3 + 0.25 * nearness + 0.35 * _light(edged, size / 8)
    return torch.where(nearness > _FAR, grey, 1.0)[:, None].expand(-1, 3, -1, -1)


def close_up(posed: Tensor, size: int) -> Tensor:
    """The same for posed points [B, N, 3], as an image model reads them best.

    The shape fills the frame, its surface and outline are smoothed, and the background is black.
    """
    axes = posed.mT.contiguous()
    low, high = axes.amin(2, keepdim=True), axes.amax(2, keepdim=True)
    half = (high - low)[:, :2].amax(1, keepdim=True).clamp(min=1e-12) / 2
    axes = (axes - (low + high) / 2) / half
    depth = axes[:, 2] / axes[:, 2].abs().amax(1, keepdim=True).clamp(min=1)
    nearness = _nearness(axes[:, :2].mT * 0.88, depth, size)
    solid, reach = (nearness > _FAR).to(posed.dtype), _reach(size, posed.shape[1])
    nearness = _blurred(nearness * solid, reach / 4) / _blurred(solid, reach / 4).clamp(min=1e-4)
    edged = F.pad(nearness, (1, 1, 1, 1), "replicate")
    cover = (4 * _blurred(solid, 0.35 * reach) - 1.5).clamp(0, 1)
    grey = 0.5 + 0.35 * nearness + 0.15 * _light(edged, size / 6)
    return (grey * cover)[:, None].expand(-1, 3, -1, -1)


def _light(edged: Tensor, steepness: float) -> Tensor:
    """How squarely each pixel of a padded depth buffer faces the light."""
    down = (edged[:, 2:, 1:-1] - edged[:, :-2, 1:-1]) * steepness
    right = (edged[:, 1:-1, 2:] - edged[:, 1:-1, :-2]) * steepness
    lit = (0.8 + 0.5 * down + 0.3 * right) * torch.rsqrt(1 + down.square() + right.square())
    return lit.clamp(min=0)


def _blurred(image: Tensor, deviation: float) -> Tensor:
    places = torch.arange(image.shape[-1]).to(image)
    gaps = (places[:, None] - places).abs()
    # The tail is cut before `exp`, whose tiny results would be slow to multiply.
    reach = max(1, int(2 * deviation + 0.5))
    blur = torch.exp(-0.5 * (gaps.clamp(max=reach) / deviation).square()) * (gaps <= reach)
    blur = blur / blur[len(blur) // 2].sum()
    return blur @ image @ blur


def _reach(size: int, points: int) -> int:
    """About the points' spacing, in pixels."""
    return max(1, round(1.1 * size / math.sqrt(points)))


def _nearness(places: Tensor, depth: Tensor, size: int) -> Tensor:
    """A depth buffer [B, size, size] of places [B, N, 2], with the gaps between points closed."""
    pixel = ((places + 1) * (size / 2)).long().clamp(0, size - 1)
    buffer = depth.new_full((depth.shape[0], size * size), _FAR)
    buffer = buffer.scatter_reduce(1, pixel[..., 0] * size + pixel[..., 1], depth, "amax")
    reach = _reach(size, depth.shape[1])
    return -_spread(-_spread(buffer.unflatten(1, (size, size)), reach), reach * 2 // 3)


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
