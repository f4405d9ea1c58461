"""List each object of a tile as a shape of its own, and read the tile once for all of them."""

from collections.abc import Iterable
from threading import Lock

from pointel import io
from pointel.data.entry import Entry, TileObject
from pointel.data.held import Held
from pointel.data.layouts import hdf5
from pointel.data.tile import MIN_POINTS, ObjectId, Tile
from pointel.errors import PointelError
from pointel.utils.logging import abridged, logger

_MOST_KEPT_POINTS = 4_000_000  # in tiles other than the latest


def read_whole(entry: Entry) -> io.Shape:
    """The entry's file, HDF5 row or array. For an object, that is its whole tile."""
    if entry.held:
        return entry.held.shape(entry.whole_location)
    return io.read(entry.path) if entry.row is None else hdf5.read_rows(entry.path, [entry.row])[0]


class Tiles:
    """Reads tiles for the entries of one listing, and keeps the latest ones in memory.

    Attributes:
        field: The field that holds the objects' ids.
        too_small: An entry for each object that `split` left out for its size.
    """

    def __init__(self, field: str) -> None:
        self.field = field
        self.too_small: list[Entry] = []
        self._open: dict[str, Tile | PointelError] = {}
        self._kept_points = 0
        self._lock = Lock()

    def open(self, entry: Entry) -> Tile:
        """The tile that `entry` is, or is an object of."""
        key = entry.whole_location
        with self._lock:
            if key not in self._open:
                while self._kept_points > _MOST_KEPT_POINTS:
                    self._kept_points -= _size(self._open.pop(next(iter(self._open))))
                try:
                    self._open[key] = Tile(read_whole(entry), self.field, key)
                except PointelError as error:
                    self._open[key] = type(error)(str(error))  # without the traceback's arrays
                self._kept_points += _size(self._open[key])
            tile = self._open[key]
        if isinstance(tile, PointelError):
            raise type(tile)(str(tile))
        return tile

    def entry(self, whole: Entry, object_id: ObjectId, name: str | None = None) -> Entry:
        """The entry of one object of the tile `whole`. Nothing is read."""
        own = TileObject(object_id, name, self)
        return whole._replace(name=f"{whole.name}#{object_id}", pictures=(), object=own)

    def split(self, whole: Entry) -> list[Entry]:
        """An entry for each usable object of a tile, with the tile's label, split and group."""
        tile = self.open(whole)
        if tile.background is not None:
            logger.info(
                f"{tile.name}: {tile.field} {tile.background} lies all over the tile, so it is "
                "taken for the background, not for an object"
            )
        if not tile.ids:
            found = f"only ones with under {MIN_POINTS} points" if tile.too_small else "no ids"
            raise PointelError(
                f"{tile.name}: has no objects, as its field {tile.field!r} has {found}; check "
                "--objects"
            )
        self.too_small += [self.entry(whole, i, tile.object_name(i)) for i in tile.too_small]
        return [self.entry(whole, each, tile.object_name(each)) for each in tile.ids]

    def split_all(self, entries: Iterable[Entry]) -> list[Entry]:
        """The objects of a data set. One that has an entry keeps it, in its tile's split.

        A tile that cannot be read stays one entry, which gives the error when it is read.
        """
        entries = list(entries)
        listed, found = {entry.name: entry for entry in entries if entry.object}, []
        for whole in (entry for entry in entries if not entry.object):
            try:
                for each in self.split(whole):
                    own = listed.pop(each.name, each)
                    found.append(own._replace(split=own.split or whole.split, up=whole.up))
            except PointelError as error:
                found.append(whole._replace(held=Held(error, None, str(error))))
        self.report_too_small()
        return [*found, *listed.values()]

    def report_too_small(self, start: int = 0) -> None:
        """Tells the user of `too_small`, from the index `start` on."""
        if names := list(dict.fromkeys(entry.name for entry in self.too_small[start:])):
            logger.info(
                f"Left out {len(names):,} object{'s' * (len(names) > 1)} with under {MIN_POINTS} "
                f"points: {abridged(names)}"
            )


def _size(tile: Tile | PointelError) -> int:
    return len(tile.shape.points) if isinstance(tile, Tile) else 0
