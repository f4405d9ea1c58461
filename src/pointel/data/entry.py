"""What a layout knows of a shape before it is read."""

from collections.abc import Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from pointel.data.held import Held
from pointel.io import Axis

if TYPE_CHECKING:
    from pointel.data.objects import Tiles

Split = Literal["train", "val", "test"]
SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


class TileObject(NamedTuple):
    """One object of a tile: its id, its name if the file gives one, and what reads the tile."""

    id: int | str
    name: str | None
    tiles: "Tiles"


class Entry(NamedTuple):
    """`name` is unique in a data set, and stays the same when the set is moved."""

    name: str
    path: str
    row: int | None = None  # in an HDF5 file
    label: str | None = None
    split: Split | None = None
    group: str | None = None
    up: Axis | None = None
    pictures: tuple[str, ...] = ()
    part_offset: int = 0  # added to the part ids in its file
    held: Held | None = None  # if it is in memory
    object: TileObject | None = None  # if it is only one object of its file, row or array

    @property
    def location(self) -> str:
        return f"{self.whole_location}#{self.object.id}" if self.object else self.whole_location

    @property
    def whole_location(self) -> str:
        return self.path if self.row is None else f"{self.path}:{self.row}"


class Listing(NamedTuple):
    layout: str
    entries: list[Entry]
    passed_over: list[str]
    parts: Mapping[str, range] = {}  # the ids of each category, where a benchmark fixes them
    column: str | None = None  # of the table, if the labels are numbers
    fractional: Entry | None = None  # in memory, the first whose label can be no class


# The path of data in memory, whose listing `memory.data_path` sets for the length of a call.
IN_MEMORY = Path("<data in memory>")
listing_in_memory: ContextVar[Listing] = ContextVar("listing_in_memory")
