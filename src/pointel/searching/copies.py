"""Group the shapes that are the same geometry, and find the copies of a query.

Each shape is compared with the first shapes of the few groups that its descriptor is nearest to,
and joins one or starts its own. So a shape costs the same in a library of any size, a thousand
copies count as one candidate, and a size series cannot chain into one group.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from pointel.searching.geometry.alignment import scale_of
from pointel.searching.geometry.comparison import Described, fit
from pointel.searching.geometry.descriptor import Tolerance, is_described, mismatch, scaled
from pointel.searching.geometry.dimensions import Dimensions, box_frame, extents
from pointel.searching.geometry.surface import Surface
from pointel.utils.arrays import in_blocks
from pointel.utils.logging import progress_bar

_NEAREST = _CANDIDATES = 8
_MILLIMETRES = 1000.0  # in a metre
_MAX_HEIGHT_GAP = 0.1  # in radii, between two copies that stand the same way up


class Shapes(Protocol):
    """`DESCRIPTOR` records [N], and the surface of each row if it can be read."""

    records: np.ndarray

    def surface(self, row: int) -> Surface | None: ...


class Rule(NamedTuple):
    """What counts as a copy. With `upright`, it must also stand the same way up."""

    tolerance: Tolerance
    mirrored: bool = False
    rescaled: bool = False
    upright: bool = False


class Copy(NamedTuple):
    """A row that is a copy of a reference. Lengths are in the reference's units."""

    row: int
    distance: float
    dimensions: Dimensions
    scale: float
    mirrored: bool


class Reference:
    """A shape that others are compared with. `read` gives its surface."""

    def __init__(self, record: np.ndarray, read: Callable[[], Surface | None]) -> None:
        self.record, self.read = record, read
        self.dimensions: Dimensions | None = None  # known once it has a copy
        self._box: np.ndarray | None = None

    def box(self, surface: Surface) -> np.ndarray:
        """[3, 3]: from its surface's frame to that of its smallest box, in its file's units."""
        if self._box is None:
            self._box = box_frame(surface) * surface.radius
            self.dimensions = extents(surface.vertices, self._box)
        return self._box


class Sizes:
    """A library's radii, as contiguous columns that are quick to scan."""

    def __init__(self, records: np.ndarray) -> None:
        self._log_radii = np.where(is_described(records), records["log_radius"], np.nan)
        self._errors, self._in_metres = (
            records["axis_errors"][:, 0].copy(),
            records["in_metres"].copy(),
        )

    def like(self, record: np.ndarray) -> np.ndarray:
        """The rows whose radius is about that of a described shape."""
        gaps, units = self._log_radii - record["log_radius"], self._in_metres - record["in_metres"]
        converted = gaps + np.float32(np.log(_MILLIMETRES)) * units
        reach = 0.03 + 4 * (self._errors + record["axis_errors"][0])
        return np.flatnonzero(np.minimum(abs(gaps), abs(converted)) < reach)


class CopyFinder:
    """Finds copies among a library's shapes.

    Two samplings of one surface have descriptors as far apart as those of similar shapes, so in a
    large library most clouds have such a candidate. Unless `thorough`, failed comparisons of
    clouds are rationed, and the less likely ones are skipped once the ration runs low. Clouds with
    the same points are always compared.

    Attributes:
        skipped: how many comparisons the ration did not allow.
    """

    def __init__(self, shapes: Shapes, rule: Rule, thorough: bool = False) -> None:
        self._shapes, self._rule = shapes, rule
        self._ration, self.skipped = np.inf if thorough else 150.0, 0

    def groups(self) -> list[tuple[int, Dimensions | None, list[Copy]]]:
        """For each group, the row of its first shape, that shape's dimensions, and its copies."""
        records = self._shapes.records
        rows = np.flatnonzero(is_described(records))
        # A cloud, or a file with two possible units, might match two shapes that differ.
        rows = rows[np.lexsort((records["in_metres"][rows], records["count"][rows] > 0))]
        firsts: dict[int, Reference] = {}
        groups, is_first = defaultdict(list), np.zeros(len(records), bool)
        with progress_bar("Comparing") as show:
            for done, (row, near) in enumerate(self._near_firsts(rows, is_first)):
                for first in self._candidates(records[row], near, _CANDIDATES):
                    if copy := self._copy(firsts[first], row):
                        groups[first].append(copy)
                        break
                else:
                    is_first[row] = True
                    firsts[row] = Reference(records[row], partial(self._shapes.surface, row))
                show(done / len(rows))
        return [(row, firsts[row].dimensions, groups[row]) for row in sorted(groups)]

    def copies_of(self, query: Reference, near: np.ndarray, count: int) -> list[Copy]:
        """Up to `count` copies of a shape among the rows `near`, the closest first."""
        copies: list[Copy] = []
        for row in self._candidates(query.record, near, _CANDIDATES + count):
            if len(copies) < count and (copy := self._copy(query, row)):
                copies.append(copy)
        return sorted(copies, key=lambda copy: copy.distance)

    def _candidates(self, record: np.ndarray, rows: np.ndarray, count: int) -> Iterator[int]:
        """Up to `count` of the rows that may be copies of a described shape, likeliest first."""
        rule, others = self._rule, self._shapes.records[rows]
        gaps = mismatch(others, record, rule.tolerance, rule.rescaled)
        if (units := others["in_metres"] - record["in_metres"]).any():
            converted = scaled(others, _MILLIMETRES**units)
            gaps = np.minimum(gaps, mismatch(converted, record, rule.tolerance, rule.rescaled))
        self._ration += 0.03
        for at in gaps.argsort(kind="stable")[: min(count, (gaps <= 1).sum())]:
            has_cloud = record["count"] > 0 or others["count"][at] > 0
            if has_cloud and gaps[at] > max(self._ration / 100, 0.1):
                self.skipped += 1
            else:
                yield int(rows[at])

    def _copy(self, reference: Reference, row: int) -> Copy | None:
        rule, record = self._rule, self._shapes.records[row]
        ours, theirs = reference.read(), self._shapes.surface(row)
        if not (ours and theirs):
            return None
        if rule.upright and abs(ours.heights() - theirs.heights()).max() > _MAX_HEIGHT_GAP:
            return None
        # glTF declares metres, but programs often write millimetres there all the same.
        unit = _MILLIMETRES ** float(record["in_metres"] - reference.record["in_metres"])
        scales: list[float | None] = [
            scale
            for scale in dict.fromkeys([1.0, unit])
            if mismatch(reference.record, scaled(record, scale), rule.tolerance) <= 1
        ]
        pair = Described(ours, reference.record), Described(theirs, record)
        for scale in [*scales, None] if rule.rescaled else scales:
            for mirrored in (False, True) if rule.mirrored else (False,):
                if found := fit(*pair, rule.tolerance, scale, mirrored):
                    size = 1.0 if scale else theirs.radius / (ours.radius * scale_of(found.pose))
                    to_box = found.pose[:3] @ reference.box(ours) * size
                    dimensions = extents(theirs.vertices, to_box)
                    return Copy(row, found.distance * ours.radius, dimensions, size, mirrored)
        self._ration -= bool(record["count"] or reference.record["count"])
        return None

    def _near_firsts(
        self, rows: np.ndarray, is_first: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Each row with the first shapes that lie near it. The caller keeps `is_first`."""
        records, any_size = self._shapes.records, self._rule.rescaled
        has_units = records["in_metres"].any() and not any_size
        units = [1.0, _MILLIMETRES, 1 / _MILLIMETRES] if has_units else [1.0]
        # A k-d tree cannot grow, so it is built for each block, whose own rows are all tried.
        for block in in_blocks(rows, 64 + 2 * int(len(rows) ** 0.5)):
            earlier, own = np.flatnonzero(is_first), records[block]
            nearest = [_nearest(scaled(own, unit), records[earlier], any_size) for unit in units]
            for row, near in zip(block.tolist(), earlier[np.hstack(nearest)]):
                yield row, np.union1d(near, block[is_first[block]])


def _nearest(asked: np.ndarray, known: np.ndarray, any_size: bool) -> np.ndarray:
    """[asked, K] indices of known records: the nearest by their axes, and by all their numbers."""
    from scipy.spatial import cKDTree

    if not len(known):
        return np.empty((len(asked), 0), int)

    def spaces(records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        axes = np.log(records["axes"] + 0.05) + records["log_radius"][:, None] * (not any_size)
        return axes, np.hstack([4 * axes, records["spectrum"]])

    ranks = np.arange(1, min(_NEAREST, len(known)) + 1)
    trees = (cKDTree(points, balanced_tree=False) for points in spaces(known))
    return np.hstack([tree.query(at, ranks, eps=1)[1] for tree, at in zip(trees, spaces(asked))])
