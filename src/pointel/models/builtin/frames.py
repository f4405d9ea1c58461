"""Canonical poses, so that a shape's features do not depend on how it lies.

A frame may mirror the shape: each axis points to the side that the shape is skewed towards.
Everything here is plain arithmetic of a fixed length, which exports to ONNX as `eigh` does not.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

_HEADINGS = 30  # tried over a quarter turn
_SQUARINGS = 12  # enough to separate eigenvalues that differ by 0.2%
_THINNEST = 1e-3


def upright_frame(points: Tensor, weights: Tensor, outline: Tensor) -> Tensor:
    """The turn about Z that gives the smallest footprint, with its longer side along X.

    Args:
        points: [B, N, 3], centred.
        weights: [B, N], summing to 1.
        outline: [B, M, 3], points that reach the shape's extremes, such as an FPS sample.

    Returns:
        [B, 3, 3], orthogonal. `points @ frame` is the posed shape.
    """
    covariance = (points * weights[..., None]).mT @ points
    flat = F.pad(covariance[:, :2, :2] + _nudge(points)[:2, :2], (0, 1, 0, 1))
    x, y, _ = _leading_eigenvector(flat).unbind(1)
    frame = _turn_about_z(x, y)
    frame = frame @ _smallest_footprint(outline @ frame)[0]
    sides = _extents(outline @ frame)
    frame = torch.where((sides[:, 1] > sides[:, 0])[:, None, None], frame[..., [1, 0, 2]], frame)
    return frame * F.pad(_skew_signs(points @ frame, weights)[..., :2], (0, 1), value=1.0)


def box_frame(points: Tensor, weights: Tensor, outline: Tensor) -> Tensor:
    """The principal axes, refined to a small bounding box, with the longest side along X.

    A turn about one of them squares up shapes whose other two are tilted, as a chair's, or
    undefined, as a square bar's. The arguments and the result are those of `upright_frame`.
    """
    frame = _principal_axes((points * weights[..., None]).mT @ points + _nudge(points))
    trials = torch.stack([frame, frame[..., [1, 2, 0]], frame[..., [2, 0, 1]]], 1)
    turns, volumes = _smallest_footprint((outline[:, None] @ trials).flatten(0, 1))
    best = volumes.view(-1, 3).argmin(1)[:, None, None, None].expand(-1, 1, 3, 3)
    frame = (trials @ turns.view(-1, 3, 3, 3)).gather(1, best)[:, 0]
    order = _extents(outline @ frame).topk(3).indices
    frame = frame.gather(2, order[:, None].expand(-1, 3, -1))
    return frame * _skew_signs(points @ frame, weights)


def _nudge(like: Tensor) -> Tensor:
    """Keeps the covariance of a line or a plane from being singular."""
    return torch.diag(like.new_tensor([3e-8, 2e-8, 1e-8]))


def _leading_eigenvector(matrix: Tensor) -> Tensor:
    """[B, 3], of positive semi-definite matrices [B, 3, 3], by repeated squaring."""
    for _ in range(_SQUARINGS // 4):
        matrix = matrix / matrix.abs().amax((1, 2), keepdim=True)
        for _ in range(4):
            matrix = torch.bmm(matrix, matrix)
    column = matrix.square().sum(1).argmax(1)[:, None, None].expand(-1, 1, 3)
    return F.normalize(matrix.gather(1, column)[:, 0], dim=1)


def _principal_axes(covariance: Tensor) -> Tensor:
    first = _leading_eigenvector(covariance)
    across = torch.eye(3).to(first) - first[:, :, None] * first[:, None]
    # The floor outweighs rounding, which is all that is left of a straight line's covariance.
    floor = 1e-5 * torch.eye(3).to(first)
    second = _leading_eigenvector(across @ (covariance + floor) @ across)
    second = F.normalize((across @ second[..., None])[..., 0], dim=1)
    return torch.stack([first, second, torch.linalg.cross(first, second)], 2)


def _smallest_footprint(outline: Tensor) -> tuple[Tensor, Tensor]:
    """The turns about Z [B, 3, 3], and the volumes [B] of the boxes that they give."""
    angles = torch.arange(2 * _HEADINGS).to(outline) * (math.pi / 2 / _HEADINGS)
    cos, sin = angles.cos(), angles.sin()
    along = torch.stack([cos, sin], 1) @ outline[..., :2].mT
    length, width = (along.amax(2) - along.amin(2) + _THINNEST).chunk(2, 1)
    area, best = (length * width).min(1)
    height = outline[..., 2].amax(1) - outline[..., 2].amin(1) + _THINNEST
    return _turn_about_z(cos[best], sin[best]), area * height


def _turn_about_z(cos: Tensor, sin: Tensor) -> Tensor:
    zero = torch.zeros_like(cos)
    return torch.stack([cos, -sin, zero, sin, cos, zero, zero, zero, zero + 1], 1).view(-1, 3, 3)


def _extents(points: Tensor) -> Tensor:
    axes = points.mT.contiguous()
    return axes.amax(2) - axes.amin(2)


def _skew_signs(points: Tensor, weights: Tensor) -> Tensor:
    return torch.where(weights[:, None] @ (points * points * points) < 0, -1.0, 1.0).to(points)
