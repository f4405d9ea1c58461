"""Write each tile back, with the prediction for each point's object."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from pointel.data.inputs import OnError, Source, object_of
from pointel.data.tile import Tile
from pointel.errors import PointelError
from pointel.inference.model import Model
from pointel.utils.logging import logger


def predict_into_tiles(
    model: Model,
    sources: list[Source],
    files: Mapping[str, Path],
    colour: bool,
    category: str | None,
    fail: OnError,
) -> Iterator[tuple[str, Any, Path]]:
    """Each object's name, prediction and output file. One tile is held at a time.

    Args:
        sources: The objects, tile by tile.
        files: The file to write for each tile, by the tile's name.
        fail: Called for each object that cannot be used, or whose tile cannot be written.
    """
    decoder = model.decoder()
    for name, group in groupby(sources, lambda source: object_of(source)["file"]):
        some = list(group)
        pairs = [(each.name, found) for each, found in model.decoded(some, fail, category)]
        if not pairs:
            continue
        entry = some[0].content
        try:
            tile = entry.object.tiles.open(entry)
            columns = [decoder.point_fields(prediction) for _, prediction in pairs]
            ids = [prediction.object for _, prediction in pairs]
            blank = decoder.point_fields(None)
            fields = _spread(tile, ids, columns, blank)
            face_fields = _spread_over_faces(tile, ids, columns, blank)
            decoder.write_fields(files[name], tile.shape, fields, face_fields, colour)
        except PointelError as error:
            for failed, _ in pairs:
                fail(failed, error)
            continue
        logger.info(f"Wrote {files[name]}, with {len(pairs):,} objects labelled")
        yield from ((own, prediction, files[name]) for own, prediction in pairs)


def _spread(
    tile: Tile, ids: list, columns: list[dict[str, Any]], blank: dict[str, Any]
) -> dict[str, np.ndarray]:
    """[N] for each key: every point has its object's value, or else the blank one."""
    fields = {key: np.full(len(tile.shape.points), value) for key, value in blank.items()}
    for object_id, values in zip(ids, columns):
        rows = tile.vertices(object_id)
        for key, field in fields.items():
            field[rows] = values[key]
    return fields


def _spread_over_faces(
    tile: Tile, ids: list, columns: list[dict[str, Any]], blank: dict[str, Any]
) -> dict[str, np.ndarray]:
    """The same for faces, where they have the ids: a vertex may lie between two objects."""
    if not tile.on_faces or tile.shape.faces is None:
        return {}
    keys = [key for key, value in columns[0].items() if not np.ndim(value)]
    fields = {key: np.full(len(tile.shape.faces), blank[key]) for key in keys}
    for object_id, values in zip(ids, columns):
        for key, field in fields.items():
            field[tile.rows(object_id)] = values[key]
    return fields
