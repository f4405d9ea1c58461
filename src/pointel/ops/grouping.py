"""Sampling and grouping (PointNet++): FPS centres, each with its k nearest neighbours."""

from torch import Tensor

from pointel.kernels import dispatch
from pointel.ops.checks import checked_points
from pointel.ops.fps import farthest_points
from pointel.ops.indexing import index_points
from pointel.ops.knn import nearest


def patch_rows(points: Tensor, groups: int, k: int) -> tuple[Tensor, Tensor]:
    """The indices of a cloud's patches: farthest-point sampling (FPS), then kNN.

    Args:
        points: [B, N, 3].
        groups: the number of patches G, from 1 to N.
        k: the points in each, from 1 to N.

    Returns:
        int64 indices of the centres [B, G], and of their neighbours [B, G, k], nearest first.
    """
    points = checked_points(points, groups=groups, k=k).detach()
    if kernels := dispatch.cpu("geometry", points):  # one pass over the distances serves both
        return kernels.patch_rows(points, groups, k)
    centres = farthest_points(points, groups)
    return centres, nearest(index_points(points, centres), points, k)[1]


def patches(points: Tensor, groups: int, k: int) -> tuple[Tensor, Tensor]:
    """A cloud's patches: farthest-point sampling (FPS), then kNN.

    Args:
        points: [B, N, 3].
        groups: the number of patches G, from 1 to N.
        k: the points in each, from 1 to N.

    Returns:
        The centres [B, G, 3], and each one's neighbours relative to it [B, G, k, 3].
    """
    centre_rows, rows = patch_rows(points, groups, k)
    centres = index_points(points, centre_rows)
    return centres, index_points(points, rows) - centres[:, :, None]
