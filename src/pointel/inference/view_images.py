"""Save the images that a model makes of a shape."""

from pathlib import Path

import numpy as np
from PIL import Image

from pointel.data.inputs import Inputs, OnError, list_inputs, output_names, refuse_to_overwrite
from pointel.inference.model import Model
from pointel.utils.fs import replacing


def sheet(images: np.ndarray, columns: int) -> Image.Image:
    """uint8 [V, H, W, 3] side by side, a row for each ring of views."""
    rows = images.reshape(-1, columns, *images.shape[1:]).swapaxes(1, 2)
    return Image.fromarray(rows.reshape(len(rows) * images.shape[1], -1, 3))


def save_images(
    model: Model, inputs: Inputs, out: Path, on_error: OnError | None
) -> dict[str, Path]:
    """A PNG file in the folder `out` for each shape."""
    sources, saved = list_inputs(inputs), {}
    files = {name: out / file for name, file in output_names(sources, ".views.png").items()}
    refuse_to_overwrite(files.values(), sources)
    for source in sources:
        for images in model.images([source], on_error):
            with replacing(files[source.name]) as file:
                sheet(images, model.config.architecture.model_dump()["views"][0]).save(file, "PNG")
            saved[source.name] = files[source.name]
    return saved
