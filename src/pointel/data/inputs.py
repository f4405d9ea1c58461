"""Whatever a caller passes as shapes -> a named source for each."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pointel import io
from pointel.data.entry import Entry
from pointel.data.held import Held
from pointel.data.layouts.detect import list_files
from pointel.data.loading import read_entry
from pointel.data.objects import Tiles
from pointel.errors import PointelError
from pointel.io.objects import ShapeObject, as_shape, is_shape_object, without_tensor


class Source(NamedTuple):
    name: str
    content: Any  # an Entry, a Shape, an array, or the error that listing it gave


ShapeLike = str | os.PathLike[str] | ShapeObject
Inputs = ShapeLike | Iterable[ShapeLike | Sequence[Sequence[float]] | Source]
OnError = Callable[[str, PointelError], object]


def report_error(name: str, error: PointelError, on_error: OnError | None) -> None:
    """Passes an input's error to the caller's function or, without one, raises it."""
    if on_error is None:
        raise error
    on_error(name, error)


def list_inputs(inputs: Inputs, objects: str | None = None) -> list[Source]:
    """One source for each shape: folders and batches are opened up.

    With `objects`, the name of a field, each id in it is one shape, named "FILE#ID".
    """
    if objects is not None:
        return split_sources(list_inputs(inputs), Tiles(objects))
    inputs = without_tensor(inputs)
    if isinstance(inputs, np.ndarray):
        alone = inputs.ndim != 3 and inputs.dtype.kind not in "OU"
    else:
        alone = isinstance(inputs, str | os.PathLike) or not isinstance(inputs, Iterable)
    sources, ups = [], dict[Path, io.Axis | None]()
    for index, item in enumerate([inputs] if alone else inputs):  # type: ignore[arg-type]
        if isinstance(item, str | os.PathLike):
            try:
                sources += [Source(each.location, each) for each in list_files(Path(item), ups)]
            except PointelError as error:
                sources.append(Source(str(item), error))
        else:
            sources.append(item if isinstance(item, Source) else _in_memory(item, f"input {index}"))
    return sources


def split_sources(sources: list[Source], tiles: Tiles) -> list[Source]:
    """The usable objects of each source, in order. A source without any gives its error."""
    found, reported = [], len(tiles.too_small)
    for source in {source.name: source for source in sources}.values():
        name, whole = source
        if isinstance(whole, PointelError) or (isinstance(whole, Entry) and whole.object):
            found.append(source)
            continue
        if not isinstance(whole, Entry):
            whole = Entry(name, name, held=Held(whole, None, ""))
        try:
            found += [Source(entry.location, entry) for entry in tiles.split(whole)]
        except PointelError as error:
            found.append(Source(name, error.with_traceback(None)))  # which holds the tile
    tiles.report_too_small(reported)
    return found


def object_of(source: Source) -> dict[str, Any]:
    """Its `file` and, if it is an object of a tile, its `object` id and any `object_name`."""
    name, entry = source
    if not (isinstance(entry, Entry) and (own := entry.object)):
        return {"file": name}
    named = {"object_name": own.name} if own.name else {}
    return {"file": name.removesuffix(f"#{own.id}"), "object": own.id, **named}


def subject(entry: Entry) -> dict[str, Any]:
    """`object_of` for a data set's shape."""
    return object_of(Source(entry.location, entry))


def _in_memory(item: Any, name: str) -> Source:
    try:
        return Source(name, as_shape(item, name) if is_shape_object(item) else without_tensor(item))
    except PointelError as error:
        return Source(name, error)


def read_source(source: Source) -> io.Shape:
    """The source's shape, or the error that keeps it from being one."""
    name, content = source
    if isinstance(content, PointelError):
        raise content
    if isinstance(content, Entry):
        return read_entry(content)[0]
    return as_shape(content, name)


def refuse_to_overwrite(outs: Iterable[Path], sources: list[Source]) -> None:
    """Raises if an output file is one of the inputs, under any name."""

    def identity(path: Path) -> tuple[int, int]:
        return (status := path.stat()).st_dev, status.st_ino

    if not (present := [out for out in outs if out.exists()]):
        return
    paths = {Path(c.path) for _, c in sources if isinstance(c, Entry | io.Shape) and c.path}
    inputs = {identity(path) for path in paths if path.exists()}
    for out in present:
        if out.is_dir():
            raise PointelError(f"{out}: is a folder; name a file to write")
        if identity(out) in inputs:
            raise PointelError(f"{out}: is one of the inputs; choose another --out")


def output_names(sources: list[Source], suffix: str | None) -> dict[str, str]:
    """A relative path for each source. A format that cannot hold labels becomes PLY."""
    targets: dict[str, str] = {}
    taken = set()
    for name, content in sources:
        own = Path(content.name if isinstance(content, Entry) else Path(name).name or "shape")
        stem = str(own.with_suffix(""))
        if isinstance(content, Entry) and content.object:
            stem = f"{Path(content.name.removesuffix(f'#{content.object.id}')).with_suffix('')}"
            stem += "-" + "".join(c if c.isalnum() else "_" for c in str(content.object.id))
        if isinstance(content, Entry) and content.row is not None:
            stem += f"-{content.row}"
        ending = suffix or (own.suffix if own.suffix.lower() in io.LABELLED_SUFFIXES else ".ply")
        file, copy = stem + ending, 1
        while file.casefold() in taken and targets.get(name) != file:
            file = f"{stem}-{(copy := copy + 1)}{ending}"
        targets[name] = file
        taken.add(file.casefold())
    return targets
