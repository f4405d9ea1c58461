"""The shapes to look at, with their pictures."""

from typing import Any, NamedTuple

import numpy as np

from pointel.data.inputs import Source
from pointel.inference.model import Model
from pointel.inference.view_images import sheet
from pointel.reporting import drawing
from pointel.reporting.budget import Budget
from pointel.reporting.evidence import Scored
from pointel.reporting.shapes import Shapes
from pointel.tasks.classification import ClassOutputs
from pointel.tasks.segmentation import PartOutputs
from pointel.utils.part_ids import indices_of

_MOST_TILES, _LEAST_TILES = 16, 8
_IMAGED_SHAPES, _MOST_VIEWS, _LARGEST_VIEW = 4, 6, 224


class Tile(NamedTuple):
    """`picture` and `cloud` are None for a shape that is gone."""

    name: str
    label: str | None
    verdict: str
    is_wrong: bool
    picture: str | None
    cloud: dict[str, list] | None


def tiles(model: Model, shapes: Shapes, scored: Scored | None) -> list[Tile]:
    if scored is None:
        return [_tile(shapes, shape) for shape in shapes.present[:_LEAST_TILES]]
    if isinstance(scored.outputs, PartOutputs):
        return _part_tiles(model, shapes, scored.shapes, scored.outputs)
    return _class_tiles(model, shapes, scored.shapes, scored.outputs)


def mistaken(model: Model, shapes: Shapes, scored: Scored | None) -> np.ndarray:
    """For every shape of the split, whether it is known to be given the wrong class."""
    wrong = np.zeros(len(shapes.names), bool)
    if scored and isinstance(scored.outputs, ClassOutputs):
        truth = shapes.places(model.classes)[scored.shapes]
        wrong[scored.shapes] = scored.outputs.predicted != truth
    return wrong


def seen_images(model: Model, shapes: Shapes, budget: Budget) -> list[dict[str, Any]]:
    """For a few shapes, some of the views that the image model is shown."""
    dataset = shapes.dataset

    def strip(shape: int) -> dict[str, Any]:
        assert dataset
        entry = dataset.entries[shapes.rows[shape]]
        (views,) = model.images([Source(entry.location, entry)])
        count = min(_MOST_VIEWS, len(views))
        image = sheet(views[np.arange(count) * len(views) // count], count)
        image.thumbnail((count * _LARGEST_VIEW, _LARGEST_VIEW))
        named = {"name": shapes.names[shape], "label": shapes.labels[shape]}
        return named | {"picture": drawing.image_uri(image), "views": count}

    rounds = budget.spend(lambda some: list(map(strip, some)), shapes.present[:_IMAGED_SHAPES], 0.3)
    return [one for some in rounds for one in some]


def _class_tiles(model: Model, shapes: Shapes, done: np.ndarray, out: ClassOutputs) -> list[Tile]:
    """The surest mistakes and, where those are few, the least sure right answers."""
    wrong = out.predicted != shapes.places(model.classes)[done]
    order = np.where(wrong, -out.probability, out.probability).argsort(stable=True)
    return [
        _tile(
            shapes,
            done[at],
            f"predicted {model.classes[out.predicted[at]]}, {out.probability[at]:.0%}",
            bool(wrong[at]),
        )
        for at in order[: np.clip(wrong.sum(), _LEAST_TILES, _MOST_TILES)]
    ]


def _part_tiles(model: Model, shapes: Shapes, done: np.ndarray, out: PartOutputs) -> list[Tile]:
    assert model.config.parts
    ids, made = np.array(model.config.parts.ids), []
    ranks = out.miou.argsort(stable=True).tolist()
    standing = {ranks[len(ranks) // 2]: ", the median", ranks[-1]: ", the best"}
    for at, predicted in zip(out.kept.tolist(), out.predicted):
        shape, verdict = done[at], f"mIoU {out.miou[at]:.1%}{standing.get(at, '')}"
        picture = cloud = None
        if shapes.dataset and shapes.rows[shape] >= 0:
            (points,), (labels,) = shapes.dataset.cache.take_labelled(shapes.rows[[shape]])
            truth = indices_of(labels, ids)
            picture = drawing.picture(points, (truth >= 0) & (truth != predicted))
            cloud = drawing.cloud(points, truth=truth, predicted=predicted)
        made.append(Tile(shapes.names[shape], shapes.labels[shape], verdict, False, picture, cloud))
    return made


def _tile(shapes: Shapes, shape: int, verdict: str = "", is_wrong: bool = False) -> Tile:
    picture = cloud = None
    if shapes.rows[shape] >= 0:
        (points,) = shapes.points(np.array([shape]))
        picture, cloud = drawing.picture(points), drawing.cloud(points)
    return Tile(shapes.names[shape], shapes.labels[shape], verdict, is_wrong, picture, cloud)
