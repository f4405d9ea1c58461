"""The box around a shape, as a drawing would give it, however the shape lies in its file."""

import numpy as np

from pointel.searching.geometry.surface import Surface, lengths

Dimensions = tuple[float, float, float]
_FACETS, _MAX_POINTS = 16, 4096


def box_frame(surface: Surface) -> np.ndarray:
    """[3, 3]: the rotation from the surface's frame to that of its smallest box.

    The file's own axes are preferred. The principal axes would not do: those of an L-shaped bar
    are diagonal. So the box is also laid against the largest facets of the convex hull.
    """
    from scipy.spatial import ConvexHull, QhullError

    points = surface.vertices[:: len(surface.vertices) // _MAX_POINTS + 1]
    frames = np.stack([surface.frame, np.eye(3)])
    try:
        hull = ConvexHull(points)
    except QhullError:  # it is flat
        pass
    else:
        a, b, c = points[hull.simplices].swapaxes(0, 1)
        normals = hull.equations[np.argsort(-lengths(np.cross(b - a, c - a))), :3]
        # A flat side is many triangles, of which the largest stands for all.
        firsts = np.unique((normals * 100).round() + 0.0, axis=0, return_index=True)[1]
        normals = normals[np.sort(firsts)[:_FACETS]]
        across = np.cross(normals[:, None], normals)
        first, second = np.nonzero(lengths(across) > 0.1)
        x, y = normals[first], across[first, second] / lengths(across[first, second])[:, None]
        frames = np.concatenate([frames, np.stack([x, y, np.cross(x, y)], 1)])
        points = points[hull.vertices]
    volumes = (np.ptp(frames.reshape(-1, 3) @ points.T, axis=1).reshape(-1, 3) + 1e-4).prod(1)
    return frames[0 if volumes[0] < 1.01 * volumes.min() else volumes.argmin()].T


def extents(points: np.ndarray, rotation: np.ndarray) -> Dimensions:
    """The length, width and height of points [N, 3] after a linear map, longest first."""
    height, width, length = np.sort(np.ptp(rotation.T @ points.T, axis=1)).tolist()
    return length, width, height
