"""Colour from the textures and material files that a mesh refers to."""

import io
import os
import re
from pathlib import Path

import numpy as np

from pointel.errors import PointelError
from pointel.io.image import FORMATS, MAX_PIXELS


def find_beside(folder: Path, name: str) -> Path:
    """The file that a mesh in `folder` names, if it lies at most one folder higher.

    Exporters also write paths of the machine that they ran on, so the bare name is tried too.
    """
    name = name.strip().strip('"').replace("\\", "/")
    bare = name.rpartition("/")[2]
    for candidate in os.path.normpath(name), bare, f"textures/{bare}":
        is_near = not re.match(r"[/\\]|\w:|\.\.[/\\]\.\.", candidate)
        if is_near and (folder / candidate).is_file():
            return folder / candidate
    raise PointelError(f"{name[:200]!r} is missing")


def load_texture(source: Path | bytes) -> np.ndarray:
    """Uint8 RGB [H, W, 3]."""
    from PIL import Image

    file = io.BytesIO(source) if isinstance(source, bytes) else source
    with Image.open(file, formats=(*FORMATS, "TGA")) as image:
        if image.width * image.height > MAX_PIXELS:
            raise PointelError(f"a texture is past the limit of {MAX_PIXELS:,} pixels")
        return np.asarray(image.convert("RGB"))


def sample_texture(texture: np.ndarray, uv: np.ndarray, v_is_up: bool = True) -> np.ndarray:
    """Float32 [F, 3, 3] in 0..1, for the triangles' corners at `uv` [F, 3, 2]. Textures repeat."""
    # A little inside each triangle, as a corner often lies on the border of its patch.
    uv = np.nan_to_num(0.999 * uv + 0.001 * uv.mean(axis=1, keepdims=True))
    uv = np.where((uv < 0) | (uv > 1), uv % 1, uv)
    height, width, _ = texture.shape
    rows = ((1 - uv[..., 1] if v_is_up else uv[..., 1]) * height).astype(np.intp)
    columns = (uv[..., 0] * width).astype(np.intp)
    return texture[rows.clip(0, height - 1), columns.clip(0, width - 1)] / np.float32(255)
