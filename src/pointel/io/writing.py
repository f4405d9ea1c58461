"""Write a shape back with a label on every point."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from pointel.errors import PointelError
from pointel.io.columns import RGBA
from pointel.io.labelled import Columns, Labelled, free_name, holds, uncoloured
from pointel.io.registry import WRITERS
from pointel.io.shape import Shape
from pointel.utils.fs import replacing


def write_labelled(
    out: Path,
    shape: Shape,
    labels: np.ndarray,
    confidence: np.ndarray,
    *,
    unlabelled: int,
    colours: np.ndarray | None = None,
    names: Mapping[int, str] | None = None,
    face_labels: np.ndarray | None = None,
) -> None:
    """Write the shape's own rows, faces and fields, and two more fields: see `added_names`.

    Args:
        out: its suffix chooses the format. A file that is there is replaced.
        labels: int64 [N], with `unlabelled` in rows that have no label.
        confidence: float32 [N].
        colours: uint8 [N, 3] for viewers to show. The shape's own become `original_red`, ...
        names: the name of each part id, for formats with a place for them.
        face_labels: int64 [F], written under the same name for formats that hold faces.

    Raises:
        PointelError: if the format cannot hold the data, or the file cannot be written.
    """
    rows = len(shape.points)
    expected: list[tuple[str, np.ndarray, tuple[int, ...]]]
    expected = [(key, values, (rows,)) for key, values in shape.fields.items()]
    expected += [("labels", labels, (rows,)), ("confidence", confidence, (rows,))]
    expected += [] if colours is None else [("colours", colours, (rows, 3))]
    for key, values, size in expected:
        if values.shape != size:
            raise PointelError(
                f"{out}: {key!r} has the shape {list(values.shape)}. "
                f"Give {list(size)}, a row for each point."
            )
    fields, face_fields = _missing_as_nan(shape), dict(shape.face_fields)
    if colours is not None:
        # First, because CloudCompare takes the first name that contains "red" for the colour.
        fields = dict(zip(RGBA, colours.astype(np.uint8, copy=False).T)) | uncoloured(fields)
        face_fields = uncoloured(face_fields)
    label_name, confidence_name = added_names(shape)
    fields[label_name] = labels.astype(np.int64, copy=False)
    fields[confidence_name] = confidence.astype(np.float32, copy=False)
    if face_labels is not None:
        face_fields[label_name] = face_labels
    parts = {int(part): str(name) for part, name in (names or {}).items()}
    labelled = Labelled(
        shape, fields, face_fields, label_name, int(unlabelled), parts, colours is not None
    )
    _write(out, labelled)


def write_values(out: Path, shape: Shape, values: Columns, face_values: Columns) -> None:
    """Write the shape's own rows, faces and fields, and numbers for each point [N] or face [F].

    A name that the shape has already gets `predicted_` before it.
    """
    taken = [*shape.fields, *shape.face_fields]
    new, new_on_faces = (
        {free_name(name, "predicted", taken): column for name, column in each.items()}
        for each in (values, face_values)
    )
    fields, face_fields = _missing_as_nan(shape) | new, shape.face_fields | new_on_faces
    _write(out, Labelled(shape, fields, face_fields, None, 0, {}, False))


def _write(out: Path, labelled: Labelled) -> None:
    writer = WRITERS.get(out.suffix.lower())
    if writer is None:
        raise PointelError(
            f"{out}: labels cannot be written as {out.suffix!r}. "
            f"End the name with one of {', '.join(WRITERS)}."
        )
    with replacing(out) as file:
        try:
            writer(file, labelled)
        except PointelError as error:
            raise PointelError(f"{out}: {error}") from None


def added_names(shape: Shape) -> tuple[str, str]:
    """The fields in which `write_labelled` puts this shape's labels and their confidence."""
    taken = [*shape.fields, *shape.face_fields]
    return free_name("label", "predicted", taken), free_name("confidence", "predicted", taken)


def _missing_as_nan(shape: Shape) -> Columns:
    """The fields with NaN for their no-data values, which only LAS could declare."""
    fields = dict(shape.fields)
    for name in shape.no_data.keys() & fields.keys():
        missing = fields[name] == shape.no_data[name]
        if missing.any() and holds("f8", fields[name][~missing]):
            fields[name] = np.where(missing, np.nan, fields[name])
    return fields
