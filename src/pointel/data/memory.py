"""Shapes and labels in memory as a data set, with the same splits, checks and cache as a folder."""

import os
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Number, Real
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from pointel.data.cache import digest, entry_stamps
from pointel.data.entry import IN_MEMORY, Entry, Listing, listing_in_memory
from pointel.data.held import Held
from pointel.data.layouts.detect import list_files
from pointel.errors import PointelError
from pointel.io import Shape
from pointel.io.objects import as_shape, is_shape_object, without_tensor


class _Indexed(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


Data = str | os.PathLike[str] | Iterable[Any] | _Indexed
_FORMS = "give a folder, a table, (shapes, labels), a list of (shape, label) or a list of shapes"


@contextmanager
def data_path(data: Any) -> Iterator[Path]:
    """A path under which `data` can be opened as a data set, for as long as this lasts."""
    if isinstance(data, str | os.PathLike):
        yield Path(data)
        return
    shapes, labels = _shapes_and_labels(data)
    entries = _entries(shapes, labels)
    fractions = {str(value) for value in map(_scalar, labels) if _is_fraction(value)}
    fractional = next((entry for entry in entries if entry.label in fractions), None)
    token = listing_in_memory.set(Listing("memory", entries, [], fractional=fractional))
    try:
        yield IN_MEMORY
    finally:
        listing_in_memory.reset(token)


def has_point_labels(path: Path) -> bool:
    """Whether the caller gave a label for each point of the data that `data_path` opened."""
    entries = listing_in_memory.get().entries if path == IN_MEMORY else []
    return any(entry.held and entry.held.part_ids is not None for entry in entries)


def _shapes_and_labels(data: Any) -> tuple[list[Any], list[Any]]:
    items = list(data.items()) if isinstance(data, Mapping) else _as_list(data, "data")
    if not items:
        raise PointelError(f"data is empty; {_FORMS}")
    if _is_shape(items[0]):
        return items, [None] * len(items)
    if len(items) == 2 and (isinstance(data, tuple) or not all(map(_is_pair, items))):
        shapes, labels = _as_list(items[0], "shapes"), _as_list(items[1], "labels")
        if len(shapes) != len(labels) or not shapes:
            raise PointelError(
                f"data has {len(shapes):,} shapes and {len(labels):,} labels; give one label for "
                "each shape, and None where there is none"
            )
        return shapes, labels
    if not all(map(_is_pair, items)):
        raise PointelError(f"data is not made of [N, 3] shapes; {_FORMS}")
    return [shape for shape, _ in items], [label for _, label in items]


def _as_list(values: Any, name: str) -> list[Any]:
    values = without_tensor(values)
    if hasattr(values, "columns"):  # a pandas table would give its columns' names
        if len(values.columns) != 1:
            raise PointelError(f"{name} is a table; give its columns, as (table.file, table.label)")
        return list(np.asarray(values)[:, 0])
    if not (isinstance(values, str | os.PathLike) or is_shape_object(values)):
        if isinstance(values, Iterable) and getattr(values, "ndim", None) != 0:
            return list(values)
        if hasattr(values, "__len__") and not isinstance(values, np.ndarray):  # a torch Dataset
            return [values[index] for index in range(len(values))]
    raise PointelError(f"{name} is one {type(values).__name__}, not a list; {_FORMS}")


def _is_pair(item: Any) -> bool:
    return isinstance(item, tuple | list) and len(item) == 2 and _is_shape(item[0])


def _is_shape(item: Any) -> bool:
    if isinstance(item, str | os.PathLike) or is_shape_object(item):
        return True
    if isinstance(item, list | tuple):  # rows of numbers
        row = item[0] if item else None
        return isinstance(row, list | tuple) and bool(row) and isinstance(row[0], Number)
    if isinstance(item, np.ndarray) and item.dtype.kind in "OUV":
        return item.dtype.names is not None
    return getattr(item, "ndim", 0) == 2 and item.shape[1] != 1


def _entries(shapes: list[Any], labels: list[Any]) -> list[Entry]:
    """An array is named by its index, and a file by its path below the folder that holds all."""
    entries: list[Entry] = []
    for index, (content, given) in enumerate(zip(shapes, labels)):
        name = f"input {index}"
        label, part_ids = _label(given, name)
        if not isinstance(content, str | os.PathLike):
            entries.append(Entry(name, name, label=label, held=_held(content, part_ids, name)))
            continue
        files = list_files(Path(content))
        if part_ids is not None:
            if len(files) > 1 or files[0].row is not None:
                raise PointelError(f"{content}: holds many shapes; give one file for each label")
            stamp = f"{entry_stamps(files)} {_digest(part_ids)}"
            files = [files[0]._replace(held=Held(Path(files[0].path), part_ids, stamp))]
        entries += [file._replace(name="", label=label, split=None) for file in files]
    _require_one_spelling({entry.label for entry in entries if entry.label})
    return _with_file_names(entries)


def _with_file_names(entries: list[Entry]) -> list[Entry]:
    paths = {entry.path: Path(entry.path).absolute() for entry in entries if not entry.name}
    if not paths:
        return entries
    folders = {path.parent for path in paths.values()}
    root = os.path.commonpath(folders) if len({f.anchor for f in folders}) == 1 else None
    named: dict[str, Entry] = {}
    for index, entry in enumerate(entries):
        if not (name := entry.name):
            path = paths[entry.path]
            name = (path.relative_to(root) if root else path).as_posix()
            name += "" if entry.row is None else f":{entry.row}"
        name += f" (input {index})" if name in named else ""
        named[name] = entry._replace(name=name)
    return list(named.values())


def _held(content: Any, part_ids: np.ndarray | None, name: str) -> Held:
    content = without_tensor(content)
    try:
        if not isinstance(content, np.ndarray) or content.dtype.hasobject:
            content = as_shape(content, name)
    except PointelError as error:  # reported with the other unreadable shapes
        return Held(error, None, str(error))
    parts: dict[object, Any] = {"points": content, "part ids": part_ids}
    if isinstance(content, Shape):
        parts |= {"points": content.points, "faces": content.faces, content.up: None}
        parts |= {("point", name): values for name, values in content.fields.items()}
        parts |= {("face", name): values for name, values in content.face_fields.items()}
    return Held(content, part_ids, str({key: _digest(values) for key, values in parts.items()}))


def _digest(values: np.ndarray | None) -> str:
    if values is None:
        return ""
    values = np.ascontiguousarray(values, str if values.dtype.hasobject else None)
    return f"{values.dtype} {values.shape} {digest(values.reshape(-1).view(np.uint8))}"


def _label(given: Any, name: str) -> tuple[str | None, np.ndarray | None]:
    """A class or number for the shape, or part ids for its points. Neither, if unlabelled."""
    values = np.asarray(without_tensor(given))
    if values.size == 1:
        return _label_text(values.item()), None
    if values.size not in values.shape:
        raise PointelError(f"{name}: its labels have the shape {list(values.shape)}; give [N]")
    if values.dtype.hasobject:
        values = np.array([np.nan if _is_missing(value) else value for value in values.flat])
    return None, values.ravel()


def _scalar(given: Any) -> Any:
    values = np.asarray(without_tensor(given))
    return values.item() if values.size == 1 else None


def _is_fraction(label: Any) -> bool:
    return isinstance(label, Real) and not (_is_missing(label) or float(label).is_integer())


def _label_text(label: Any) -> str | None:
    if _is_missing(label):
        return None
    if isinstance(label, Real) and not (isinstance(label, int) or _is_fraction(label)):
        label = int(float(label))  # pandas turns integers into floats where one is missing
    text = label.decode(errors="replace") if isinstance(label, bytes) else str(label)
    return unicodedata.normalize("NFC", text.strip()) or None


def _is_missing(label: Any) -> bool:
    try:
        return label is None or bool(label != label)
    except TypeError:  # pandas.NA is neither equal nor unequal to itself
        return True


def _require_one_spelling(labels: set[str]) -> None:
    spellings: dict[str, str] = {}
    for label in sorted(labels):
        if (other := spellings.setdefault(label.casefold(), label)) != label:
            raise PointelError(
                f"labels {other!r} and {label!r} differ only in letter case; spell one class one "
                "way, and give two classes two names"
            )
