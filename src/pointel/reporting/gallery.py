"""The shapes to look at, with their pictures."""

from typing import Any, NamedTuple

import numpy as np

from pointel.data.inputs import Source
from pointel.inference.model import Model
from pointel.inference.view_images import sheet
from pointel.reporting import drawing
from pointel.reporting.budget import ReportBudget
from pointel.reporting.evidence import Scored
from pointel.reporting.shapes import Shapes
from pointel.tasks.base import Example
from pointel.utils.part_ids import indices_of

_UNSCORED_TILES = 8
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
        return [_tile(shapes, shape) for shape in shapes.present[:_UNSCORED_TILES]]
    examples = model.task.examples(scored.outputs, scored.labels)
    return [_example_tile(model, shapes, scored.shapes[each.position], each) for each in examples]


def mistaken(model: Model, shapes: Shapes, scored: Scored | None) -> np.ndarray:
    """For every shape of the split, whether it is known to be given the wrong class."""
    wrong = np.zeros(len(shapes.names), bool)
    if scored:
        wrong[scored.shapes] = model.task.mistakes(scored.outputs, scored.labels)
    return wrong


def seen_images(model: Model, shapes: Shapes, budget: ReportBudget) -> list[dict[str, Any]]:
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


def _example_tile(model: Model, shapes: Shapes, shape: int, example: Example) -> Tile:
    predicted, parts, dataset = example.point_labels, model.config.parts, shapes.dataset
    if predicted is None or not (parts and dataset) or shapes.rows[shape] < 0:
        return _tile(shapes, shape, example.caption, example.is_wrong)
    (points,), (labels,) = dataset.cache.take_labelled(shapes.rows[[shape]])
    targets = indices_of(labels, np.array(parts.ids))
    picture = drawing.picture(points, (targets >= 0) & (targets != predicted))
    cloud = drawing.cloud(points, truth=targets, predicted=predicted)
    return Tile(shapes.names[shape], shapes.labels[shape], example.caption, False, picture, cloud)


def _tile(shapes: Shapes, shape: int, verdict: str = "", is_wrong: bool = False) -> Tile:
    picture = cloud = None
    if shapes.rows[shape] >= 0:
        (points,) = shapes.points(np.array([shape]))
        picture, cloud = drawing.picture(points), drawing.cloud(points)
    return Tile(shapes.names[shape], shapes.labels[shape], verdict, is_wrong, picture, cloud)
