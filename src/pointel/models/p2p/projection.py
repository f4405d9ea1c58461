"""Views of a shape, and the pixel that each point falls in."""

import math

import torch
from torch import Tensor

from pointel.config import Pooling
from pointel.ops.scatter import scatter

_PHI = -0.4 * math.pi, -0.2 * math.pi


def rotations(theta: Tensor, phi: Tensor) -> Tensor:
    """[V, 3, 3]. `points @ rotation.mT` is (row, column, depth) for Z-up points."""
    c, s, cp, sp = torch.stack([theta.cos(), theta.sin(), phi.cos(), phi.sin()]).float()
    rows = [cp * c, cp * s, sp, -s, c, torch.zeros_like(c), -sp * c, -sp * s, cp]
    return torch.stack(rows, -1).unflatten(-1, (3, 3))


def view_grid(thetas: int, phis: int) -> Tensor:
    """[phis x thetas, 3, 3]: the views that vote."""
    theta = torch.arange(thetas, dtype=torch.float64) * 2 * math.pi / thetas
    phi = torch.linspace(*_PHI, phis).double()
    return rotations(theta.repeat(phis), phi.repeat_interleave(thetas))


def random_views(count: int, stretch: float, device: torch.device) -> Tensor:
    """[count, 3, 3]: a turn, then a scale for each axis. A shift would change no pixel."""
    theta, phi = torch.rand(2, count, device=device)
    scale = torch.empty(count, 3, 1, device=device).uniform_(1 / stretch, stretch)
    return scale * rotations((2 * theta - 1) * math.pi, _PHI[0] + phi * (_PHI[1] - _PHI[0]))


def pixels_of(posed: Tensor, image_size: int, object_size: int) -> Tensor:
    """posed [V, N, 3] -> [V, N], counted through all V images. None is on an image's edge."""
    xy = posed[..., :2].mT.contiguous()
    xy = xy - xy.amin(2, keepdim=True)
    # A line seen end on has no extent.
    side = xy.amax((1, 2), keepdim=True).clamp(min=1e-12) / (object_size - 3)
    cell = (xy / side).floor().long().clamp(0, object_size - 3)
    middle = (image_size - object_size) // 2 + (object_size - 1) // 2
    row, column = (cell + middle - cell.amax(2, keepdim=True) // 2).unbind(1)
    image = torch.arange(posed.shape[0], device=posed.device)[:, None]
    return (image * image_size + row) * image_size + column


def footprint(pixels: Tensor, image_size: int, reach: int = 1) -> Tensor:
    """[V, N, 9]: the 3 x 3 pixels that each point writes to; or a wider square."""
    step = torch.arange(-reach, reach + 1, device=pixels.device)
    return pixels[..., None] + (step[:, None] * image_size + step).flatten()


def project(features: Tensor, pixels: Tensor, size: int, pooling: Pooling) -> Tensor:
    """The geometry-preserved projection: every point's feature is pooled into its footprint.

    No point hides another, unlike in a depth image.

    Args:
        features: [B, N, C].
        pixels: from `pixels_of` [V, N], with each shape's views in turn.
        size: the side of an image.
        pooling: how the features that meet in a pixel are combined.

    Returns:
        Feature images [V, C, size, size].
    """
    table = scatter(features, footprint(pixels, size), len(pixels) * size**2, pooling)
    return table.view(-1, size, size, features.shape[2]).permute(0, 3, 1, 2)
