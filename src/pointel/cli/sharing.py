"""The commands that take a model in from elsewhere, or give it out as files."""

from pathlib import Path
from typing import Annotated

import pointel
from pointel.cli import flags, output
from pointel.cli.app import GroupedFlags, Json, Use, command, exit_on, failed, given
from pointel.errors import PointelError


@command(sort_key=10)
def report(
    run: Path,
    /,
    *,
    data: Path | None = None,
    out: Path | None = None,
    settings: Use = None,
    json: Json = False,
) -> None:
    """Write a run's report, as one HTML file that needs no network.

    Args:
        data: Where the run's shapes are, if they have moved.
        out: Default: report.html in the run.
    """
    written = pointel.report(run, data, out, **given(settings))
    output.emit([{"out": str(written)}], json, output.written)


@command(sort_key=11)
def export(
    model: Path, /, *, out: Path, embedding: bool = False, settings: Use = None, json: Json = False
) -> None:
    """Write a model as one ONNX file, and check it with onnxruntime.

    Args:
        embedding: Export the encoder alone, without its head.
    """
    output.emit([pointel.export(model, out, embedding, **given(settings))], json, output.written)


@command(sort_key=20)
def images(
    model: Path,
    paths: list[Path],
    /,
    *,
    out: Path,
    settings: Use = None,
    json: Json = False,
) -> None:
    """Save the images that p2p or views makes of each shape, as PNG files in a folder."""
    failures: dict[str, PointelError] = {}
    saved = pointel.images(model, paths, out, failures.__setitem__, **given(settings))
    rows = [{"file": name, "out": str(file)} for name, file in saved.items()]
    output.emit(rows + failed(failures), json, output.written)
    exit_on(failures)


@command(sort_key=21)
def pack(run: Path, /, *, weights: Path | None = None, json: Json = False) -> None:
    """Copy the image model's weights into a run, so that it loads with no network."""
    pointel.pack(run, weights)
    output.emit([{"out": str(run)}], json, output.written)


@command(name="import-p2p", sort_key=22)
def import_p2p(
    checkpoint: Path,
    /,
    *,
    out: Path,
    classes: list[str] | None = None,
    overwrite: bool = False,
    settings: Annotated["flags.ModelSettings | None", GroupedFlags] = None,
    json: Json = False,
) -> None:
    """Make a run of a checkpoint that P2P's authors released. --model names its image model.

    Args:
        classes: Their names, in order. Default: ModelNet40's for 40, and ScanObjectNN's for 15.
    """
    if "model" not in (chosen := given(settings)):
        raise PointelError("name the checkpoint's image model, as in --model p2p:resnet18")
    pointel.import_p2p(checkpoint, out, classes=classes or (), overwrite=overwrite, **chosen)
    output.emit([{"out": str(out)}], json, output.written)
