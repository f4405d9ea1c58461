"""The commands that take a model in from elsewhere, or give it out as files."""

from pathlib import Path
from typing import Annotated

import pointel
from pointel.cli import flags
from pointel.cli.app import GroupedFlags, Json, Load, Use, command, given
from pointel.cli.output import emit, written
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
    """Write a run's report, as one HTML file that works offline.

    Args:
        run: The run folder.
        data: Where the run's shapes are, if they have moved.
        out: The file to write. Default: report.html in the run.
    """
    page = pointel.report(run, data, out, **given(settings))
    emit([{"out": str(page)}], json, written)


@command(sort_key=11)
def export(
    model: Path, /, *, out: Path, embedding: bool = False, settings: Load = None, json: Json = False
) -> None:
    """Write a model as one ONNX file, and check it with onnxruntime.

    Args:
        model: A run folder, or `builtin` or `views`.
        out: The .onnx file to write.
        embedding: Export the encoder alone, without its head.
    """
    emit([pointel.export(model, out, embedding, **given(settings))], json, written)


@command(sort_key=21)
def pack(run: Path, /, *, weights: Path | None = None, json: Json = False) -> None:
    """Copy the image model's weights into a run, so that it loads offline.

    Args:
        run: The run folder.
        weights: A file of those weights, in place of the hub's.
    """
    pointel.pack(run, weights)
    emit([{"out": str(run)}], json, written)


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
        checkpoint: Their file.
        out: The run folder to write.
        classes: The class names, in order. Default: ModelNet40's for 40, and ScanObjectNN's for 15.
        overwrite: Replace the run that is already in the output folder.
    """
    if "model" not in (chosen := given(settings)):
        raise PointelError("name the checkpoint's image model, as in --model p2p:resnet18")
    pointel.import_p2p(checkpoint, out, classes=classes or (), overwrite=overwrite, **chosen)
    emit([{"out": str(out)}], json, written)
