"""The descriptors of a LAS file's extra fields, which programs get wrong in several ways."""

import io
import struct
from typing import Any

import numpy as np

from pointel.io.formats.las.records import (
    DESCRIPTOR,
    EXTRA_BYTES,
    EXTRA_TYPES,
    NAME_BYTES,
    Envelope,
    record,
    write_head,
)

NAME = slice(4, 4 + NAME_BYTES)
HAS_NO_DATA = 1


def repaired_head(head: bytes, envelope: Envelope) -> bytes:
    """The header and VLRs with one record of descriptors that laspy can follow.

    They are gathered from VLRs and EVLRs. Those for which a point has no room are dropped, and a
    name that is taken gets a number.
    """
    import laspy

    found = [each.data for each in envelope.vlrs + envelope.evlrs if each.key == EXTRA_BYTES]
    if not found:
        return head
    format_id, point_bytes = struct.unpack_from("<BH", head, 104)
    standard = laspy.PointFormat(format_id & 0x3F)
    room, taken = point_bytes - standard.size, {*standard.dimension_names, *standard.dtype().names}
    stored, described = b"".join(dict.fromkeys(found)), b""
    for start in range(0, len(stored) - DESCRIPTOR.size + 1, DESCRIPTOR.size):
        each = bytearray(stored[start : start + DESCRIPTOR.size])
        if not 0 < (size := _size(*each[2:4])) <= room:
            break
        old = each[NAME].partition(b"\0")[0]
        name = stem = old.decode(errors="ignore") or "unnamed"
        number = 1
        while name in taken:
            name = f"{stem.encode()[:27].decode(errors='ignore')}_{(number := number + 1)}"
        if name.encode() != old:
            each[NAME] = name.encode().ljust(NAME_BYTES, b"\0")
        taken.add(name)
        room, described = room - size, described + each
    if [each.data for each in envelope.vlrs if each.key == EXTRA_BYTES] == [described]:
        return head
    vlrs = [each for each in envelope.vlrs if each.key != EXTRA_BYTES]
    vlrs += [record(EXTRA_BYTES, "Extra Bytes Record", described)] if described else []
    write_head(file := io.BytesIO(), envelope, vlrs, format_id, point_bytes)
    return file.getvalue()


def _size(data_type: int, options: int) -> int:
    """Type 0 is as many plain bytes as `options` says; 11 to 30 are pairs and triples."""
    if not 0 < data_type <= 30:
        return 0 if data_type else options
    elements, kind = divmod(data_type - 1, 10)
    return (elements + 1) * np.dtype(EXTRA_TYPES[kind]).itemsize


def no_data_values(header: Any) -> dict[str, float]:
    """Each declared one, scaled as its field is."""
    found = {}
    for vlr in header.vlrs.get("ExtraBytesVlr"):
        for each in vlr.extra_bytes_structs:
            if 0 < each.data_type <= 10 and each.options & HAS_NO_DATA:
                # It is stored in eight bytes, whatever the field's own size.
                dtype = each.dtype()
                value = np.frombuffer(bytes(each), f"<{dtype.kind}8", 1, 40).astype(dtype)
                if each.scale is not None or each.offset is not None:
                    value = value * (each.scale or np.ones(1)) + (each.offset or 0)
                found[each.format_name()] = value[0].item()
    return found
