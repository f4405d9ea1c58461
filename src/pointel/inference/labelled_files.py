"""Write shapes back with a segmenter's labels."""

from collections.abc import Iterator
from pathlib import Path

from pointel import io
from pointel.data.inputs import Inputs, Source, list_inputs, output_names, refuse_to_overwrite
from pointel.errors import PointelError
from pointel.inference.model import Model, OnError
from pointel.inference.segmentation import PartPrediction
from pointel.utils.part_ids import part_colours


def label_files(
    model: Model,
    inputs: Inputs,
    out: Path,
    category: str | None,
    colour: bool,
    suffix: str | None,
    on_error: OnError | None,
) -> Iterator[tuple[PartPrediction, Path]]:
    sources, parts = list_inputs(inputs), model.config.parts
    results = model.segment(sources, on_error, category)
    assert parts
    targets = _destinations(sources, out, suffix)
    for shape, done in results:
        try:
            io.write_labelled(
                targets[done.file],
                shape,
                done.labels,
                done.confidence,
                unlabelled=parts.labelling.unlabelled,
                colours=part_colours(done.labels, parts.ids) if colour else None,
                names=done.parts,
            )
        except PointelError as error:
            if on_error is None:
                raise
            on_error(done.file, error)
        else:
            yield done, targets[done.file]


def _destinations(sources: list[Source], out: Path, suffix: str | None) -> dict[str, Path]:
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
        if target != out and target.exists() and not _is_labelled_output(target):
            raise PointelError(
                f"{target}: is in the way, and is no prediction; choose another --out"
            )
    return targets


def _is_labelled_output(file: Path) -> bool:
    try:
        return any("confidence" in name for name in io.read(file).fields)
    except PointelError:
        return False
