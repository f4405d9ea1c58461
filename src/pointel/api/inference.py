"""Apply a model to shapes."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Literal, Unpack

from pointel.api.signatures import with_settings
from pointel.config import UseSettings
from pointel.config.keywords import StrPath, UseKeywords

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from pointel.data.inputs import Inputs, OnError
    from pointel.inference.model import Model
    from pointel.tasks.results import Predictions


@with_settings(UseKeywords, UseSettings)
def predict(
    model: Model | StrPath,
    inputs: Inputs,
    on_error: OnError | None = None,
    *,
    out: StrPath | None = None,
    objects: str | None = None,
    category: str | None = None,
    colour: bool = False,
    suffix: str | None = None,
    **settings: Unpack[UseKeywords],
) -> Predictions:
    """Name the class of each shape, or label each of its points.

    Args:
        model: A `Model`, or anything that `load` takes.
        inputs: A file, a folder, a `Shape`, an [N, 3] array, a trimesh or laspy object, a list of
            those, or one [B, N, 3] array.
        on_error: Called with the name and the error of each input that cannot be used, which is
            then left out. Without it, the error is raised.
        out: Also save the predictions. For classes, a .csv, .json or .jsonl file. For parts, a
            .ply, .las, .laz, .csv or .npz file, or a folder. With `objects`, a table, or a .ply,
            .las, .laz or .npz copy of the tile with a label on each point.
        objects: A field of ids, each of which is then taken as one shape.
        category: The shapes' object category, for a segmenter that knows several.
        colour: Also colour the saved points by their part, or their object's class.
        suffix: The format of the files in the folder `out`. By default each input's own, or PLY.

    Returns:
        A `Prediction` for each shape. A segmenter gives a `PartPrediction`, and a regressor a
        `ValuePrediction`.
    """
    from pointel.inference.factory import resolve
    from pointel.inference.outputs import Output, predict_and_save
    from pointel.tasks.results import Predictions

    output, predictions = Output(Path(out) if out else None, colour, suffix), Predictions()
    loaded = resolve(model, settings)
    predict_and_save(loaded, inputs, output, category, on_error, predictions.append, objects)
    return predictions


@with_settings(UseKeywords, UseSettings)
def embed(
    model: Model | StrPath,
    inputs: Inputs,
    out: StrPath | None = None,
    on_error: OnError | None = None,
    *,
    objects: str | None = None,
    rotate: Literal["none", "yaw", "any"] | None = None,
    size: bool = False,
    **settings: Unpack[UseKeywords],
) -> NDArray[np.float32]:
    """Compute a feature vector for each shape. Under `torchrun`, the ranks share the work.

    Args:
        model: A `Model`, or anything that `load` takes.
        inputs: The shapes, as for `predict`.
        out: Also write this .npz file, with the arrays `embeddings` and `names`.
        on_error: As for `predict`.
        objects: As for `predict`. The .npz file then also has `files` and `objects`.
        rotate: For "builtin": "any" ignores how a shape lies, and "yaw" keeps which way is up.
            The default is "yaw".
        size: For "builtin": tell apart shapes that differ in size, as `--inputs size` does.

    Returns:
        float32 [B, D]: the encoder's features, before any head.
    """
    from pointel.inference.embeddings import embed_all
    from pointel.inference.factory import resolve, with_pose
    from pointel.runtime.distributed import World

    world = World(settings.get("device", "auto"))
    target = None if out is None else Path(out)
    loaded = resolve(model, with_pose(settings, rotate, size))
    return embed_all(loaded, inputs, target, on_error, world, objects)


@with_settings(UseKeywords, UseSettings)
def images(
    model: Model | StrPath,
    inputs: Inputs,
    out: StrPath,
    on_error: OnError | None = None,
    **settings: Unpack[UseKeywords],
) -> dict[str, Path]:
    """Save the images that `p2p` or `views` makes of each shape.

    Args:
        model: A `Model`, or anything that `load` takes.
        inputs: The shapes, as for `predict`.
        out: The folder that gets a PNG file for each shape.
        on_error: As for `predict`.

    Returns:
        The file that was written for each input's name.
    """
    from pointel.inference.factory import resolve
    from pointel.inference.view_images import save_images

    return save_images(resolve(model, settings), inputs, Path(out), on_error)
