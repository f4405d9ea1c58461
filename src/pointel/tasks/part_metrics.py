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
    """One shape's labelled points. The last element of each array is for parts the model lacks.

    Attributes:
        category: The shape's category, if the model has categories.
        correct, true, predicted: [parts + 1] counts of points.
        unknown_parts: How many parts the shape has that the model lacks.
        absent_parts: How many of its category's parts are in neither the targets nor the
            prediction, if ShapeNetPart's convention applies to it. Otherwise None.
    """

    category: str | None
    correct: np.ndarray
    true: np.ndarray
    predicted: np.ndarray
    unknown_parts: int
    absent_parts: int | None


def tally(
    category: str | None,
    targets: np.ndarray,
    predicted: np.ndarray,
    parts: Parts,
    benchmark_ids: Sequence[int] | None = None,
) -> PartCounts:
    """Counts one shape's points by part.

    Args:
        category: The shape's category.
        targets: [N] true part ids.
        predicted: [N] indices into `parts.ids`, or -1 for a point without coordinates.
        parts: The model's parts.
        benchmark_ids: For a shape of ShapeNetPart, the part ids of its category.
    """
    scored = (targets != UNLABELLED) & (predicted >= 0)
    targets, predicted, size = targets[scored], predicted[scored], len(parts.ids) + 1
    indices = indices_of(targets, np.array(parts.ids)) % size
    correct, true, assigned = (
        np.bincount(each, minlength=size)
        for each in (indices[indices == predicted], indices, predicted)
    )
    unknown = set(np.unique(targets[indices == size - 1]).tolist())
    present = unknown.union(part for part, count in zip(parts.ids, true + assigned) if count)
    absent = None if benchmark_ids is None else len(set(benchmark_ids) - present)
    return PartCounts(category, correct, true, assigned, len(unknown), absent)


def shape_miou(shape: PartCounts) -> float:
    """The mean IoU of the parts in the shape's targets or prediction.

    ShapeNetPart's convention also counts each absent part of the category as 1. On other data
    that would reward a model for every part that a shape happens to lack.
    """
    union = (shape.true + shape.predicted - shape.correct)[:-1]
    ious = shape.correct[:-1][union > 0] / union[union > 0]
    absent = shape.absent_parts or 0
    return float((ious.sum() + absent) / max(1, len(ious) + absent + shape.unknown_parts))


def part_scores(shapes: Iterable[PartCounts], names: Sequence[str]) -> dict[str, Any]:
    """Scores a set of shapes.

    Args:
        shapes: Each shape's counts.
        names: The name of each of the model's parts.

    Returns:
        Instance mIoU (a mean over shapes), class mIoU (over categories), each part's IoU over the
        points of all shapes, and `miou_convention`, which is "present-parts" or "shapenetpart".
    """
    shapes = list(shapes)
    # A perturbed copy can lose all of its labelled points, and then has no mIoU.
    scored = [shape for shape in shapes if shape.true.any()] or shapes
    mious = [shape_miou(shape) for shape in scored]
    by_category = defaultdict(list)
    for shape, miou in zip(scored, mious):
        by_category[shape.category].append(miou)
    correct, true, predicted = np.sum([shape[1:4] for shape in shapes], 0).tolist()
    is_benchmark = any(shape.absent_parts is not None for shape in shapes)
    return {
        "count": len(shapes),
        "instance_miou": fmean(mious),
        "class_miou": fmean(map(fmean, by_category.values())),
        "miou_convention": "shapenetpart" if is_benchmark else "present-parts",
        "accuracy": sum(correct) / max(1, sum(true)),
        "points": sum(true),
        "unknown_points": true[-1],
        "per_part_iou": {
            name: hits / (a + b - hits)
            for name, hits, a, b in zip(names, correct, true, predicted)
            if a + b
        },
        "per_category_miou": {k: fmean(v) for k, v in by_category.items() if k is not None},
    }
