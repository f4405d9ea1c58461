"""LAS records for points that did not come from a LAS file."""

import io
import math

import numpy as np

from pointel.errors import PointelError
from pointel.io.columns import RGB
from pointel.io.labelled import Columns, holds
from pointel.io.shape import LasSource

STEPS = 2**31 - 4  # each side of the offset
COARSEST = 1e-4  # the most that a point may move, as a fraction of the cloud's middle half


def new_source(
    points: np.ndarray, fields: Columns, has_geo_keys: bool
) -> tuple[LasSource, set[str]]:
    """LAS 1.4, and the names of the fields that its standard dimensions hold exactly.

    Point formats from 6 must give their CRS as WKT, so one in GeoTIFF keys gets an older format.
    """
    import laspy

    if not np.isfinite(points).all():
        raise PointelError("LAS cannot hold points that are not finite. Write .ply, .csv or .npz.")
    has_colour = all(name in fields and holds("u2", fields[name]) for name in RGB)
    point_format = ((1, 3) if has_geo_keys else (6, 7))[has_colour]
    header = laspy.LasHeader(version="1.4", point_format=point_format)
    header.generating_software = "pointel"
    if not has_geo_keys:  # before 2.7, laspy flips the bit when it is asked to clear it
        header.global_encoding.wkt = True
    records = laspy.PackedPointRecord.zeros(len(points), header.point_format)
    moved = 0.0
    for axis, values in enumerate(points.T):
        error, header.scales[axis], header.offsets[axis] = _grid(values)
        records["XYZ"[axis]] = np.rint((values - header.offsets[axis]) / header.scales[axis])
        moved = max(moved, error)
    sample = points[:: max(len(points) // 10_000, 1)]
    spread = np.ptp(np.quantile(sample, [0.25, 0.75], axis=0), axis=0).max()
    if spread and moved > COARSEST * spread:
        raise PointelError(
            f"some points lie so far from the rest that LAS would move others by {moved:.3g}. "
            "Write .ply, .csv or .npz."
        )
    records["return_number"] = records["number_of_returns"] = np.ones(len(points), np.uint8)
    stored = set()
    for each in list(header.point_format.dimensions)[3:]:
        values, dtype = fields.get(each.name), each.dtype or np.dtype("u1")
        if values is None or not holds(dtype, values):
            continue
        if each.dtype is not None or values.max() <= each.max:  # a bit field has no type
            records[each.name] = values.astype(dtype)
            stored.add(each.name)
    header.update(records)
    head = io.BytesIO()
    header.write_to(head)
    return LasSource(head.getvalue(), records.array, b""), stored


def _grid(values: np.ndarray) -> tuple[float, float, float]:
    """The largest error, scale and offset of the finest grid that spans the values.

    A power of ten suits numbers that were once decimal, and a power of two all others.
    """
    low, high = float(values.min()), float(values.max())
    if low == high:
        return 0.0, 0.001, low
    finest = max((high / 2 - low / 2) / STEPS, math.ulp(max(-low, high)))
    grids = []
    for scale in 10.0 ** math.ceil(math.log10(finest)), 2.0 ** math.ceil(math.log2(finest)):
        offset = round((low / 2 + high / 2) / scale) * scale
        error = np.abs(np.rint((values - offset) / scale) * scale + offset - values).max()
        grids.append((float(error), scale, offset))
    return min(grids)
