"""An index's shapes as geometry: their descriptors, and their surfaces read from the files."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pointel import io
from pointel.data.entry import Entry
from pointel.data.inputs import Source, list_inputs, read_source
from pointel.data.preprocess import find_inliers
from pointel.errors import PointelError
from pointel.searching.geometry.descriptor import describe_surface, is_described, surface_of
from pointel.searching.geometry.surface import Surface
from pointel.searching.store import Item, Store, item_stamps
from pointel.utils.logging import abridged, logger, progress_bar

_MAX_CACHED_BYTES = 256 << 20


class Library:
    """The shapes of an open index. The surfaces that were used last stay in memory.

    Attributes:
        records: `DESCRIPTOR` [N].
    """

    def __init__(self, store: Store, source: Callable[[int], Source]) -> None:
        self.records, self._store, self._source = store.descriptors, store, source
        self._surfaces: OrderedDict[int, Surface] = OrderedDict()
        self._unreadable: set[int] = set()
        self._cached_bytes, self._reaches_files = 0, False

    def surface(self, row: int) -> Surface | None:
        """None if the shape's file cannot be read, or it was indexed from memory."""
        if row in self._surfaces:
            self._surfaces.move_to_end(row)
            return self._surfaces[row]
        if row in self._unreadable:
            return None
        try:
            surface = read_surface(self._source(row), self._store.config.preparation.up)
        except PointelError:
            self._unreadable.add(row)
            return None
        self._surfaces[row], self._reaches_files = surface, True
        self._cached_bytes += surface.nbytes
        while self._cached_bytes > _MAX_CACHED_BYTES and len(self._surfaces) > 2:
            self._cached_bytes -= self._surfaces.popitem(last=False)[1].nbytes
        return surface

    def refresh(self) -> None:
        """Describes the files that have changed, and those that the index holds no record of."""
        is_current = _are_current(self._store.items())
        self._reaches_files |= bool(is_current.any())
        self.records = self.records.copy()
        rows = np.flatnonzero(~is_current | ~is_described(self.records)).tolist()
        with progress_bar("Measuring", bool(rows)) as show:
            for done, row in enumerate(rows):
                was_unreadable = row in self._unreadable
                if surface := self.surface(row):
                    self.records[row] = describe_surface(surface)
                elif is_described(self.records[row]) and not was_unreadable:
                    self._unreadable.remove(row)  # it is missed only if it may have a copy
                show(done / len(rows))

    def report_unreadable(self) -> None:
        """Says which shapes could not be compared. That is an error if none could."""
        if not self._unreadable:
            return
        names = abridged([self._store.item(row).name for row in sorted(self._unreadable)])
        message = (
            f"{len(self._unreadable):,} shapes may have duplicates but cannot be compared, as "
            f"their files cannot be read or they were indexed from memory: {names}. Index them "
            "from files that are within reach, or give a --threshold to group by score alone"
        )
        if not self._reaches_files:
            raise PointelError(f"{self._store.path}: {message}")
        logger.warning(message)


def read_surface(source: Source, up: io.Axis | None) -> Surface:
    """`up` replaces the shape's own up axis."""
    shape = io.to_cartesian(read_source(source), source.name)
    return surface_of(replace(shape, up=up or shape.up), find_inliers(shape, source.name))


def _are_current(items: Sequence[Item]) -> np.ndarray:
    """bool [N]: whether each item's file is as it was when indexed."""
    listed = list_inputs(sorted({item.path for item in items if item.path}))
    entries = [e._replace(name=Path(e.path).name) for _, e in listed if isinstance(e, Entry)]
    stamps = dict(zip(((entry.path, entry.row) for entry in entries), item_stamps(entries)))
    return np.array([stamps.get((item.path or "", item.row)) == item.stamp for item in items], bool)
