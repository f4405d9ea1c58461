"""E57 through libE57Format. pye57's `read_scan` cannot read 16-bit colour or normals, and takes a
pose's parts by position where the format names them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pointel.io.checks import check_complete, check_limits, damaged, import_extra
from pointel.io.colour import in_unit_range
from pointel.io.columns import RGB, joined, merge, stack
from pointel.io.placement import rotation_matrix
from pointel.io.shape import Shape

CARTESIAN = ("cartesianX", "cartesianY", "cartesianZ")
SPHERICAL = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")
NORMALS = ("nor:normalX", "nor:normalY", "nor:normalZ")
COLOUR = ("colorRed", "colorGreen", "colorBlue")
# Where a scan declares each field's range, and the flag of its invalid values.
LIMITED = dict.fromkeys(COLOUR, ("colorLimits", "isColorInvalid"))
LIMITED["intensity"] = ("intensityLimits", "isIntensityInvalid")
BLOCK_ROWS = 1_000_000
_NO_WHEEL = " (on Linux for Arm, that needs a C++ compiler and Xerces-C), or export the scan as LAS"


class Scan(NamedTuple):
    shape: Shape
    limits: dict[str, tuple[float, float] | None]


def read_e57(path: Path) -> Shape:
    libe57 = import_extra("pye57.libe57", "e57", "E57", _NO_WHEEL)
    with path.open("rb") as file:
        start = file.read(24)
    if not start.startswith(b"ASTM-E57"):
        raise damaged("it does not start with 'ASTM-E57'")
    check_complete(int.from_bytes(start[16:], "little"), path.stat().st_size, "bytes")
    image = libe57.ImageFile(str(path), "r")
    try:
        listed = image.root()["data3D"]
        scans = [listed[index] for index in range(listed.childCount())]
        counts = [scan["points"].childCount() for scan in scans]
        check_limits(sum(counts))
        parts = [_read_scan(image, scan) for scan, count in zip(scans, counts) if count]
        _add_normalised(parts, COLOUR, RGB)
        _add_normalised(parts, ["intensity"], ["normalised_intensity"])
        return merge([part.shape for part in parts])
    finally:
        image.close()


def _read_scan(image: Any, scan: Any) -> Scan:
    fields = _read_columns(image, scan["points"])
    limits = {name: _limits(scan, name, fields[name]) for name in LIMITED if name in fields}
    if all(name in fields for name in CARTESIAN):
        invalid = fields.pop("cartesianInvalidState", None)
        points = stack([fields.pop(name) for name in CARTESIAN])
    else:
        invalid = fields.pop("sphericalInvalidState", None)
        distance, azimuth, elevation = (fields.pop(name) for name in SPHERICAL)
        level = distance * np.cos(elevation)
        points = stack(
            [level * np.cos(azimuth), level * np.sin(azimuth), distance * np.sin(elevation)]
        )
    # Beams that hit nothing are flagged or, by some scanners, only left at the scan's origin.
    missed = _at_origin(points)
    if invalid is not None:
        missed |= invalid != 0
    if missed.any():
        points = points[~missed]
        fields = {name: values[~missed] for name, values in fields.items()}
    if scan.isDefined("pose/rotation"):
        rotation = rotation_matrix(*(scan["pose"]["rotation"][part].value() for part in "wxyz"))
        points = points @ rotation.T
        if all(name in fields for name in NORMALS):
            fields.update(zip(NORMALS, rotation @ [fields[name] for name in NORMALS]))
    if scan.isDefined("pose/translation"):
        points += [scan["pose"]["translation"][axis].value() for axis in "xyz"]
    return Scan(Shape(points, fields=fields), limits)


def _limits(scan: Any, name: str, values: np.ndarray) -> tuple[float, float] | None:
    """The range that the sensor can give for this field, if the scan declares a credible one."""
    paths = [f"{LIMITED[name][0]}/{name}{end}" for end in ("Minimum", "Maximum")]
    if not all(scan.isDefined(path) for path in paths):
        return None
    nodes = [scan[path.partition("/")[0]][path.partition("/")[2]] for path in paths]
    low, high = (getattr(node, "scaledValue", node.value)() for node in nodes)
    least, most, slack = np.nanmin(values), np.nanmax(values), 1e-6 * (high - low)
    # Some programs declare the intensities that occur, which says nothing about the sensor.
    is_own_range = name == "intensity" and max(abs(least - low), abs(most - high)) <= slack
    is_within = low - slack <= least and most <= high + 0.1 * (high - low)
    return (low, high) if low < high and is_within and not is_own_range else None


def _add_normalised(scans: list[Scan], names: Sequence[str], added: Sequence[str]) -> None:
    """Add the fields in 0..1, with NaN where they are invalid, unless that would tell nothing."""
    if not all(name in scan.limits for scan in scans for name in names):
        return
    flag, usual = LIMITED[names[0]][1], (0, 255) if len(names) == 3 else (0, 1)
    if not any(
        np.any(shape.fields.get(flag, 0)) or any(limits[n] not in (None, usual) for n in names)
        for shape, limits in scans
    ):
        return
    for shape, limits in scans:
        for name, new in zip(names, added):
            values = shape.fields[name]
            if name in COLOUR and not limits[name]:
                values = in_unit_range(values) if len(values) else values
            low, high = limits[name] or (0, 1)
            values = np.where(shape.fields.get(flag, 0), np.nan, (values - low) / (high - low))
            shape.fields[new] = values.astype(np.float32)


def _at_origin(points: np.ndarray) -> np.ndarray:
    """Bool [N]: the rows at 0, 0, 0, unless there is just one, which may be a real corner."""
    found = (points[:, 0] == 0) & (points[:, 1] == 0) & (points[:, 2] == 0)
    return found if np.count_nonzero(found) > 1 else np.zeros_like(found)


def _read_columns(image: Any, records: Any) -> dict[str, np.ndarray]:
    """In blocks, so that memory follows what the file holds and not what it declares."""
    from pye57 import libe57

    prototype = libe57.StructureNode(records.prototype())
    nodes = [prototype[index] for index in range(prototype.childCount())]
    numeric = libe57.FloatNode, libe57.IntegerNode, libe57.ScaledIntegerNode
    capacity = min(records.childCount(), BLOCK_ROWS)
    block = {node.elementName(): np.empty(capacity) for node in nodes if isinstance(node, numeric)}
    buffers = libe57.VectorSourceDestBuffer()
    for name, values in block.items():
        buffers.append(libe57.SourceDestBuffer(image, name, values, capacity, True, True))
    parts: dict[str, list[np.ndarray]] = {name: [] for name in block}
    reader, held = records.reader(buffers), 0
    try:
        while count := reader.read():
            held += count
            for name, values in block.items():
                parts[name].append(values[:count].copy())
    finally:
        reader.close()
    check_complete(records.childCount(), held, "points")
    return {name: joined(parts.pop(name)) for name in block}
