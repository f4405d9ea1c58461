"""The one container for a cloud or a mesh."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

Axis = Literal["x", "y", "z"]
UNLABELLED = int(np.iinfo(np.int64).min)  # the part id of a row without a label
GROUP = "group"  # the field that numbers a file's groups, nodes or the parts of its assembly


class LasSource(NamedTuple):
    """A LAS file as it was stored. The shape's fields share the memory of `records`."""

    head: bytes  # the header and the VLRs
    records: np.ndarray
    tail: bytes  # the EVLRs


class PolygonSource(NamedTuple):
    triangles: np.ndarray  # how many each of the file's polygons became


class TextSource(NamedTuple):
    has_header: bool


class Crs(NamedTuple):
    """What preparation needs to know of a coordinate reference system.

    Attributes:
        kind: "geographic" has longitude as x and latitude as y, in degrees.
        z_scale: the unit of z in units of x and y or, where those are degrees, in metres.
    """

    kind: Literal["projected", "geographic", "geocentric"]
    z_scale: float = 1.0


@dataclass(frozen=True, eq=False)
class Shape:
    """A file's own rows and coordinates.

    Attributes:
        points: float64 [N, 3]. Rows that the file marks as missing are not finite.
        faces: integer [F, 3] rows of `points`, or None for a cloud.
        fields: each other per-point value, [N], under the file's own name.
        face_fields: each per-face value, [F].
        up: the up axis that the format prescribes.
        source: what else of the file is needed to match labels to it or to write it back.
        path: the file that it was read from.
        crs: the kind of coordinates that the file declares, if it does.
        no_data: for each field that declares one, the value that stands for "missing".
        group_names: the name of each value of the `group` field, which may be empty or repeat.
        read_materials: given `path`, the colour of each triangle's corners, [F, 3, 3] in 0..1.
            Textures are slow to load, so it is called only when colour is needed.
    """

    points: np.ndarray
    faces: np.ndarray | None = None
    fields: dict[str, np.ndarray] = field(default_factory=dict)
    face_fields: dict[str, np.ndarray] = field(default_factory=dict)
    up: Axis = "z"
    source: LasSource | PolygonSource | TextSource | None = field(default=None, repr=False)
    path: str | None = None
    crs: Crs | None = None
    no_data: dict[str, float] = field(default_factory=dict)
    group_names: tuple[str, ...] = field(default=(), repr=False)
    read_materials: Callable[[Path], np.ndarray | None] | None = field(default=None, repr=False)
