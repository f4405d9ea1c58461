"""Shapes and images, in the forms that a page embeds."""

import base64
import io

import numpy as np
import torch
from PIL import Image

from pointel.ops.render import render, view_rotations
from pointel.utils.part_ids import UNLABELLED_COLOUR, palette

AZIMUTH, ELEVATION = -0.9, 0.45
WRONG = "#d1341f"
_SIDE, _MOST_POINTS = 192, 4096


def colours(count: int) -> list[str]:
    """As in labelled files. One more, for place -1, is the grey of what has no label."""
    return [f"#{bytes(colour).hex()}" for colour in [*palette(count), UNLABELLED_COLOUR]]


def picture(points: np.ndarray, wrong: np.ndarray | None = None) -> str:
    """A shaded view. The points marked `wrong` show red, even through a surface."""
    points = _in_unit_ball(points)
    grey = _view(points)
    if wrong is None or not wrong.any():
        return image_uri(Image.fromarray(grey))
    # As many points as before, so that each is drawn as large.
    marked = _view(np.resize(points[wrong], points.shape)) < 255
    red = np.frombuffer(bytes.fromhex(WRONG[1:]), np.uint8)
    return image_uri(Image.fromarray(np.where(marked[..., None], red, grey[..., None])))


def image_uri(image: Image.Image) -> str:
    image.save(file := io.BytesIO(), "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def cloud(points: np.ndarray, **labels: np.ndarray) -> dict[str, list]:
    """For viewer.js: coordinates in thousandths. Prepared points come in a random order."""
    columns = {"points": (_in_unit_ball(points) * 1000).round().astype(int), **labels}
    return {name: values[:_MOST_POINTS].ravel().tolist() for name, values in columns.items()}


def _in_unit_ball(points: np.ndarray) -> np.ndarray:
    points = np.asarray(points[:, :3], np.float32)
    centred = points - (points.min(0) + points.max(0)) / 2
    return centred / np.linalg.norm(centred, axis=1).max().clip(1e-12)


def _view(points: np.ndarray) -> np.ndarray:
    rotation = view_rotations(torch.tensor([AZIMUTH]), torch.tensor([ELEVATION]))
    return render(torch.from_numpy(points)[None], rotation, _SIDE)[0, 0].mul(255).byte().numpy()
