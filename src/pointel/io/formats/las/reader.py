"""LAS and LAZ through laspy, with the checks that it leaves out."""

import multiprocessing
import os
import struct
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from pointel.io.checks import check_complete, check_limits, damaged
from pointel.io.columns import flattened, stack
from pointel.io.formats.las.crs import declared_crs
from pointel.io.shape import LasSource, Shape

# The parallel decoder's threads do not survive a fork, and it would wait for them forever. A worker
# that had lazrs before it had this module may have been forked with them too.
MAY_BE_FORKED = "lazrs" in sys.modules and multiprocessing.parent_process() is not None
PARALLEL_PROCESS = None if MAY_BE_FORKED else os.getpid()
RECORD_HEADER_BYTES = 54
UNCHUNKED, LAYERED = b"\1\0", b"\3\0"
LAYERS = {6: 9, 7: 10, 8: 11, 9: 10, 10: 12}  # by point format; each extra byte adds one


def read_las(path: Path) -> Shape:
    import laspy

    size = path.stat().st_size
    with path.open("rb") as file:
        _check_layout(file, size)
        reader = laspy.LasReader(file, closefd=False, read_evlrs=False)
        header = reader.header
        check_limits(header.point_count)
        if header.point_count == 0:
            return Shape(np.empty((0, 3)))
        if header.are_points_compressed:
            is_parallel = _count_chunks(file, header, size) > 1 and os.getpid() == PARALLEL_PROCESS
            backends = laspy.LazBackend
            reader.laz_backend = backends.LazrsParallel if is_parallel else backends.Lazrs
            file.seek(header.offset_to_point_data)
        else:
            held = (size - header.offset_to_point_data) // header.point_format.size
            check_complete(header.point_count, held, "points")
        records = reader.read_points(-1)
        file.seek(0)
        head = file.read(header.offset_to_point_data)
        file.seek(min(tail_start(header) or size, size))
        source = LasSource(head, records.array, file.read())
    shape = replace(decoded(header, records.array), source=source)
    vlrs = _vlrs(source, header)
    return replace(
        shape, crs=declared_crs(vlrs, header.global_encoding.wkt), no_data=_no_data(header)
    )


def _vlrs(source: LasSource, header: Any) -> dict[tuple[bytes, int], bytes]:
    found = {}
    size, _, count = struct.unpack_from("<HII", source.head, 94)
    for data, start, left, layout in (
        (source.head, size, count, "<2x16sHH32x"),
        (source.tail, 0, header.number_of_evlrs, "<2x16sHQ32x"),
    ):
        while left and start + struct.calcsize(layout) <= len(data):
            user, number, size = struct.unpack_from(layout, data, start)
            start, left = start + struct.calcsize(layout) + size, left - 1
            found[user.partition(b"\0")[0], number] = data[start - size : start]
    return found


def _no_data(header: Any) -> dict[str, float]:
    found = {}
    for vlr in header.vlrs.get("ExtraBytesVlr"):
        for each in vlr.extra_bytes_structs:
            if 0 < each.data_type <= 10 and each.options & 1:
                value = np.frombuffer(bytes(each._no_data), f"<{each.dtype().kind}8", 1)
                value = value.astype(each.dtype())
                if each.scale is not None or each.offset is not None:
                    value = value * (each.scale or 1) + (each.offset or 0)
                found[each.format_name()] = value[0].item()
    return found


def tail_start(header: Any) -> int:
    """Where the EVLRs start, or 0. LAS 1.3 has at most one, for waveforms."""
    if header.version.minor < 4:
        return header.start_of_waveform_data_packet_record
    return header.start_of_first_evlr if header.number_of_evlrs else 0


def decoded(header: Any, stored: np.ndarray) -> Shape:
    import laspy

    records = laspy.PackedPointRecord(stored, header.point_format)
    points = stack([records.array[axis] for axis in "XYZ"])
    points *= header.scales
    points += header.offsets
    names = [name for name in header.point_format.dimension_names if name not in ("X", "Y", "Z")]
    return Shape(points, fields=flattened({name: np.asarray(records[name]) for name in names}))


def _check_layout(file: BinaryIO, size: int) -> None:
    """laspy would read as many bytes and records as these two header values say."""
    start = file.read(104)
    file.seek(0)
    if len(start) < 104 or not start.startswith(b"LASF"):
        raise damaged("it does not start with a LAS header")
    points_start, records = struct.unpack_from("<II", start, 96)
    check_complete(points_start, size, "header bytes")
    check_complete(records, points_start // RECORD_HEADER_BYTES, "header records")


def _count_chunks(file: BinaryIO, header: Any, size: int) -> int:
    """Check the chunk table too: the decoder allocates what it says, and aborts if it cannot."""
    import lazrs

    settings = header.vlrs.get("LasZipVlr")[0].record_data
    layout = lazrs.LazVlr(settings)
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

    file.seek(header.offset_to_point_data)
    table = lazrs.read_chunk_table(file, layout)
    counts = [points for points, _ in table]
    check_complete(sum(length for _, length in table), size, "compressed bytes")
    check_complete(header.point_count, sum(counts), "points")
    if sum(counts[:-1]) > header.point_count:
        raise damaged(f"it holds more than the {header.point_count:,} points that it declares")
    if settings.startswith(LAYERED):
        _check_layers(file, header, [length for _, length in table])
    return chunks


def _check_layers(file: BinaryIO, header: Any, chunk_lengths: list[int]) -> None:
    """A LAS 1.4 chunk starts with one plain point, its count, and the size of each layer."""
    point = header.point_format
    layers = LAYERS[point.id] + point.num_extra_bytes
    start = header.offset_to_point_data + 8
    for length in filter(None, chunk_lengths):
        file.seek(start + point.size + 4)
        sizes = struct.unpack(f"<{layers}I", file.read(4 * layers))
        check_complete(sum(sizes), length, "bytes in a compressed chunk")
        start += length
