"""NPZ, member by member: `np.savez` would take a field called `file` for its own argument."""

import re
import zipfile
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy

from pointel.errors import PointelError
from pointel.io.formats.numpy.reader import FACE_PREFIX
from pointel.io.labelled import Labelled, renamed

OWN = ("points", "faces", "legend")


def write(file: BinaryIO, labelled: Labelled) -> None:
    shape = labelled.shape
    reserved = [*OWN, *(name for name in labelled.fields if name.lower() in OWN)]
    arrays = {"points": shape.points.astype(np.float64, copy=False)}
    arrays |= renamed(labelled.fields, reserved, _member)
    if shape.faces is not None:
        arrays["faces"] = shape.faces
        for name, values in renamed(labelled.face_fields, [], _member).items():
            arrays[FACE_PREFIX + name] = values
    arrays["legend"] = np.array(labelled.legend())
    with zipfile.ZipFile(file, "w") as archive:
        for name, values in arrays.items():
            if values.dtype.hasobject:
                raise PointelError(f"the field {name!r} holds Python objects. Make them numbers.")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, np.require(values, requirements="C"), allow_pickle=False)


def _member(name: str) -> str:
    """Not a path, for whoever unpacks the archive, and not a face's field."""
    return re.sub(r"[/\\\0]", "_", re.sub(f"^{re.escape(FACE_PREFIX)}", "faces_", name))
