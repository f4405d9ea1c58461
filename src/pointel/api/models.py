"""Make, load and share models."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from pointel.api.signatures import with_settings
from pointel.config import LoadSettings, ModelSettings, UseSettings
from pointel.config.keywords import LoadKeywords, ModelKeywords, StrPath, TaskName, UseKeywords
from pointel.errors import PointelError

if TYPE_CHECKING:
    from pointel.data.memory import Data
    from pointel.inference.model import Model
    from pointel.inference.onnx.export import ExportInfo


@with_settings(ModelKeywords, ModelSettings)
def create(
    name: str,
    task: TaskName | None = None,
    classes: Iterable[str | int] | int = (),
    *,
    categories: Mapping[str, Sequence[str | int]] | None = None,
    **settings: Unpack[ModelKeywords],
) -> Model:
    """Build an untrained model, such as for a training loop of your own.

    Args:
        name: One of `list_models()`.
        task: By default "classify" if there are classes, and otherwise "pretrain": an encoder.
        classes: The names, or the number, of a classifier's classes or a segmenter's parts. Part
            ids count from 0.
        categories: For a segmenter, the parts of each object category.

    Returns:
        The model, with its `network` in evaluation mode.
    """
    from pointel.inference import factory

    if isinstance(classes, str):
        raise PointelError(f"classes is {classes!r}; give a list of two or more distinct names")
    names = [str(c) for c in (classes if isinstance(classes, Iterable) else range(classes))]
    parts = {category: list(map(str, own)) for category, own in (categories or {}).items()}
    task = task or ("classify" if names else "pretrain")
    return factory.create(name, task, names, parts, settings)


@with_settings(LoadKeywords, LoadSettings)
def load(run: StrPath, **settings: Unpack[LoadKeywords]) -> Model:
    """Load a trained model. No pickled code is run.

    Args:
        run: A run folder, its id on the Hugging Face Hub, or the name of a model that needs no
            training, "builtin" or "views".

    Returns:
        The model, ready to use.

    Raises:
        PointelError: If there is no such run, or it is unfinished or damaged.
    """
    from pointel.inference import factory

    return factory.load(os.fspath(run), settings)


@with_settings(ModelKeywords, ModelSettings)
def import_p2p(
    checkpoint: StrPath,
    out: StrPath,
    model: str,
    classes: Sequence[str] = (),
    overwrite: bool = False,
    **settings: Unpack[ModelKeywords],
) -> Model:
    """Make a self-contained run of a checkpoint that P2P's authors released.

    Args:
        checkpoint: Their file.
        out: The run folder to write.
        model: The checkpoint's image model, as "p2p:TIMM_NAME".
        classes: The class names, in order. By default ModelNet40's for 40 classes, and
            ScanObjectNN's for 15.
        overwrite: Replace a run that is already in `out`.

    Returns:
        The imported classifier.
    """
    from pointel.inference import convert_p2p

    given = {**settings, "model": model}
    convert_p2p.import_p2p(Path(checkpoint), Path(out), classes, overwrite, given)
    return load(out)


def pack(run: StrPath, weights: StrPath | None = None) -> None:
    """Copy the image model's weights into a run, so that it loads offline.

    Args:
        run: The run folder.
        weights: A file of those weights, in place of the hub's.
    """
    from pointel.runtime.run_dir import RunFolder

    RunFolder(Path(run)).pack(Path(weights) if weights else None)


@with_settings(LoadKeywords, LoadSettings)
def export(
    model: Model | StrPath, out: StrPath, embedding: bool = False, **settings: Unpack[LoadKeywords]
) -> ExportInfo:
    """Write a model as one ONNX file, and check it with onnxruntime.

    Args:
        model: A `Model`, or anything that `load` takes.
        out: The .onnx file to write.
        embedding: Export the encoder alone, without its head.

    Returns:
        The names of the file's inputs and output, and its largest difference from pointel.
    """
    from pointel.inference.factory import resolve
    from pointel.inference.onnx.export import export

    return export(resolve(model, settings), Path(out), embedding)


@with_settings(UseKeywords, UseSettings)
def report(
    run: StrPath,
    data: Data | None = None,
    out: StrPath | None = None,
    **settings: Unpack[UseKeywords],
) -> Path:
    """Write a run's report, as one HTML file that works offline.

    Args:
        run: The run folder.
        data: The run's data, if it has moved or was given in memory.
        out: The file to write. By default, `report.html` in the run.

    Returns:
        The path of the report.
    """
    from pointel.data.memory import data_path
    from pointel.reporting import write_report

    with nullcontext() if data is None else data_path(data) as path:
        return write_report(load(run, **settings), Path(run), path, Path(out) if out else None)
