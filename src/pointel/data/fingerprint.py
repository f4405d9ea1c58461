"""A few numbers that stay the same in every copy of a shape, however it is turned, moved or scaled.

The shape is whitened, so that thin directions count too, and described by its spherical harmonic
power spectrum (Kazhdan et al. 2003) at three radial frequencies. With n points, a missing row moves
each number by about 1/n, and sampling the same surface again moves it by about 1/sqrt(n). `dedup`
tells copies from look-alikes by that difference.
"""

from math import factorial

import numpy as np

from pointel.config import Preparation
from pointel.data.preprocess import Inliers, face_areas
from pointel.io import Shape, attribute
from pointel.utils.arrays import in_blocks, row_keys

_DEGREE = 6
_FREQUENCIES = np.array([[1.3], [3.1], [5.3]], np.float32)
MIN_THICKNESS = 0.05  # of the RMS radius; whitening a flat shape fully would only magnify rounding
_STEPS = 10.0 ** -np.arange(6)
# Products over this few points do not wake the threads of BLAS, which would compete with ours.
_BLOCK, _CHUNK = 2048, 256

FINGERPRINT = np.dtype(
    [
        ("count", "<f4"),  # of distinct points, or minus that of distinct faces
        ("step", "<f4"),  # that the coordinates are rounded to, over the RMS radius
        ("inputs", "<f4"),  # tells apart shapes that differ only in colour, intensity or size
        ("axes", "<f4", 3),  # the principal standard deviations, over the RMS radius
        ("spectrum", "<f4", (_DEGREE + 1) * len(_FREQUENCIES)),
    ]
)
WAVES = np.dtype(("<f4", 7))  # the fingerprint in run formats 1 and 2
_WAVE_VECTORS = np.array(
    [[21, 4, -7], [-5, 23, 6], [8, -3, 22], [17, 29, 11], [-31, 13, 24], [12, -26, 37]], np.float32
) / np.float32(10)


def _legendre_weights() -> np.ndarray:
    """[degree, i, j, k]: what the squared mean of x^i y^j z^k adds to the power at a degree.

    The power is the mean of (2 degree + 1) P(u . v) over all pairs of directions u and v, where P
    is the Legendre polynomial, and (u . v)^n expands into those squared means.
    """
    weights = np.zeros((_DEGREE + 1,) * 4)
    for degree in range(_DEGREE + 1):
        polynomial = np.polynomial.legendre.leg2poly([0] * degree + [2 * degree + 1])
        for powers in np.ndindex(weights.shape[1:]):
            if (n := sum(powers)) <= degree:
                ways = factorial(n) / np.prod([factorial(power) for power in powers])
                weights[degree, *powers] = polynomial[n] * ways
    return weights


_XY_POWERS = np.nonzero(np.add.outer(*[range(_DEGREE + 1)] * 2) <= _DEGREE)
_LEGENDRE = _legendre_weights()[:, _XY_POWERS[0], _XY_POWERS[1]].reshape(_DEGREE + 1, -1)


def fingerprint(shape: Shape, inliers: Inliers, preparation: Preparation) -> np.ndarray:
    """A `FINGERPRINT` record, from a cloud's distinct points or a mesh's faces, by their area."""
    vertices, indices = np.asarray(shape.points, np.float64), inliers.indices
    if inliers.areas is None:
        points = vertices if indices is None else vertices.take(indices, 0)
        probes, steps = points[:: len(points) // 32 + 1], _STEPS
        keys = np.concatenate([row_keys(block.T) for block in in_blocks(points)])
        weights = np.ones(len(points))
    else:
        assert shape.faces is not None and indices is not None
        faces, weights = shape.faces.take(indices, 0), inliers.areas
        indices = faces.ravel()
        probes = vertices[indices[:: len(indices) // 64 + 1]]
        steps = _STEPS[2:]  # whole numbers in a mesh are its design, and no sign of rounding
        vertex_keys = row_keys(vertices.T)
        keys = sum(vertex_keys[corner] for corner in faces.T)  # type: ignore[assignment]
        points = _face_centres(vertices, faces)
    ordered = np.sort(keys)
    if (ordered[1:] == ordered[:-1]).any():
        distinct = np.unique(keys, return_index=True)[1]
        points, weights = points.take(distinct, 0), weights[distinct]
    radius, axes, spectrum = power_spectrum(points, weights)
    return np.array(
        (
            len(points) if inliers.areas is None else -len(points),
            rounding_step(probes, steps) / radius,
            _inputs(shape, indices, radius, preparation),
            axes,
            spectrum,
        ),
        FINGERPRINT,
    )


def power_spectrum(points: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """The RMS radius, and a fingerprint's `axes` and `spectrum`, of weighted points [N, 3]."""
    blocks = _centred(points, weights)
    covariance = sum((offsets * w) @ offsets.T for offsets, w in blocks)
    radius = np.sqrt(np.trace(covariance)) or 1.0
    variances, directions = np.linalg.eigh(covariance / radius**2)
    axes = np.sqrt(variances.clip(0))
    whitening = (directions / (np.hypot(axes, MIN_THICKNESS) * radius)).T
    moments = sum(_moments(whitening @ offsets, w) for offsets, w in blocks)
    power = _LEGENDRE @ np.square(moments).reshape(-1, len(_FREQUENCIES))
    return radius, axes, np.sqrt(power.clip(0)).ravel()


def plane_waves(shape: Shape, prepared: np.ndarray, preparation: Preparation) -> np.ndarray:
    """float32 [7]: the fingerprint that runs of formats 1 and 2 recorded. It must not change."""
    points = np.asarray(shape.points, np.float64)
    if shape.faces is not None and len(shape.faces):
        real, weights = face_areas(points, shape.faces)
        points = _face_centres(points, shape.faces.take(real, 0))
    else:
        points = points if np.isfinite(points).all() else points[np.isfinite(points).all(1)]
        weights = np.ones(len(points))
    waves = np.zeros(len(_WAVE_VECTORS))
    with np.errstate(all="ignore"):  # outliers count here, and may overflow
        blocks = _centred(points, weights)
        radius = np.sqrt(sum(np.einsum("in,in->", p * w, p) for p, w in blocks)) or 1
        for offsets, w in blocks:
            phases = _WAVE_VECTORS @ (offsets / radius).astype(np.float32)
            waves += np.cos(phases + 1) @ w
    chosen = [prepared[:, preparation.columns(k)] for k in preparation.inputs if k != "normals"]
    inputs = sum(values.mean(0) @ np.sqrt([2, 3, 5][: values.shape[1]]) for values in chosen)
    return np.append(waves, inputs).astype(np.float32)


def _face_centres(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    return sum(vertices.take(corner, 0) for corner in faces.T) / 3  # type: ignore[return-value]


def _centred(points: np.ndarray, weights: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Blocks of offsets [3, n] from the weighted mean, with weights [n] that sum to 1 overall."""
    columns = [np.subtract(block.T, points[:1].T, order="C") for block in in_blocks(points, _BLOCK)]
    blocks = list(zip(columns, in_blocks(weights / weights.sum(), _BLOCK)))
    centre = sum(offsets @ w for offsets, w in blocks)
    for offsets in columns:
        offsets -= centre[:, None]  # type: ignore[index]
    return blocks


def _moments(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Weighted sums of x^i y^j z^k sin(frequency r), for directions x, y, z and radii r."""
    radii = np.sqrt(np.einsum("in,in->n", points, points))
    count, width = len(radii), min(len(radii), _CHUNK)
    padded = -(-count // width) * width
    directions = np.zeros((3, padded))
    np.divide(points, radii + 1e-30, directions[:, :count])
    x, y, z = directions
    xy = np.empty((len(_XY_POWERS[0]), padded))
    zr = np.zeros((_DEGREE + 1, len(_FREQUENCIES), padded))
    xy[0], zr[0, :, :count] = 1, np.sin(_FREQUENCIES * radii.astype(np.float32)) * weights
    for power in range(_DEGREE):
        np.multiply(xy[power], y, xy[power + 1])
        np.multiply(zr[power], z, zr[power + 1])
    start = 0
    for size in range(_DEGREE, 0, -1):  # each run of rows is the one before, shortened, times x
        np.multiply(xy[start : start + size], x, xy[start + size + 1 : start + 2 * size + 1])
        start += size + 1
    left, right = (rows.reshape(-1, padded // width, width) for rows in (xy, zr))
    return (left.transpose(1, 0, 2) @ right.transpose(1, 2, 0)).sum(0)


def rounding_step(points: np.ndarray, steps: np.ndarray = _STEPS) -> float:
    """The largest of `steps` that all differences between the points are multiples of, or 0."""
    multiples = (points - points[0]).ravel() / steps[:, None]
    fits = np.abs(multiples - np.rint(multiples)).max(1) < 0.05
    fits &= np.abs(multiples).max(1) > 0.5  # a shape far smaller than a step is not on its grid
    return steps[fits.argmax()] if fits.any() else 0.0


def _inputs(
    shape: Shape, indices: np.ndarray | None, radius: float, preparation: Preparation
) -> float:
    total = np.log(radius) if "size" in preparation.inputs else 0.0
    for kind in preparation.inputs:
        if kind in ("colour", "intensity") and (values := attribute(shape, kind)) is not None:
            values = np.nan_to_num(
                values if indices is None else values[indices], posinf=0, neginf=0
            )
            total += np.arcsinh(values).mean(0) @ np.sqrt([2, 3, 5][: values.shape[1]])
    return total
