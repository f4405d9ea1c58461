"""Predict, and save the results: as one table, or as each shape with its labels."""

import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pointel import io
from pointel.data.inputs import (
    Inputs,
    OnError,
    Source,
    list_inputs,
    object_of,
    output_names,
    refuse_to_overwrite,
    report_error,
    split_sources,
)
from pointel.data.objects import Tiles
from pointel.data.tile import MIN_POINTS
from pointel.errors import PointelError
from pointel.inference.labelled_tiles import predict_into_tiles
from pointel.inference.model import Model
from pointel.tasks.decoder import Decoder, Row
from pointel.utils.fs import write_text
from pointel.utils.logging import is_main_process, logger

_TABLE_FORMATS: dict[str, Callable[[Decoder, list[Row]], str]] = {
    ".csv": lambda decoder, rows: decoder.csv(rows),
    ".json": lambda _, rows: json.dumps(rows, indent=2) + "\n",
    ".jsonl": lambda _, rows: "".join(json.dumps(row) + "\n" for row in rows),
}


class Output(NamedTuple):
    """Where and how to save predictions: `predict`'s `out`, `colour` and `suffix`."""

    path: Path | None = None
    colour: bool = False
    suffix: str | None = None


def predict_and_save(
    model: Model,
    inputs: Inputs,
    output: Output,
    category: str | None = None,
    on_error: OnError | None = None,
    on_prediction: Callable[[Any], None] = lambda prediction: None,
    objects: str | None = None,
) -> list[Row]:
    """A row for each input, failed ones too. Only `on_prediction` sees the labels of points.

    With `objects`, each id in that field is one input. The destination is checked before any
    shape is read.
    """
    sources, decoder, out = list_inputs(inputs), model.decoder(), output.path
    files, table = {}, None
    is_table = out and out.suffix.lower() in _TABLE_FORMATS
    if out and (decoder.labels_points if objects is None else not is_table):
        files = _shape_files(sources, out, output.suffix, decoder)
    elif output.colour or output.suffix:
        raise PointelError(
            "--colour and --suffix apply to a segmenter's --out, or to a tile that is written "
            "back; leave them out"
        )
    elif table := out:
        if table.suffix.lower() not in _TABLE_FORMATS:
            raise PointelError(
                f"{table}: predictions are saved as {', '.join(_TABLE_FORMATS)}; name one"
            )
        refuse_to_overwrite([table], sources)

    decoder.check_category(category)
    tiles = None if objects is None else Tiles(objects)
    sources = split_sources(sources, tiles) if tiles else sources
    by_name: dict[str, Row] = {source.name: object_of(source) for source in sources}

    def fail(name: str, error: PointelError) -> None:
        report_error(name, error, on_error)
        by_name[name] |= {"error": str(error)}

    predict = predict_into_tiles if tiles and files else _predict_into_shapes
    for name, prediction, file in predict(model, sources, files, output.colour, category, fail):
        by_name[name] = prediction.as_row() | ({"out": str(file)} if file else {})
        on_prediction(prediction)
    rows = [by_name[source.name] for source in sources]
    if table and is_main_process():
        note = {"note": f"under {MIN_POINTS} points"}
        small = [Source(entry.location, entry) for entry in (tiles.too_small if tiles else [])]
        saved = rows + [object_of(source) | note for source in small]
        write_text(table, _TABLE_FORMATS[table.suffix.lower()](decoder, saved))
        logger.info(f"Wrote {len(saved):,} rows to {table}")
    return rows


def _predict_into_shapes(
    model: Model,
    sources: list[Source],
    files: Mapping[str, Path],
    colour: bool,
    category: str | None,
    fail: OnError,
) -> Iterator[tuple[str, Any, Path | None]]:
    """Each input's name and prediction, and the file that it was written to, if it has one."""
    decoder = model.decoder()
    for prepared, prediction in model.decoded(sources, fail, category):
        if (file := files.get(prepared.name)) and prepared.shape:
            try:
                fields = decoder.point_fields(prediction), decoder.face_fields(prediction)
                decoder.write_fields(file, prepared.shape, *fields, colour)
            except PointelError as error:
                fail(prepared.name, error)
                continue
        yield prepared.name, prediction, file


def _shape_files(
    sources: list[Source], out: Path, suffix: str | None, decoder: Decoder
) -> dict[str, Path]:
    """The file for each source: `out` itself, or one of the same name in that folder."""
    kinds = ", ".join(sorted(io.LABELLED_SUFFIXES))
    if suffix and (suffix := "." + suffix.lstrip(".").lower()) not in io.LABELLED_SUFFIXES:
        raise PointelError(f"suffix is {suffix!r}; labelled points are saved as {kinds}")
    if out.is_dir() or not out.suffix:
        targets = {name: out / file for name, file in output_names(sources, suffix).items()}
    elif out.suffix.lower() not in io.LABELLED_SUFFIXES:
        raise PointelError(f"{out}: labelled points are saved as {kinds}; name one, or a folder")
    elif len(sources) > 1:
        raise PointelError(f"{out}: holds one shape, not {len(sources):,}; give --out a folder")
    else:
        targets = {source.name: out for source in sources}
    refuse_to_overwrite(targets.values(), sources)
    for target in targets.values():
        if target != out and target.exists() and not _is_labelled_output(target, decoder):
            raise PointelError(
                f"{target}: is in the way, and is no prediction; choose another --out"
            )
    return targets


def _is_labelled_output(file: Path, decoder: Decoder) -> bool:
    try:
        return any(decoder.marker_field in name for name in io.read(file).fields)
    except PointelError:
        return False
