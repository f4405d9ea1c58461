"""Coordinates in which a step is equally long on every axis, and z points up."""

from dataclasses import replace

import numpy as np

from pointel.errors import PointelError
from pointel.io.attributes import attribute
from pointel.io.columns import NORMALS
from pointel.io.shape import Crs, Shape, TextSource

EQUATORIAL_RADIUS, ECCENTRICITY_SQUARED = 6_378_137.0, 6.69437999014e-3  # WGS 84
SAMPLE_ROWS = 256
# A degree is 111 km, so a cloud in degrees and metres is a needle unless it is 100 times as wide
# as it is tall. No scan of a real pole or wire is this thin.
NEEDLE = 1000
CARTESIAN = Crs("projected")


def to_cartesian(shape: Shape, name: str = "the shape") -> Shape:
    """The shape with one unit on all three axes. For most shapes, that is the shape itself.

    Longitude and latitude, and earth-centred coordinates, become metres east, north and up of the
    shape's middle. Heights in another unit than x and y are given that of x and y.

    Args:
        name: what messages call the shape.

    Raises:
        PointelError: if it is in degrees, and nothing tells longitude from latitude.
    """
    crs, points = shape.crs, shape.points
    if crs and crs.kind == "geocentric":
        middle = _middle(points)
        if not 6.3e6 < np.linalg.norm(middle) < 6.5e6:  # the declaration is wrong
            return shape
        x, y, z = middle
        latitude = np.arctan2(z, np.hypot(x, y) * (1 - ECCENTRICITY_SQUARED))
        axes = _east_north_up(np.arctan2(y, x), latitude)
        normals = attribute(shape, "normals")
        fields = shape.fields | ({} if normals is None else dict(zip(NORMALS, axes @ normals.T)))
        return replace(shape, points=(points - middle) @ axes.T, fields=fields, crs=CARTESIAN)
    z_scale = crs.z_scale if crs else 1.0
    is_declared = crs is not None and crs.kind == "geographic"
    if is_declared or (shape.faces is None and _is_needle(points)):
        x, y, _ = np.abs(_middle(points))
        if max(x, y) <= 360 and min(x, y) <= 90:
            if max(x, y) <= 90 and shape.source == TextSource(has_header=False):
                raise PointelError(
                    f"{name}: its first two columns seem to be degrees, and either could be the "
                    "longitude. Add a header that names them, such as 'longitude latitude height'."
                )
            degrees = points[:, [1, 0, 2] if y > 90 else [0, 1, 2]] * [1, 1, z_scale]
            return replace(shape, points=_local_metres(degrees), crs=CARTESIAN, source=None)
    if z_scale == 1 or is_declared:
        return shape
    return replace(shape, points=points * [1, 1, z_scale], crs=CARTESIAN, source=None)


def _measured(points: np.ndarray) -> np.ndarray:
    """Without the rows that are not finite, or that a scanner has filled with zeros."""
    return points[np.isfinite(points).all(axis=1) & points.any(axis=1)]


def _middle(points: np.ndarray) -> np.ndarray:
    points = _measured(points)
    return np.quantile(points, 0.5, axis=0, method="lower") if len(points) else np.full(3, np.nan)


def _is_needle(points: np.ndarray) -> bool:
    """Whether x and y hardly vary, next to z and to their own size. Stray points do not count."""
    if len(points) == 0 or 0 < max(abs(points[0, 0]), abs(points[0, 1])) < 1:  # open sea
        return False
    sample = np.sort(_measured(points[:: max(len(points) // SAMPLE_ROWS, 1)]), axis=0)
    if len(sample) < 8:
        return False
    low, high = sample[len(sample) // 20], sample[-1 - len(sample) // 20]
    with np.errstate(all="ignore"):
        east, north, up = high - low
        width = max(east, north)
        return bool(0 < width < min(up / NEEDLE, np.abs(low[:2]).max() / 100))


def _local_metres(degrees: np.ndarray) -> np.ndarray:
    middle = _middle(degrees)
    with np.errstate(invalid="ignore"):
        offsets = _geocentric(degrees) - _geocentric(middle[None])
        local = offsets @ _east_north_up(*np.radians(middle[:2])).T
    local[:, 2] = degrees[:, 2]  # heights stay, so that level ground does not curve away
    local[~degrees.any(axis=1)] = np.nan  # a scanner's filler is no place on Earth
    return local


def _geocentric(degrees: np.ndarray) -> np.ndarray:
    """[N, 3] metres from the Earth's centre, of the ground below each point."""
    longitude, latitude = np.radians(degrees[:, :2]).T
    radius = EQUATORIAL_RADIUS / np.sqrt(1 - ECCENTRICITY_SQUARED * np.sin(latitude) ** 2)
    level = radius * np.cos(latitude)
    height = radius * (1 - ECCENTRICITY_SQUARED) * np.sin(latitude)
    return np.column_stack([level * np.cos(longitude), level * np.sin(longitude), height])


def _east_north_up(longitude: float, latitude: float) -> np.ndarray:
    """The three directions as rows, at a place given in radians."""
    east = np.array([-np.sin(longitude), np.cos(longitude), 0])
    up = np.array([east[1] * np.cos(latitude), -east[0] * np.cos(latitude), np.sin(latitude)])
    return np.array([east, np.cross(up, east), up])
