"""LAS and LAZ: each stored point as it was, with extra dimensions after it."""

import io
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np

from pointel.errors import PointelError
from pointel.io.attributes import attribute
from pointel.io.columns import BLOCK_ROWS, RGB
from pointel.io.formats.las.crs import GEO_KEYS, WKT
from pointel.io.formats.las.grid import new_source
from pointel.io.formats.las.reader import PARALLEL_PROCESS, decoded
from pointel.io.formats.las.records import (
    COMPRESSED,
    EXTRA_BYTES,
    EXTRA_TYPES,
    LASZIP,
    NOTES,
    STALE_USERS,
    Envelope,
    Record,
    descriptor,
    envelope_of,
    parsed_header,
    record,
    write_head,
    write_tail,
)
from pointel.io.labelled import Columns, Labelled, blocks, cannot_hold, holds, renamed
from pointel.io.notes import coordinate_notes, group_notes
from pointel.io.shape import GROUP, LasSource, Shape

WITH_COLOUR = {0: 2, 1: 3, 4: 5, 6: 7, 9: 10}  # the point format that differs by little else
LEGEND = (b"pointel", 1)
CHUNK_ROWS = 50_000  # the compressor's own; it gives one chunk to each core


def write_laz(file: BinaryIO, labelled: Labelled) -> None:
    write_las(file, labelled, compress=True)


def write_las(file: BinaryIO, labelled: Labelled, compress: bool = False) -> None:
    import laspy

    source, envelope, fields, stored = _start(labelled)
    if labelled.label:
        fields[labelled.label] = _narrowed(labelled, labelled.fields[labelled.label])
    header = parsed_header(source.head)
    old = header.point_format
    is_coloured = labelled.is_coloured
    new = laspy.PointFormat(WITH_COLOUR.get(old.id, old.id) if is_coloured else old.id)
    if new.id != old.id and set(old.extra_dimension_names) & set(new.dimension_names):
        raise PointelError("the input's extra dimensions have the names of colours. Write .ply.")
    colours = {name: fields.pop(name) for name in RGB if is_coloured}

    # laspy takes these for its own, whatever the file says.
    reserved = {*"xyz", *new.dimension_names, *new.dtype().names, *old.dimension_names}
    reserved |= set(laspy.point.dims.OLD_LASPY_NAMES)
    added = {name: _storable(name, fields[name]) for name in fields if name not in stored}
    added = renamed(added, reserved, lambda name: name.replace("\0", "_"))
    described = b"".join(
        descriptor(name, values.dtype, labelled.unlabelled if name == labelled.label else None)
        for name, values in added.items()
    )
    vlrs = _with_descriptors(envelope.vlrs, header, described)
    if labelled.names:
        vlrs.append(record(LEGEND, "part names", labelled.legend().encode()))
    shape = labelled.shape
    has_crs = not envelope.data().keys().isdisjoint([WKT, GEO_KEYS])
    notes = coordinate_notes(replace(shape, crs=None) if has_crs else shape)
    if notes := notes + (group_notes(shape) if GROUP in fields else []):
        vlrs = [each for each in vlrs if each.key != NOTES]
        vlrs.append(record(NOTES, "up axis and units", " ".join(notes).encode()))

    size = new.size + old.num_extra_bytes + sum(values.itemsize for values in added.values())
    batches = _batches(source.records, old, new, colours | added, size)
    if compress:
        import lazrs

        layout = lazrs.LazVlr.new_for_compression(new.id, size - new.size)
        vlrs.append(record(LASZIP, "lazrs", layout.record_data()))
        write_head(file, envelope, vlrs, new.id | COMPRESSED, size)
        _compress(file, layout, batches)
    else:
        write_head(file, envelope, vlrs, new.id, size)
        file.writelines(batch.data for batch in batches)
    write_tail(file, envelope)


def _start(labelled: Labelled) -> tuple[LasSource, Envelope, Columns, set[str]]:
    """The file to add to, the fields to write, and those of them that it already holds."""
    shape, old = labelled.shape, Envelope(b"", [], b"", [])
    if isinstance(source := shape.source, LasSource):
        old = _without_stale(envelope_of(source.head, source.tail))
        if stored := _unchanged(shape, source, parsed_header(source.head)):
            fields = labelled.with_rgb(np.uint16) if labelled.is_coloured else dict(labelled.fields)
            return source, old, fields, stored
    fields = _with_intensity(labelled.with_rgb(np.uint16), shape)
    has_wkt = WKT in old.data()
    vlrs, evlrs = (
        [r for r in records if r.key == WKT or (r.key[0] == WKT[0] and not has_wkt)]
        for records in (old.vlrs, old.evlrs)
    )
    source, stored = new_source(shape.points, fields, GEO_KEYS in old.data() and not has_wkt)
    head = bytearray(source.head)
    if old.header:
        head[6] |= old.header[6] & 1  # how to read the times
    return source, Envelope(bytes(head), vlrs, b"", evlrs), fields, stored


def _without_stale(envelope: Envelope) -> Envelope:
    if envelope.is_cut:
        raise PointelError(
            "the input's header records are cut or damaged, so they cannot be kept. "
            "Copy it again, or write .ply."
        )
    vlrs = [each for each in envelope.vlrs if each.key[0] not in STALE_USERS]
    evlrs = [each for each in envelope.evlrs if each.key[0] not in STALE_USERS]
    # The reader has moved any descriptors into the VLRs.
    return envelope._replace(vlrs=vlrs, evlrs=[each for each in evlrs if each.key != EXTRA_BYTES])


def _with_intensity(fields: Columns, shape: Shape) -> Columns:
    """With 16 bits of intensity for viewers, and the exact values beside them if those differ."""
    found, own = attribute(shape, "intensity"), fields.get("intensity")
    if found is None or (own is not None and holds("u2", own)):
        return fields
    values = found[:, 0]
    if own is None and holds("u2", values):
        return fields | {"intensity": values}
    low, high = min(values.min(), 0), max(values.max(), 1)
    scaled = np.rint((values - low) / (high - low) * 65_535)
    return {"original_intensity": values if own is None else own} | fields | {"intensity": scaled}


def _unchanged(shape: Shape, source: LasSource, header: Any) -> set[str]:
    """The file's fields, or none if the caller has changed any of them, or the points."""
    if len(source.records) != len(shape.points):
        return set()
    names: set[str] = set()
    for block in blocks(len(shape.points), CHUNK_ROWS):
        stored = decoded(header, source.records[block])
        names = set(stored.fields)
        if not names <= shape.fields.keys():
            return set()
        pairs = [(values, shape.fields[name][block]) for name, values in stored.fields.items()]
        if not all(_same(*pair) for pair in [(stored.points, shape.points[block]), *pairs]):
            return set()
    return names


def _same(first: np.ndarray, second: np.ndarray) -> bool:
    is_view = first.__array_interface__ == second.__array_interface__
    return is_view or (first.dtype == second.dtype and first.tobytes() == second.tobytes())


def _narrowed(labelled: Labelled, labels: np.ndarray) -> np.ndarray:
    """In the smallest type for all the ids: each further byte costs time to compress."""
    ends = np.array([labels.min(), labels.max(), labelled.unlabelled, *labelled.names])
    return labels.astype(next(code for code in ("i1", "i2", "i4", "i8") if holds(code, ends)))


def _storable(name: str, values: np.ndarray) -> np.ndarray:
    code = values.dtype.str[1:]
    code = {"b1": "u1", "f2": "f4"}.get(code, code)
    if code not in EXTRA_TYPES:
        raise cannot_hold("LAS", name, values)
    return values.astype(f"<{code}", copy=False)


def _with_descriptors(vlrs: list[Record], header: Any, added: bytes) -> list[Record]:
    """Descriptors follow the order of the bytes, so any bytes without one need one first."""
    known = header.vlrs.get("ExtraBytesVlr")  # laspy has dropped one that describes nothing
    sizes = [each.dtype().itemsize for each in known[0].extra_bytes_structs] if known else []
    loose = header.point_format.num_extra_bytes - sum(sizes)
    names = ["ExtraBytes"] if loose == 1 else [f"ExtraBytes_{index}" for index in range(loose)]
    added = b"".join(descriptor(name, np.dtype("u1")) for name in names) + added
    others = [each for each in vlrs if each.key != EXTRA_BYTES]
    if not known:
        return [*others, record(EXTRA_BYTES, "Extra Bytes Record", added)]
    index, own = next((index, each) for index, each in enumerate(vlrs) if each.key == EXTRA_BYTES)
    return [*others[:index], own._replace(data=own.data + added), *others[index:]]


def _batches(
    records: np.ndarray, old: Any, new: Any, columns: Columns, size: int
) -> Iterator[np.ndarray]:
    """The new records as bytes, a few chunks for each core at a time."""
    standard = new.dtype()
    gained = new.size - old.num_standard_bytes
    # Colour goes into the middle of a record: what follows it moves back.
    cut = standard.fields["red"][1] if gained else old.size
    offsets, end = {}, old.size + gained
    for name, values in columns.items():
        if name in standard.names:
            offsets[name] = standard.fields[name][1]
        else:
            offsets[name], end = end, end + values.itemsize
    stored = np.ascontiguousarray(records).view(np.uint8).reshape(len(records), old.size)
    for batch in blocks(len(records), CHUNK_ROWS * min(4 * (os.cpu_count() or 1), 64)):
        table = np.zeros((batch.stop - batch.start, size), np.uint8)
        for block in blocks(len(table), BLOCK_ROWS):
            rows, source = table[block], stored[batch][block]
            rows[:, :cut] = source[:, :cut]
            rows[:, cut + gained : old.size + gained] = source[:, cut:]
            for name, values in columns.items():
                index = rows[:, offsets[name] : offsets[name] + values.itemsize]
                index.view(values.dtype)[:, 0] = values[batch][block]
        yield table.ravel()


class _Watched(io.RawIOBase):
    """Remembers a failure to write, whose cause the compressor would hide."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.failure: OSError | None = None

    def write(self, data: Any) -> int:
        return self._call(self.file.write, data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._call(self.file.seek, offset, whence)

    def _call(self, method: Any, *arguments: Any) -> int:
        try:
            return method(*arguments)
        except OSError as error:
            self.failure = error
            raise


def _compress(file: BinaryIO, layout: Any, batches: Iterator[np.ndarray]) -> None:
    import lazrs

    is_parallel = os.getpid() == PARALLEL_PROCESS
    watched = _Watched(file)
    try:
        compressor = (lazrs.ParLasZipCompressor if is_parallel else lazrs.LasZipCompressor)(
            watched, layout
        )
        for batch in batches:
            compressor.compress_many(batch)
        compressor.done()
    except lazrs.LazrsError as error:
        raise watched.failure or error from None
