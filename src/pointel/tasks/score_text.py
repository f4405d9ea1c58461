"""Scores of classes and of parts, as lines for a terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

from pointel.utils.tables import text_table

_MOST_CLASSES_IN_MATRIX = 12


def with_estimate(summary: str, scores: Mapping[str, Any]) -> str:
    """A summary of scores, saying so if they are cross-validated."""
    if "estimate" not in scores:
        return summary
    name = scores.get("interval_of")  # a main score that is no percentage
    form = f"of {name.upper()} {{:.3f}} to {{:.3f}}" if name else "{:.1%} to {:.1%}"
    interval = scores["interval"] and "; 95% interval " + form.format(*scores["interval"])
    return f"{summary} (estimated by {scores['folds']}-fold cross-validation{interval or ''})"


def class_summary(scores: Mapping[str, Any]) -> str:
    return (
        f"accuracy {scores['accuracy']:.1%}, mean-class accuracy "
        f"{scores['mean_class_accuracy']:.1%}, on {scores['count']:,} shapes"
    )


def class_details(scores: Mapping[str, Any]) -> Iterator[str]:
    """Each class's accuracy, with the confusion matrix or, for many classes, its mistakes."""
    classes, accuracies = scores["classes"], scores["per_class_accuracy"]
    is_matrix, body = len(classes) <= _MOST_CLASSES_IN_MATRIX, []
    for name, counts in zip(classes, scores["confusion"]):
        if name in accuracies:
            wrong = sorted((-n, other) for other, n in zip(classes, counts) if n and other != name)
            confusion = counts if is_matrix else [", ".join(f"{other} {-n}" for n, other in wrong)]
            body.append([name, sum(counts), f"{accuracies[name]:.1%}", *confusion])
    columns = [f"as {name}" for name in classes] if is_matrix else ["taken for"]
    return text_table(["class", "shapes", "accuracy", *columns], body, left=1 if is_matrix else 4)


def part_summary(scores: Mapping[str, Any]) -> str:
    summary = (
        f"instance mIoU {scores['instance_miou']:.1%}, class mIoU {scores['class_miou']:.1%}, "
        f"point accuracy {scores['accuracy']:.1%}, on {scores['count']:,} shapes"
    )
    if scores.get("miou_convention") == "present-parts":
        return summary
    return f"{summary} (ShapeNetPart's convention: absent parts count as 1)"


def part_details(scores: Mapping[str, Any]) -> Iterator[str]:
    """Each part's IoU, and each category's mIoU."""
    ious = [[name, f"{iou:.1%}"] for name, iou in scores["per_part_iou"].items()]
    yield from text_table(["part", "IoU"], ious)
    if len(mious := scores["per_category_miou"]) > 1:
        yield ""
        yield from text_table(["category", "mIoU"], [[k, f"{v:.1%}"] for k, v in mious.items()])
    if unknown := scores["unknown_points"]:
        yield f"{unknown:,} points are of parts that the model lacks, and count as mistakes"
