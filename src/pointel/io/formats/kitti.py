"""KITTI's scans: bare float32 rows of x, y, z and intensity, to which nuScenes adds the ring.

Many other files end in .bin and there is no header, so the values must tell.
"""

from pathlib import Path

import numpy as np

from pointel.errors import PointelError
from pointel.io.columns import from_table
from pointel.io.shape import Shape

COLUMNS = ["x", "y", "z", "intensity", "ring"]
SAMPLE_VALUES = 6000  # whole rows, at any width up to 6
SMALLEST, FARTHEST, BRIGHTEST = 1e-20, 1e7, 65_535


def read_kitti(path: Path) -> Shape:
    width = _width(path)
    if width is None:
        raise PointelError(
            "it is not a whole KITTI scan, which is rows of x, y, z and intensity as float32. "
            "Copy it again, or convert it to .npy or .ply."
        )
    shape = from_table(np.fromfile(path, "<f4").reshape(-1, width), COLUMNS[:width])
    for file in label_files(str(path))[:1]:
        if (size := Path(file).stat().st_size) != 4 * len(shape.points):
            raise PointelError(
                f"it has {len(shape.points):,} points, but {file} has {size // 4:,} labels. "
                "Replace or remove that file."
            )
        halves = np.fromfile(file, "<u2").reshape(-1, 2)
        shape.fields.update(label=halves[:, 0], instance=halves[:, 1])
    return shape


def label_files(path: str) -> list[str]:
    """SemanticKITTI's labels: beside the scan or, for `velodyne/x.bin`, at `labels/x.label`."""
    file = Path(path).absolute().with_suffix(".label")
    files = [file, file.parent.parent / "labels" / file.name]
    return [str(each) for each in files[: 1 + (file.parent.name == "velodyne")] if each.is_file()]


def is_scan(path: str) -> bool:
    """Whether a .bin file in a folder is a scan, and not a glTF buffer or anything else."""
    file = Path(path)
    try:
        return _width(file) is not None and not _is_gltf_buffer(file)
    except OSError:
        return False


def _is_gltf_buffer(file: Path) -> bool:
    stems = {file.stem, file.stem.rstrip("0123456789").rstrip("_-").removesuffix("_data")}
    return any(file.with_name(f"{stem}.gltf").is_file() for stem in stems)


def _width(path: Path) -> int | None:
    if not path.is_file() or (size := path.stat().st_size) < 64:
        return None
    values = np.fromfile(path, "<f4", SAMPLE_VALUES)
    with np.errstate(invalid="ignore"):
        sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    # Integers and text read as floats are absurdly small or large.
    if len(sizes) < len(values) / 8 or sizes.min() < SMALLEST or sizes.max() > FARTHEST:
        return None
    values = np.nan_to_num(values, posinf=0, neginf=0).astype(np.float64)
    for width in 5, 4:
        table = values[: len(values) // width * width].reshape(-1, width)
        if size % (4 * width) or table[:, 3:].min() < 0 or table[:, 3:].max() > BRIGHTEST:
            continue
        if (table[:, 4:] % 1).any() or (width == 5 and not (table[:, :3] % 1).any()):
            continue
        rival = max(_explained(values, other) for other in (3, 5, 6) if other != width)
        if len(values) < 400 or rival < max(0.05, 2 * _explained(values, width)):
            return width
    return None


def _explained(values: np.ndarray, width: int) -> float:
    """The fraction of the variance that lies between columns, which peaks at the true width."""
    table = values[: len(values) // width * width].reshape(-1, width)
    return table.mean(axis=0).var() / (table.var() or 1)
