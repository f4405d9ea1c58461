"""Random changes to a whole batch, on the batch's own device."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from pointel.config import AugmentationSettings, Preparation
from pointel.ops import index_points
from pointel.ops.render import normalise_images
from pointel.utils.tensors import to_device

_LUMA = (0.299, 0.587, 0.114)
_COLOUR_JITTER = 0.4
_THINNED_TO, _CROPPED_BY = (0.1, 0.6), (0.1, 0.55)  # fractions of a `partial` shape's points


def augment_points(
    batch: Tensor,
    settings: AugmentationSettings,
    preparation: Preparation,
    renormalise: bool = False,
) -> Tensor:
    """Prepared points [B, N, C], changed. Normals follow the points; other columns are kept.

    A column past the preparation's holds labels, and is -1 for clutter. `renormalise` centres
    and scales a cropped or cluttered shape again, as preparation would a scan of it.
    """
    batch = index_points(batch, _surviving_rows(batch[..., :3], settings))
    if settings.clutter:
        _add_clutter(batch, settings.clutter, preparation.channels)
    if (
        renormalise
        and preparation.normalise
        and (settings.crop or settings.partial or settings.clutter)
    ):
        points = batch[..., :3] - batch[..., :3].mean(1, keepdim=True)
        batch[..., :3] = points / points.norm(dim=2, keepdim=True).amax(1, True).clamp(min=1e-6)
    count = len(batch)

    def spread(*shape: int) -> Tensor:
        return torch.rand(count, *shape, device=batch.device) * 2 - 1

    scale = settings.scale ** spread(1, 1) * settings.stretch ** spread(1, 3)
    turn = _rotations(settings.rotate, count, batch.device)
    points = batch[..., :3] @ (scale.mT * turn)
    if settings.shift:
        low, high = points.mT.contiguous().aminmax(dim=-1)
        points += (settings.shift * spread(3) * (high - low))[:, None]
    if settings.jitter:
        points += settings.jitter * torch.randn_like(points).clamp(-5, 5)
    batch[..., :3] = points
    if "normals" in preparation.inputs:
        columns = preparation.columns("normals")
        batch[..., columns] = F.normalize(batch[..., columns] @ (turn / scale.mT), dim=-1)
    return batch


def _surviving_rows(points: Tensor, settings: AugmentationSettings) -> Tensor:
    """Rows [B, N]: those that are kept, repeated to fill, from a random first one."""
    count, length, _ = points.shape
    device = points.device
    # Prepared rows are in random order, so a run of them is a random subset.
    fraction = 1 - settings.point_dropout * torch.rand(count, 1, device=device)
    cropped = torch.zeros_like(fraction)
    if settings.partial:
        is_thinned, is_cropped = torch.rand(2, count, 1, device=device) < settings.partial
        thinning, cropping = torch.rand(2, count, 1, device=device)
        (sparsest, densest), (least, most) = _THINNED_TO, _CROPPED_BY
        thinned = sparsest * (densest / sparsest) ** thinning
        fraction = torch.where(is_thinned, fraction.minimum(thinned), fraction)
        cropped = is_cropped * (least + (most - least) * cropping)
    kept = (length * fraction).ceil().long()
    start = torch.randint(length, (count, 1), device=device)
    rows = (start + torch.arange(length, device=device) % kept) % length
    if not (settings.crop or settings.partial):
        return rows
    height = (index_points(points, rows) @ torch.randn(count, 3, 1, device=device))[..., 0]
    # The plane's place is a quantile of a sample, as sorting every row would cost more.
    sample = height[:, :64].sort(descending=True).values
    cropped = cropped.maximum(settings.crop * torch.rand(count, 1, device=device))
    cut = (sample.shape[1] * cropped).long()
    inside = ((height <= sample.gather(1, cut)) | (cropped == 0)).cumsum(1)
    nth = torch.arange(length, device=device) % inside[:, -1:]
    return rows.gather(1, torch.searchsorted(inside, nth + 1))


def _add_clutter(batch: Tensor, most: float, channels: int) -> None:
    """In about half the shapes, replace points with a floor and the near side of a neighbour."""
    points, (count, length, _) = batch[..., :3], batch.shape
    draws = torch.rand(4, count, 1, 1, device=batch.device)
    low, high = points.amin(1, keepdim=True), points.amax(1, keepdim=True)
    middle, reach = (low + high) / 2, (high - low) / 2

    floor = middle + reach * (1 + draws[0] / 2) * (torch.rand_like(points) * 2 - 1)
    floor[..., 2:] = low[..., 2:]
    # The neighbour stands on the floor, and its nearest point touches the shape's outline.
    heading = 2 * math.pi * draws[1]
    away = torch.cat([heading.cos(), heading.sin(), 0 * heading], 2)
    other = points.roll(1, 0)
    other = index_points(
        other, (other * away).sum(2).argsort(1)[:, : length // 4].repeat(1, 5)[:, :length]
    )
    gap = (points * away).sum(2, True).amax(1, True) - (other * away).sum(2, True).amin(1, True)
    other = other + away * gap
    other[..., 2:] += low[..., 2:] - low[..., 2:].roll(1, 0)

    chance = torch.rand(2, count, length, 1, device=batch.device)
    is_clutter = chance[0] < most * (2 * draws[2] - 1)
    clutter = torch.where(chance[1] < draws[3], floor, other)
    batch[..., :3] = torch.where(is_clutter, clutter, points)
    batch[..., channels:].masked_fill_(is_clutter, -1)


def _rotations(kind: str, count: int, device: torch.device) -> Tensor:
    """[count, 3, 3], from random unit quaternions."""
    axes = {"none": 0, "yaw": 1, "any": 3}[kind]
    quaternion = torch.randn(count, 4, device=device)
    quaternion[:, : 3 - axes] = 0
    x, y, z, w = F.normalize(quaternion, dim=1).unbind(1)
    zero = torch.zeros_like(x)
    cross = torch.stack([zero, -z, y, z, zero, -x, -y, x, zero], 1).unflatten(1, (3, 3))
    return torch.eye(3, device=device) + 2 * (w[:, None, None] * cross + cross @ cross)


def random_viewpoints(count: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Azimuths all round, and elevations of 15 to 45 degrees."""
    azimuth, elevation = torch.rand(2, count, device=device)
    return azimuth * 2 * math.pi, torch.deg2rad(15 + 30 * elevation)


def augment_images(images: Tensor) -> Tensor:
    """Colour jitter, a horizontal flip and ImageNet normalisation of [B, 3, H, W] in 0 to 1."""
    draws = torch.rand(4, len(images), 1, 1, 1, device=images.device)
    brightness, contrast, saturation = 1 + _COLOUR_JITTER * (draws[:3] * 2 - 1)
    luma = to_device(_LUMA, images.device, images.dtype)[:, None, None]

    def grey(images: Tensor) -> Tensor:
        return (images * luma).sum(1, keepdim=True)

    images = (images * brightness).clamp_(0, 1)
    images = torch.lerp(grey(images).mean((2, 3), keepdim=True), images, contrast).clamp_(0, 1)
    images = torch.lerp(grey(images), images, saturation).clamp_(0, 1)
    return normalise_images(torch.where(draws[3] < 0.5, images.flip(-1), images))
