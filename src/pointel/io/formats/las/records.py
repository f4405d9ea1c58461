"""A LAS file's header and records, changed in place. Our own, because laspy rebuilds them: it
drops the no-data values of extra dimensions, and refuses to write a file that it read as COPC."""

import io
import struct
from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from pointel.errors import PointelError

VLR, EVLR = struct.Struct("<2s16sHH32s"), struct.Struct("<2s16sHQ32s")
DESCRIPTOR = struct.Struct("<2xBB32s4x8s144x")
EXTRA_TYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8"]  # LAS counts from 1
EXTRA_BYTES, WAVEFORMS = (b"LASF_Spec", 4), (b"LASF_Spec", 65_535)
LASZIP = (b"laszip encoded", 22_204)
# These give offsets into the compressed points, which do not stay where they were.
STALE_USERS = (LASZIP[0], b"copc")
NOTES = (b"pointel", 2)
NAME_BYTES, VLR_BYTES = 32, 65_535
COMPRESSED = 0x80


class Record(NamedTuple):
    reserved: bytes
    user: bytes
    number: int
    description: bytes
    data: bytes

    @property
    def key(self) -> tuple[bytes, int]:
        return self.user.partition(b"\0")[0], self.number

    def packed(self, layout: struct.Struct) -> bytes:
        if layout is VLR and len(self.data) > VLR_BYTES:
            raise PointelError("LAS has no room for so many fields or part names. Write .ply.")
        return layout.pack(*self[:3], len(self.data), self.description) + self.data


class Envelope(NamedTuple):
    """All of a file but its points."""

    header: bytes
    vlrs: list[Record]
    padding: bytes
    evlrs: list[Record]
    is_cut: bool = False

    def data(self) -> dict[tuple[bytes, int], bytes]:
        return {each.key: each.data for each in self.vlrs + self.evlrs}


def record(key: tuple[bytes, int], description: str, data: bytes) -> Record:
    return Record(b"", *key, description.encode(), data)


def descriptor(name: str, dtype: np.dtype, no_data: int | None = None) -> bytes:
    if len(name.encode()) > NAME_BYTES:
        raise PointelError(
            f"the field name {name!r} is longer than the {NAME_BYTES} bytes that LAS allows. "
            "Write .ply or .npz."
        )
    kind = EXTRA_TYPES.index(dtype.str[1:]) + 1
    value = struct.pack("<q", no_data or 0)
    return DESCRIPTOR.pack(kind, no_data is not None, name.encode(), value)


def parsed_header(head: bytes) -> Any:
    import laspy

    return laspy.LasHeader.read_from(io.BytesIO(head))


def tail_start(head: bytes) -> tuple[int, int]:
    """Where the EVLRs start, or 0, and their number. LAS 1.3 has at most one, for waveforms."""
    if head[25] >= 4:
        start, count = struct.unpack_from("<QI", head, 235)
        return (start, count) if start and count else (0, 0)
    return (struct.unpack_from("<Q", head, 227)[0], 1) if head[25] == 3 else (0, 0)


def envelope_of(head: bytes, tail: bytes) -> Envelope:
    """With the records that are whole."""
    size, _, count = struct.unpack_from("<HII", head, 94)
    vlrs, end = _records(head, size, count, VLR)
    # Some LAS 1.3 files point to waveforms that are not there.
    extended = tail_start(head)[1] if tail or head[25] >= 4 else 0
    evlrs, _ = _records(tail, 0, extended, EVLR)
    is_cut = len(vlrs) < count or len(evlrs) < extended
    return Envelope(head[:size], vlrs, head[end:], evlrs, is_cut)


def _records(
    data: bytes, start: int, count: int, layout: struct.Struct
) -> tuple[list[Record], int]:
    records: list[Record] = []
    while len(records) < count and start + layout.size <= len(data):
        reserved, user, number, size, description = layout.unpack_from(data, start)
        if (end := start + layout.size + size) > len(data):
            break
        records.append(Record(reserved, user, number, description, data[end - size : end]))
        start = end
    return records, start


def write_head(
    file: BinaryIO, envelope: Envelope, vlrs: Sequence[Record], point_format: int, point_bytes: int
) -> None:
    header, body = bytearray(envelope.header), b"".join(each.packed(VLR) for each in vlrs)
    start = len(header) + len(body) + len(envelope.padding)
    struct.pack_into("<IIBH", header, 96, start, len(vlrs), point_format, point_bytes)
    if point_format & ~COMPRESSED >= 2:  # colour came with LAS 1.2, whose header is no longer
        header[25] = max(header[25], 2)
    file.write(header + body + envelope.padding)


def write_tail(file: BinaryIO, envelope: Envelope) -> None:
    """Add the EVLRs, and tell the header where they are now."""
    minor = envelope.header[25]
    first, waveforms = file.seek(0, io.SEEK_END), 0
    for each in envelope.evlrs:
        if each.key == WAVEFORMS or minor == 3:
            waveforms = file.tell()
        file.write(each.packed(EVLR))
    file.seek(227)
    if minor >= 3:
        file.write(struct.pack("<Q", waveforms))
    if minor >= 4:
        file.write(struct.pack("<QI", first if envelope.evlrs else 0, len(envelope.evlrs)))
