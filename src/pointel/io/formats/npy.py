"""NumPy arrays, in memory and as NPY or NPZ files. Nothing is unpickled."""

import math
import re
import zipfile
from pathlib import Path
from typing import IO, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike

from pointel.errors import PointelError
from pointel.io.checks import check_complete, check_limits
from pointel.io.columns import flattened, from_columns, from_table, numbered
from pointel.io.labelled import Labelled, renamed
from pointel.io.polygons import with_polygons
from pointel.io.shape import Shape

POINT_KEYS = ("points", "xyz", "vertices", "pos", "coord", "coords", "data")
OWN = ("points", "faces", "legend")  # the arrays of a labelled file that are no fields
MAX_COLUMNS = 512
FACE_PREFIX = "faces."  # needed where a mesh has as many faces as vertices


def from_array(array: ArrayLike, name: str) -> Shape:
    """A cloud from [N, 3 or more] numbers. Further columns become `column4`, `column5`, ...

    Raises:
        PointelError: for anything else. The message starts with `name`.
    """
    try:
        return _cloud(np.asarray(array))
    except (ValueError, TypeError) as error:
        raise PointelError(f"{name}: it is not an [N, 3] array of numbers ({error}).") from error
    except PointelError as error:
        raise PointelError(f"{name}: {error}") from None


def read_npy(path: Path) -> Shape:
    with path.open("rb") as file:
        return _cloud(_load(file, path.stat().st_size))


def read_npz(path: Path) -> Shape:
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if member.filename.endswith(".npy"):
                with archive.open(member) as stream:
                    arrays[member.filename.removesuffix(".npy")] = _load(stream, member.file_size)
    return _from_archive(arrays)


def _load(file: IO[bytes], size: int) -> np.ndarray:
    """NumPy allocates what the header declares before it reads, so look at that first."""
    is_first_version = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise PointelError("it holds pickled objects, which could run code. Save plain numbers.")
    check_limits(max(shape, default=0))
    check_complete(math.prod(shape) * dtype.itemsize, size - file.tell(), "bytes")
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def _cloud(array: np.ndarray) -> Shape:
    if array.dtype.names and array.ndim == 1 and len(array):
        return from_columns({name: array[name] for name in array.dtype.names})
    if array.dtype.kind not in "fiu":
        raise PointelError(f"it holds {array.dtype} values. Give real numbers.")
    if array.ndim != 2 or array.shape[1] < 3 or len(array) == 0:
        raise PointelError(
            f"its shape is {list(array.shape)}. Give one cloud as [N, 3], a point in each row."
        )
    if array.shape[1] > MAX_COLUMNS or (len(array) == 3 and array.shape[1] > 16):
        raise PointelError(
            f"its shape is {list(array.shape)}, which looks like a point in each column. "
            "Transpose it to [N, 3]."
        )
    check_limits(len(array))
    return from_table(array, numbered(array.shape[1]))


def _from_archive(arrays: dict[str, np.ndarray]) -> Shape:
    keys = {key.lower(): key for key in arrays}
    faces = arrays.pop(keys["faces"]) if "faces" in keys else np.empty((0, 3))
    named = [keys[key] for key in POINT_KEYS if key in keys]
    tables = [key for key, array in arrays.items() if array.ndim == 2 and array.shape[1] >= 3]
    if not named and {"x", "y", "z"} <= keys.keys():
        cloud = _cloud(np.stack([arrays.pop(keys[axis]) for axis in "xyz"], axis=-1))
    elif named or len(tables) == 1 or len(arrays) == 1:
        cloud = _cloud(arrays.pop((named or tables or list(arrays))[0]))
    else:
        raise PointelError(
            f"it is not clear which of its arrays ({', '.join(arrays)}) holds the points. "
            "Name that one 'points'."
        )
    if faces.ndim != 2:
        raise PointelError(f"its faces have the shape {list(faces.shape)}. Give them as [F, 3].")
    per_point, per_face = {}, {}
    for key, array in arrays.items():
        if array.ndim not in (1, 2):
            continue
        values = array[:, 0] if array.shape[1:] == (1,) else array
        fits_points = len(array) == len(cloud.points)
        if len(array) == len(faces) and (key.startswith(FACE_PREFIX) or not fits_points):
            per_face[key.removeprefix(FACE_PREFIX)] = values
        elif fits_points:
            per_point[key] = values
    cloud.fields.update(flattened(per_point))
    sizes = np.full(len(faces), faces.shape[1])
    return with_polygons(cloud, faces.ravel(), sizes, flattened(per_face))


def write_npz(file: BinaryIO, labelled: Labelled) -> None:
    """Member by member: `np.savez` would take a field called `file` for its own argument."""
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
