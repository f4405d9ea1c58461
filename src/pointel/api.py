"""The public functions. Keywords are the command line's flags.

Each imports what it needs when called, so that `import pointel` and `--help` do not wait for torch.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pointel.errors import PointelError

if TYPE_CHECKING:
    import numpy as np

    from pointel.data.inputs import Inputs
    from pointel.inference.model import Model, OnError
    from pointel.io import Shape
    from pointel.searching.index import Matches

PathLike = str | os.PathLike[str]


def read(path: PathLike) -> Shape:
    """A file's own rows and float64 coordinates, with its faces and other fields."""
    from pointel import io

    return io.read(path)


def inspect(path: PathLike) -> dict[str, Any]:
    """What was read from a file or a data set, and what is wrong with it."""
    from pointel.data import inspection

    return inspection.inspect(Path(path))


def train(data: PathLike, out: PathLike, **settings: Any) -> Model:
    """Train a classifier or segmenter on `data`, score it on the test split, and save it."""
    started = time.monotonic()
    from pointel import config
    from pointel.data.memory import data_path, has_point_labels
    from pointel.training import fit

    with data_path(data) as path:
        if has_point_labels(path) and settings.setdefault("task", "segment") != "segment":
            raise PointelError("data has a label for each point; for those, use --task segment")
        return fit.fit(config.TrainSettings, path, Path(out), settings, started)


def pretrain(data: PathLike, out: PathLike, **settings: Any) -> Model:
    """Train an encoder on `data` without labels, and save it in `out`."""
    started = time.monotonic()
    from pointel import config
    from pointel.data.memory import data_path
    from pointel.training import fit

    with data_path(data) as path:
        return fit.fit(config.PretrainSettings, path, Path(out), settings, started)


def create(
    name: str,
    task: str | None = None,
    classes: Sequence[str] | int = (),
    *,
    categories: Mapping[str, Sequence[str]] | None = None,
    **settings: Any,
) -> Model:
    """An untrained model.

    Args:
        task: "classify", "segment" or "pretrain"; by default, as `classes` imply.
        classes: a classifier's classes, or a segmenter's parts, whose ids then count from 0.
        categories: for a segmenter, the parts of each object category.
    """
    from pointel.inference import factory

    names = [str(c) for c in (classes if isinstance(classes, Iterable) else range(classes))]
    task = task or ("classify" if names else "pretrain")
    if task != "pretrain" and (isinstance(classes, str) or not 2 <= len(set(names)) == len(names)):
        raise PointelError(f"classes is {classes!r}; a model needs two or more distinct names")
    return factory.create(name, task, names, categories or {}, settings)


def load(run: PathLike, **settings: Any) -> Model:
    """A run folder, its Hugging Face Hub id, or a model that needs no training: "views".

    Settings: `device`, `precision`, `up`, `views`, `weights`.
    """
    from pointel.inference import factory

    return factory.load(os.fspath(run), settings)


def import_p2p(
    checkpoint: PathLike,
    out: PathLike,
    model: str,
    classes: Sequence[str] = (),
    overwrite: bool = False,
    **settings: Any,
) -> Model:
    """Make a self-contained run of a checkpoint that P2P's authors released."""
    from pointel.inference import convert_p2p

    convert_p2p.import_p2p(
        Path(checkpoint), Path(out), classes, overwrite, settings | {"model": model}
    )
    return load(out)


def pack(run: PathLike, weights: PathLike | None = None) -> None:
    """Copy the image model's weights into a run, so that it loads with no network."""
    from pointel.runtime.run_dir import RunFolder

    RunFolder(Path(run)).pack(Path(weights) if weights else None)


def evaluate(model: Model | PathLike, data: PathLike, **settings: Any) -> dict[str, Any]:
    """Scores on `data`'s test shapes, as fractions."""
    from pointel import config
    from pointel.data.memory import data_path
    from pointel.evaluation import protocols
    from pointel.runtime.distributed import World

    chosen = config.validated(config.EvalSettings, settings)
    world = World(chosen.device)
    use = chosen.model_dump(include=set(config.UseSettings.model_fields), exclude_unset=True)
    with data_path(data) as path:
        return protocols.evaluate(_model(model, use), path, chosen, world)


def predict(
    model: Model | PathLike,
    inputs: Inputs,
    on_error: OnError | None = None,
    *,
    out: PathLike | None = None,
    category: str | None = None,
    colour: bool = False,
    suffix: str | None = None,
    **settings: Any,
) -> list[Any]:
    """`model.predict(inputs)`. With `out`, a segmenter also writes each shape with its labels."""
    loaded = _model(model, settings)
    if out is None:
        return loaded.predict(inputs, on_error, category=category)
    from pointel.inference.labelled_files import label_files

    return [
        done
        for done, _ in label_files(loaded, inputs, Path(out), category, colour, suffix, on_error)
    ]


def images(
    model: Model | PathLike,
    inputs: Inputs,
    out: PathLike,
    on_error: OnError | None = None,
    **settings: Any,
) -> dict[str, Path]:
    """Save the images that `p2p` or `views` makes of each shape, a PNG file each, in `out`."""
    from pointel.inference.view_images import save_images

    return save_images(_model(model, settings), inputs, Path(out), on_error)


def embed(
    model: Model | PathLike,
    inputs: Inputs,
    out: PathLike | None = None,
    on_error: OnError | None = None,
    **settings: Any,
) -> np.ndarray:
    """float32 [B, D], shared among the workers. `out` gets the arrays `embeddings` and `names`."""
    from pointel.inference.embeddings import embed_all
    from pointel.runtime.distributed import World

    world = World(settings.get("device", "auto"))
    target = None if out is None else Path(out)
    return embed_all(_model(model, settings), inputs, target, on_error, world)


def index(
    model: Model | PathLike,
    inputs: Inputs,
    out: PathLike,
    overwrite: bool = False,
    on_error: OnError | None = None,
    prune: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Add shapes to the index `out`, and bring those in it up to date. Returns the counts."""
    from pointel.searching.building import update_index

    return update_index(_model(model, settings), inputs, Path(out), overwrite, on_error, prune)


def search(
    index: PathLike,
    inputs: Inputs,
    top: int = 5,
    out: PathLike | None = None,
    on_error: OnError | None = None,
    **settings: Any,
) -> list[Matches]:
    """The indexed shapes most like each input. `out` gets them as .html, .csv or .json."""
    from pointel.data.inputs import list_inputs
    from pointel.searching import results
    from pointel.searching.index import Index

    opened, sources = Index(index, **settings), list_inputs(inputs)
    return results.saved(out, opened, sources, lambda: opened.search(sources, top, on_error))


def duplicates(
    index: PathLike, threshold: float | None = None, out: PathLike | None = None, **settings: Any
) -> list[Matches]:
    """The groups of near-duplicates in an index."""
    from pointel.searching import results
    from pointel.searching.index import Index

    opened = Index(index, **settings)
    return results.saved(out, opened, None, lambda: opened.duplicates(threshold))


def report(
    run: PathLike, data: PathLike | None = None, out: PathLike | None = None, **settings: Any
) -> Path:
    """Write a run's offline HTML report. `data` says where its shapes are, if they have moved."""
    from pointel.data.memory import data_path
    from pointel.reporting import write_report

    with nullcontext() if data is None else data_path(data) as path:
        return write_report(load(run, **settings), Path(run), path, Path(out) if out else None)


def export(
    model: Model | PathLike, out: PathLike, embedding: bool = False, **settings: Any
) -> dict[str, Any]:
    """Write one ONNX file, checked against onnxruntime. `embedding` leaves out the head."""
    from pointel.inference.onnx.export import export

    return export(_model(model, settings), Path(out), embedding)


def grid(
    name: PathLike,
    data: PathLike | Sequence[PathLike],
    out: PathLike,
    pretrain_data: PathLike | None = None,
    seeds: Sequence[int] | None = None,
    **settings: Any,
) -> list[dict[str, Any]]:
    """Run every combination of a grid's settings and seeds; a row of scores for each."""
    from pointel.training.sweep import run_grid

    sets = [Path(data)] if isinstance(data, str | os.PathLike) else [Path(path) for path in data]
    unlabelled = None if pretrain_data is None else Path(pretrain_data)
    return run_grid(Path(name), sets, Path(out), unlabelled, seeds, settings)


def demo(out: PathLike = "pointel-demo", minutes: float = 1) -> dict[str, Any]:
    """Generate synthetic meshes in `out`; learn their classes, then parts; predict new files."""
    from pointel.data.synthetic.demo import write_demo_files

    files = write_demo_files(Path(out))
    run, parts_run, labelled = (Path(out) / n for n in ("run", "parts-run", "labelled-chair.ply"))
    model = train(files.shapes, run, model="vipformer-tiny", minutes=minutes, resume=True)
    segmenter = train(
        files.chairs, parts_run, task="segment", init=run, minutes=minutes / 3, resume=True
    )
    (parts,) = predict(segmenter, files.scan, out=labelled, colour=True)
    return {
        "data": str(files.shapes),
        "run": str(run),
        "scores": model.metrics["test"],
        "prediction": model.predict(files.new_file)[0],
        "segmentation": {
            "run": str(parts_run),
            "scores": segmenter.metrics["test"],
            "file": parts.file,
            "points": len(parts.labels),
            "parts": parts.counts,
            "out": str(labelled),
            "report": str(parts_run / "report.html"),
        },
        "report": str(run / "report.html"),
    }


def _model(model: Model | PathLike, settings: dict[str, Any]) -> Model:
    from pointel.inference import factory

    return factory.resolve(model, settings)
