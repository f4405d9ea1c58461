"""Group the shapes that are the same geometry, and find the copies of a query.

Each shape is compared with the first shapes of the few groups that its descriptor is nearest to,
and joins one or starts its own. So a shape costs the same in a library of any size, a thousand
copies count as one candidate, and a size series cannot chain into one group.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from pointel.searching.geometry.alignment import scale_of
from pointel.searching.geometry.comparison import Described, fit
from pointel.searching.geometry.descriptor import Tolerance, mismatch
from pointel.searching.geometry.dimensions import box_frame, extents
from pointel.searching.geometry.surface import Surface
from pointel.utils.arrays import in_blocks
from pointel.utils.logging import progress_bar

Dimensions = tuple[float, float, float]
_NEAREST = 8
_BUDGET, _CLOUD_COST = 8, 3  # for each shape, in comparisons of two meshes
_MILLIMETRES = 1000.0  # in a metre


class Library(NamedTuple):
    """Shapes to be compared.

    Attributes:
        records: `DESCRIPTOR` [N]. Shapes that are not described are left out.
        surface: reads the shape of a row, or gives None if it cannot be read.
        in_metres: whether a row's format declares metres, as glTF does. Programs often write
            millimetres there all the same, so both readings are tried.
    """

    records: np.ndarray
    surface: Callable[[int], Surface | None]
    in_metres: np.ndarray


class Rule(NamedTuple):
    """What counts as a copy."""

    tolerance: Tolerance
    mirrored: bool = False
    rescaled: bool = False


class Copy(NamedTuple):
    """A row that is a copy of a reference. Lengths are in the reference's units."""

    row: int
    distance: float
    dimensions: Dimensions
    scale: float
    mirrored: bool


class Reference:
    """A shape that others are compared with."""

    def __init__(self, record: np.ndarray, in_metres: bool) -> None:
        self._record, self._in_metres = record, in_metres
        self._box: np.ndarray | None = None
        self.dimensions: Dimensions | None = None  # known once it has a copy

    def copy(self, surface: Surface, library: Library, row: int, rule: Rule) -> Copy | None:
        """The row as a copy of this shape, whose `surface` the caller keeps or reads again."""
        if (theirs := library.surface(row)) is None:
            return None
        reference, other = Described(surface, self._record), Described(theirs, library.records[row])
        unit = _MILLIMETRES ** (int(library.in_metres[row]) - int(self._in_metres))
        scales: list[float | None] = [
            scale
            for scale in dict.fromkeys([1.0, unit])
            if mismatch(self._record, _scaled(other.record, scale), rule.tolerance) <= 1
        ]
        for scale in [*scales, None] if rule.rescaled else scales:
            for mirrored in (False, True) if rule.mirrored else (False,):
                if not (found := fit(reference, other, rule.tolerance, scale, mirrored)):
                    continue
                if self._box is None:
                    self._box = box_frame(surface) * surface.radius
                    self.dimensions = extents(surface.vertices, self._box)
                size = 1.0 if scale else theirs.radius / (surface.radius * scale_of(found.pose))
                dimensions = extents(theirs.vertices, found.pose[:3] @ self._box * size)
                return Copy(row, found.distance * surface.radius, dimensions, size, mirrored)
        return None


def find_groups(library: Library, rule: Rule) -> list[tuple[int, Dimensions | None, list[Copy]]]:
    """For each group, the row of its first shape, that shape's dimensions, and its copies."""
    records = library.records
    rows = np.flatnonzero(records["axes"][:, 0] > 0)
    # A cloud, or a file with two possible units, might match two shapes that differ.
    rows = rows[np.lexsort((library.in_metres[rows], records["count"][rows] > 0))]
    references: dict[int, Reference] = {}
    groups = defaultdict(list)
    is_first, done = np.zeros(len(records), bool), 0
    with progress_bar("Comparing") as show:
        for row, candidates in _candidates(library, rows, is_first, rule):
            for first in candidates:
                reference = references.get(first) or Reference(
                    records[first], library.in_metres[first]
                )
                surface = library.surface(first)
                if surface and (copy := reference.copy(surface, library, row, rule)):
                    references[first] = reference
                    groups[first].append(copy)
                    break
            else:
                is_first[row] = True
            show((done := done + 1) / len(rows))
    return [(row, references[row].dimensions, groups[row]) for row in sorted(groups)]


def candidates_for(
    record: np.ndarray,
    in_metres: bool,
    library: Library,
    rows: np.ndarray,
    rule: Rule,
    budget: int = _BUDGET,
) -> list[int]:
    """The few of the rows that are likeliest to be copies of a described shape, best first."""
    others, units = library.records[rows], library.in_metres[rows].astype(int) - int(in_metres)
    gaps = mismatch(record, others, rule.tolerance, rule.rescaled)
    if units.any():
        converted = _scaled(others, _MILLIMETRES**units)
        gaps = np.minimum(gaps, mismatch(record, converted, rule.tolerance, rule.rescaled))
    ranked = rows[gaps.argsort(kind="stable")[: (gaps <= 1).sum()]]
    # Clouds cost more to compare, and their descriptors rule out fewer shapes.
    has_cloud = (library.records["count"][ranked] > 0) | (record["count"] > 0)
    return ranked[np.where(has_cloud, _CLOUD_COST, 1).cumsum() <= budget].tolist()


def _scaled(records: np.ndarray, scale: float | np.ndarray) -> np.ndarray:
    scaled = np.array(records)
    scaled["log_radius"] += np.log(scale)
    return scaled


def _candidates(
    library: Library, rows: np.ndarray, is_first: np.ndarray, rule: Rule
) -> Iterator[tuple[int, list[int]]]:
    """Each row with the first shapes that it may be a copy of. The caller keeps `is_first`."""
    records, has_units = library.records, library.in_metres.any() and not rule.rescaled
    units = [1.0, _MILLIMETRES, 1 / _MILLIMETRES] if has_units else [1.0]
    # A k-d tree cannot grow, so it is built for each block, whose own rows are searched in full.
    for block in in_blocks(rows, 64 + 3 * int(len(rows) ** 0.5)):
        earlier, own = np.flatnonzero(is_first), records[block]
        nearest = [_nearest(_scaled(own, unit), records[earlier], rule) for unit in units]
        for row, near in zip(block.tolist(), earlier[np.hstack(nearest)]):
            near = np.union1d(near, block[is_first[block]])
            yield row, candidates_for(records[row], library.in_metres[row], library, near, rule)


def _nearest(asked: np.ndarray, known: np.ndarray, rule: Rule) -> np.ndarray:
    """[asked, K] indices of known records: the nearest by their axes, and by all their numbers."""
    from scipy.spatial import cKDTree

    if not len(known):
        return np.empty((len(asked), 0), int)

    def spaces(records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        axes = np.log(records["axes"] + 0.05) + records["log_radius"][:, None] * (not rule.rescaled)
        return axes, np.hstack([4 * axes, records["spectrum"]])

    ranks = np.arange(1, min(_NEAREST, len(known)) + 1)
    pairs = zip(spaces(known), spaces(asked))
    return np.hstack([cKDTree(points).query(queries, ranks, eps=1)[1] for points, queries in pairs])
