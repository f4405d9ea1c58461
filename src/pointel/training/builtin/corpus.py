"""The generated shapes and the teacher's features of them, kept on disk shard by shard."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import cast

import numpy as np
import torch

from pointel.data.synthetic.shapes import generate
from pointel.inference import factory
from pointel.models.views.encoder import Views
from pointel.ops.render import close_up, view_rotations
from pointel.training.builtin.recipe import Recipe
from pointel.utils.fs import replacing
from pointel.utils.logging import logger

_STORED_POINTS = 2048  # twice the network's, so that one side of a shape can fill its input
_RENDERED_POINTS = 8192
# Azimuth and elevation in degrees: the first variant from the front, the second from the side.
_VIEWPOINTS = (25.0, 35.0), (125.0, 20.0)
_DESIGNS_AT_ONCE = 10


def load_corpus(recipe: Recipe, folder: Path) -> tuple[list[np.ndarray], np.ndarray]:
    """Makes the shards that `folder` lacks.

    Returns:
        Each shard's clouds [designs, 2 variants, points, 7], with position, normal and part id
        as columns; and the teacher's features [all designs, D].
    """
    model, given = recipe.settings["teacher"], {"weights": recipe.settings.get("weights")}
    teacher = cache(partial(factory.load, model, given))

    def features_of(designs: range) -> np.ndarray:
        return teacher_features(cast(Views, teacher().network.encoder), designs)

    clouds, features, size = [], [], recipe.designs_in_shard
    for start in range(0, recipe.shards * size, size):
        designs, name = range(start, start + size), f"{start}-{start + size}.npy"
        clouds.append(_kept(folder / f"clouds-{name}", partial(_clouds, designs)))
        features.append(_kept(folder / f"teacher-{name}", partial(features_of, designs)))
    return clouds, np.concatenate(features, dtype=np.float32)


def _kept(path: Path, compute: Callable[[], np.ndarray]) -> np.ndarray:
    if not path.exists():
        logger.info(f"Making {path}")
        values = compute().astype(np.float16)
        with replacing(path) as file:
            np.save(file, values)
    return np.asarray(np.load(path, mmap_mode="r"))


def _clouds(designs: range) -> np.ndarray:
    return np.array(
        [[np.column_stack(generate(d, v, _STORED_POINTS)) for v in (0, 1)] for d in designs]
    )


@torch.no_grad()
def teacher_features(teacher: Views, designs: range) -> np.ndarray:
    """[designs, D]: the mean over one picture of each variant.

    The pictures are drawn from many more points than the student sees, so they show the true shape.
    """
    rotations, features = view_rotations(*torch.tensor(_VIEWPOINTS).deg2rad().T), []
    for start in range(0, len(designs), _DESIGNS_AT_ONCE):
        some = designs[start : start + _DESIGNS_AT_ONCE]
        dense = np.array([[generate(d, v, _RENDERED_POINTS).points for v in (0, 1)] for d in some])
        images = close_up(
            (rotations @ torch.from_numpy(dense).mT).flatten(0, 1), teacher.image_size
        )
        with teacher.autocast(images):
            features.append(teacher.describe(images).unflatten(0, (-1, 2)).mean(1))
    return torch.cat(features).numpy()
