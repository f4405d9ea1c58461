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
from pointel.io.notes import PREFIX, coordinate_notes, group_notes, with_notes
from pointel.io.polygons import with_polygons
from pointel.io.shape import Shape

POINT_KEYS = ("points", "xyz", "vertices", "pos", "coord", "coords", "data")
OWN = ("points", "faces", "legend")  # the arrays of a labelled file that are no fields
COORDINATES = "coord"
FIELD_NAMES = r"colou?r|normal|strength|superpoint|(segment|instance)\w*"
LEAST_CLOUD = 128  # a narrower [H, W, C] array is no stack of clouds
MAX_COLUMNS, MAX_CHANNELS = 512, 16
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
    shape = _cloud(_without_grid(_load_file(path)))
    arrays = {file.stem: _load_file(file) for file in map(Path, field_files(str(path)))}
    shape.fields.update(_per_point(arrays, shape))
    return shape


def field_files(path: str) -> list[str]:
    """In Pointcept's layout, each array beside a `coord.npy` is one of its fields."""
    if not _is_named(path, COORDINATES):
        return []
    files = map(str, Path(path).parent.glob("*.npy"))
    return sorted(file for file in files if _is_named(file, FIELD_NAMES))


def is_cloud(path: str) -> bool:
    """Whether an NPY file in a folder is a shape, and not a field of the one beside it."""
    return not (_is_named(path, FIELD_NAMES) and Path(path).with_name("coord.npy").is_file())


def _is_named(path: str, stems: str) -> bool:
    return bool(re.search(rf"(^|[/\\])({stems})\.npy$", path))


def _per_point(arrays: dict[str, np.ndarray], shape: Shape) -> dict[str, np.ndarray]:
    for name, array in arrays.items():
        if array.ndim not in (1, 2) or len(array) != len(shape.points):
            raise PointelError(
                f"it has {len(shape.points):,} points, but {name}.npy has the shape "
                f"{list(array.shape)}. Give that file a row for each point."
            )
    return flattened({n: a[:, 0] if a.shape[1:] == (1,) else a for n, a in arrays.items()})


def _load_file(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        return _load(file, path.stat().st_size)


def _without_grid(array: np.ndarray) -> np.ndarray:
    """A depth camera's [H, W, C] frame, row by row. Other arrays stay as they are."""
    if array.dtype.names and array.ndim == 2:
        return array.ravel()
    if array.ndim != 3 or not 3 <= array.shape[2] <= MAX_CHANNELS or array.itemsize == 1:
        return array
    if array.dtype.kind in "fiu" and not _is_frame(array[..., :3]):
        raise PointelError(
            f"its shape is {list(array.shape)}, which looks like {len(array):,} clouds and not one "
            "camera frame. Save each cloud as [N, 3] in its own file."
        )
    return array.reshape(-1, array.shape[2])


def _is_frame(grid: np.ndarray) -> bool:
    """Whether [H, W, 3] is one frame, and not H clouds of W points."""
    height, width, _ = grid.shape
    if height == 1 or width < LEAST_CLOUD or (np.isnan(grid).any() and width <= 4 * height):
        return True
    # In a frame, neighbours in both directions are much closer than two points at random.
    rows = np.linspace(0, height - 2, 16).astype(int)
    here, below = grid[rows].astype(np.float64), grid[rows + 1]
    here[~here.any(axis=2)] = np.nan

    def distance(first: np.ndarray, second: np.ndarray) -> float:
        lengths = np.linalg.norm(first - second, axis=2)
        return np.median(lengths[np.isfinite(lengths)]) if np.isfinite(lengths).any() else 0

    step = max(distance(here, below), distance(here[:, 1:], here[:, :-1]))
    return step <= 0.25 * distance(here, np.roll(here, (8, width // 2), (0, 1)))


def read_npz(path: Path) -> Shape:
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if member.filename.endswith(".npy"):
                with archive.open(member) as stream:
                    arrays[member.filename.removesuffix(".npy")] = _load(stream, member.file_size)
    notes = arrays.pop("notes").tolist() if _are_notes(arrays.get("notes")) else []
    return with_notes(_from_archive(arrays), notes)


def _are_notes(array: np.ndarray | None) -> bool:
    if array is None or array.ndim != 1 or array.dtype.kind != "U":
        return False
    return all(word.startswith(PREFIX) for word in array.tolist())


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
        points = np.stack([arrays.pop(keys[axis]) for axis in "xyz"], axis=-1)
    elif named or len(tables) == 1 or len(arrays) == 1:
        points = arrays.pop((named or tables or list(arrays))[0])
    else:
        raise PointelError(
            f"it is not clear which of its arrays ({', '.join(arrays)}) holds the points. "
            "Name that one 'points'."
        )
    cloud = _cloud(_without_grid(points))
    if faces.ndim != 2:
        raise PointelError(f"its faces have the shape {list(faces.shape)}. Give them as [F, 3].")
    per_point, per_face = {}, {}
    for key, array in arrays.items():
        if points.ndim == 3 and array.shape[:2] == points.shape[:2]:
            array = array.reshape(len(cloud.points), *array.shape[2:])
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
    fields = labelled.with_plain_colour()
    arrays = {"points": shape.points.astype(np.float64, copy=False)}
    if notes := coordinate_notes(shape) + group_notes(shape):
        arrays["notes"] = np.array(notes)
    reserved = [*OWN, *arrays, *(name for name in fields if name.lower() in OWN)]
    arrays |= renamed(fields, reserved, _member)
    if shape.faces is not None:
        arrays["faces"] = shape.faces
        for name, values in renamed(labelled.face_fields, [], _member).items():
            arrays[FACE_PREFIX + name] = values
    if labelled.label:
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
