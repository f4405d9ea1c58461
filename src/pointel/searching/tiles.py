"""Index the objects of tiles, and read them again."""

from collections import Counter, defaultdict
from collections.abc import Collection
from functools import cache

from pointel.data.entry import Entry
from pointel.data.inputs import Source, list_inputs, split_sources
from pointel.data.objects import Tiles
from pointel.data.tile import NoSuchFieldError
from pointel.errors import PointelError
from pointel.searching.store import Item
from pointel.utils.logging import abridged, logger

File = tuple[str | None, int | None]  # a path, and the row in an HDF5 file


def with_objects(
    described: list[tuple[Source, Item]],
    old: list[Item],
    objects: str | None,
    given: Collection[File],
) -> list[tuple[Source, Item]]:
    """Replaces each tile with its objects. One that has not changed is not read.

    Args:
        described: Whole files and arrays.
        old: What the index holds. Its files keep their field, and new ones get its commonest.
        objects: The field for the `given` files and for arrays, if the caller named one.
    """
    held, tiles = defaultdict(list), cache(Tiles)
    for item in old:
        held[item.path, item.row].append(item)
    fields = Counter(item.field for item in old if item.field)
    remembered = max(fields, key=fields.__getitem__, default=None)
    found, plain = [], []
    for source, item in described:
        known = held[item.path, item.row] if item.path else []
        is_asked = objects is not None and (item.path, item.row) in given
        field = objects if is_asked else known[0].field if known else remembered
        if field is None or isinstance(source.content, PointelError):
            found.append((source, item))
            continue
        if known and all((each.field, each.stamp) == (field, item.stamp) for each in known):
            found += [(_object_source(source.content, each, tiles(field)), each) for each in known]
            continue
        for each in split_sources([source], tiles(field)):
            if isinstance(each.content, Entry) and (own := each.content.object):
                found.append((each, item._replace(name=each.name, field=field, object=own.id)))
            elif isinstance(each.content, NoSuchFieldError) and not (is_asked or known):
                found.append((source, item))
                plain.append(source.name)
            else:  # without its stamp, so that the error is reported
                found.append((each, item._replace(stamp=0)))
    if plain:
        logger.info(f"Indexed whole, as they have no field {remembered!r}: {abridged(plain)}")
    return found


class ItemReader:
    """Gives indexed shapes as inputs. Objects of one tile that are read in a row share one read."""

    def __init__(self) -> None:
        self._tiles: dict[str, Tiles] = {}

    def source(self, item: Item) -> Source:
        """One whose file is gone gives an error when it is read."""
        listed = list_inputs(item.path)[item.row or 0 :] if item.path else []
        content = listed[0].content if listed else PointelError(f"{item.name}: is gone")
        if item.field is None or not isinstance(content, Entry):
            return Source(item.name, content)
        return _object_source(content, item, self._tiles.setdefault(item.field, Tiles(item.field)))


def _object_source(whole: Entry, item: Item, tiles: Tiles) -> Source:
    assert item.object is not None
    return Source(item.name, tiles.entry(whole, item.object))
