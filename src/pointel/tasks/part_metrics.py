"""Segmentation scores, as fractions."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from pointel.config import Parts
from pointel.io import UNLABELLED
from pointel.utils.part_ids import indices_of


class PartCounts(NamedTuple):
    """One shape's labelled points. The last place in each array is for parts the model lacks.

    Attributes:
        right, true, predicted: counts of points for each part.
        strangers: how many parts the shape has that the model lacks.
    """

    category: str | None
    right: np.ndarray
    true: np.ndarray
    predicted: np.ndarray
    strangers: int


def tally(
    category: str | None, truth: np.ndarray, predicted: np.ndarray, parts: Parts
) -> PartCounts:
    """`truth` holds ids, and `predicted` places among the parts, or -1 for a missing point."""
    scored = (truth != UNLABELLED) & (predicted >= 0)
    truth, predicted, size = truth[scored], predicted[scored], len(parts.ids) + 1
    places = indices_of(truth, np.array(parts.ids)) % size
    right, true, said = (
        np.bincount(each, minlength=size)
        for each in (places[places == predicted], places, predicted)
    )
    return PartCounts(category, right, true, said, len(np.unique(truth[places == size - 1])))


def shape_miou(shape: PartCounts, parts: Parts) -> float:
    """The mean IoU of its category's parts. One absent from prediction and truth counts as 1."""
    union = (shape.true + shape.predicted - shape.right)[:-1]
    counted = union > 0
    counted[list(parts.categories.get(shape.category or "", range(len(union))))] = True
    ious = np.where(union > 0, shape.right[:-1] / union.clip(1), 1)[counted]
    return float(ious.sum() / (len(ious) + shape.strangers))


def part_scores(shapes: Iterable[PartCounts], names: Sequence[str], parts: Parts) -> dict[str, Any]:
    """Instance mIoU is a mean over shapes, and class mIoU over categories.

    A part's own IoU is over all points of all shapes.
    """
    shapes = list(shapes)
    by_category = defaultdict(list)
    mious = [shape_miou(shape, parts) for shape in shapes]
    for shape, miou in zip(shapes, mious):
        by_category[shape.category].append(miou)
    right, true, predicted = np.sum([shape[1:4] for shape in shapes], 0).tolist()
    return {
        "count": len(shapes),
        "instance_miou": fmean(mious),
        "class_miou": fmean(map(fmean, by_category.values())),
        "accuracy": sum(right) / max(1, sum(true)),
        "points": sum(true),
        "unknown_points": true[-1],
        "per_part_iou": {
            name: hits / (a + b - hits)
            for name, hits, a, b in zip(names, right, true, predicted)
            if a + b
        },
        "per_category_miou": {k: fmean(v) for k, v in by_category.items() if k is not None},
    }
