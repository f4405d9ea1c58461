"""LAS and LAZ through laspy, with the checks that it leaves out."""

import multiprocessing
import os
import struct
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from pointel.errors import PointelError
from pointel.io.checks import check_complete, check_limits, damaged
from pointel.io.columns import flattened, stack
from pointel.io.formats.las.crs import declared_crs
from pointel.io.formats.las.extra_bytes import no_data_values, repaired_head
from pointel.io.formats.las.records import (
    LASZIP,
    NOTES,
    VLR,
    envelope_of,
    parsed_header,
    tail_start,
)
from pointel.io.notes import with_notes
from pointel.io.shape import LasSource, Shape

# The parallel decoder's threads do not survive a fork, and it would wait for them forever. A worker
# that had lazrs before it had this module may have been forked with them too.
MAY_BE_FORKED = "lazrs" in sys.modules and multiprocessing.parent_process() is not None
PARALLEL_PROCESS = None if MAY_BE_FORKED else os.getpid()
UNCHUNKED, LAYERED = b"\1\0", b"\3\0"
LAYERS = {6: 9, 7: 10, 8: 11, 9: 10, 10: 12}  # by point format; each extra byte adds one


def read_las(path: Path) -> Shape:
    with path.open("rb") as file:
        return read_stream(file)


def read_stream(file: BinaryIO) -> Shape:
    size = file.seek(0, os.SEEK_END)
    head = _read_head(file, size)
    file.seek(min(tail_start(head)[0] or size, size))
    tail = file.read()
    envelope = envelope_of(head, tail)
    start, head = len(head), repaired_head(head, envelope)
    header = parsed_header(head)
    check_limits(header.point_count)
    if header.point_count == 0:
        return Shape(np.empty((0, 3)))
    dtype, vlrs = header.point_format.dtype(), envelope.data()
    file.seek(start)
    if header.are_points_compressed:
        records = _decompress(file, header, vlrs[LASZIP], size).view(dtype)
    else:
        check_complete(header.point_count, (size - start) // dtype.itemsize, "points")
        records = np.empty(header.point_count, dtype)
        file.readinto(records.view(np.uint8))  # type: ignore[attr-defined]
    shape = replace(
        decoded(header, records),
        source=LasSource(head, records, tail),
        crs=declared_crs(vlrs, header.global_encoding.wkt),
        no_data=no_data_values(header),
    )
    return with_notes(shape, vlrs.get(NOTES, b"").decode(errors="replace").split())


def decoded(header: Any, stored: np.ndarray) -> Shape:
    import laspy

    records = laspy.PackedPointRecord(stored, header.point_format)
    points = stack([records.array[axis] for axis in "XYZ"])
    points *= header.scales
    points += header.offsets
    names = [name for name in header.point_format.dimension_names if name not in ("X", "Y", "Z")]
    return Shape(points, fields=flattened({name: np.asarray(records[name]) for name in names}))


def _read_head(file: BinaryIO, size: int) -> bytes:
    """The header and the VLRs, of which laspy would read as many as the header claims."""
    file.seek(0)
    start = file.read(104)
    if len(start) < 104 or not start.startswith(b"LASF"):
        raise damaged("it does not start with a LAS header")
    points_start, records = struct.unpack_from("<II", start, 96)
    check_complete(points_start, size, "header bytes")
    check_complete(records, points_start // VLR.size, "header records")
    file.seek(0)
    return file.read(points_start)


def _decompress(file: BinaryIO, header: Any, settings: bytes, size: int) -> np.ndarray:
    """The records' bytes, from a file that is at the start of its points."""
    import lazrs

    start, is_old = file.tell(), settings.startswith(UNCHUNKED)
    if is_old:  # LASzip 1 wrote one chunk and left its size at 0, on which the decoder panics
        settings = settings[:12] + struct.pack("<I", 2**32 - 2) + settings[16:]
    try:
        is_parallel = _count_chunks(file, header, settings, size) > 1
        is_parallel &= os.getpid() == PARALLEL_PROCESS
        file.seek(start)
        decoder = lazrs.ParLasZipDecompressor if is_parallel else lazrs.LasZipDecompressor
        data = np.zeros(header.point_count * header.point_format.size, np.uint8)
        decoder(file, settings).decompress_many(data)
    except lazrs.LazrsError as error:
        if not is_old and "not supported" not in str(error):
            raise
        raise PointelError(
            f"it was compressed by {'an old' if is_old else 'a'} version of LASzip that cannot be "
            f"decoded here ({error}). Convert it to .las with laszip or PDAL."
        ) from None
    return data


def _count_chunks(file: BinaryIO, header: Any, settings: bytes, size: int) -> int:
    """Check the chunk table too: the decoder allocates what it says, and aborts if it cannot."""
    import lazrs

    start, layout = file.tell(), lazrs.LazVlr(settings)
    if layout.item_size() != header.point_format.size:
        raise damaged("its header and its compression record disagree on the size of a point")
    if settings.startswith(UNCHUNKED):
        return 1
    (table_start,) = struct.unpack("<q", file.read(8))
    if table_start == -1:  # a writer that could not seek puts it last
        file.seek(-8, os.SEEK_END)
        (table_start,) = struct.unpack("<q", file.read(8))
    check_complete(table_start + 8, size, "bytes")
    file.seek(max(table_start, 0) + 4)
    chunks = int.from_bytes(file.read(4), "little")
    check_complete(chunks, size // layout.item_size(), "compressed chunks")

    file.seek(start)
    table = lazrs.read_chunk_table(file, layout)
    counts = [points for points, _ in table]
    check_complete(sum(length for _, length in table), size, "compressed bytes")
    check_complete(header.point_count, sum(counts), "points")
    if sum(counts[:-1]) > header.point_count:
        raise damaged(f"it holds more than the {header.point_count:,} points that it declares")
    if settings.startswith(LAYERED):
        _check_layers(file, header, start + 8, [length for _, length in table])
    return chunks


def _check_layers(file: BinaryIO, header: Any, start: int, chunk_lengths: list[int]) -> None:
    """A LAS 1.4 chunk starts with one plain point, its count, and the size of each layer."""
    point = header.point_format
    layers = LAYERS[point.id] + point.num_extra_bytes
    for length in filter(None, chunk_lengths):
        file.seek(start + point.size + 4)
        sizes = struct.unpack(f"<{layers}I", file.read(4 * layers))
        check_complete(sum(sizes), length, "bytes in a compressed chunk")
        start += length
