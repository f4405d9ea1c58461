"""Classification scores, as fractions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pointel.tasks.calibration import calibration_error

_VARIANCE_INFLATION = 1.5


def class_scores(
    targets: np.ndarray, predicted: np.ndarray, classes: Sequence[str]
) -> dict[str, Any]:
    """The confusion matrix has a row for each true class. Absent classes have no accuracy."""
    confusion = np.zeros((len(classes), len(classes)), np.int64)
    np.add.at(confusion, (targets, predicted), 1)
    totals, right = confusion.sum(1).tolist(), confusion.diagonal().tolist()
    per_class = {name: hits / total for name, hits, total in zip(classes, right, totals) if total}
    return {
        "count": len(targets),
        "accuracy": sum(right) / len(targets),
        "mean_class_accuracy": sum(per_class.values()) / len(per_class),
        "per_class_accuracy": per_class,
        "classes": list(classes),
        "confusion": confusion.tolist(),
    }


def head_scores(targets: np.ndarray, logits: np.ndarray, classes: Sequence[str]) -> dict[str, Any]:
    """The same for a head's logits, with how well its probabilities are calibrated."""
    predicted, probability = top_class(logits)
    error = calibration_error(probability, predicted == targets)
    return class_scores(targets, predicted, classes) | {"calibration_error": error}


def top_class(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's class, and its probability."""
    return logits.argmax(1), 1 / np.exp(logits - logits.max(1, keepdims=True)).sum(1)


def wilson_interval(accuracy: float, count: float) -> tuple[float, float]:
    """The 95% interval of an accuracy that was measured on `count` shapes."""
    prior = 1.96**2 / count
    middle, reach = accuracy + prior / 2, (prior * accuracy * (1 - accuracy) + prior**2 / 4) ** 0.5
    return max(0, middle - reach) / (1 + prior), (middle + reach) / (1 + prior)


def cross_validated_interval(accuracy: float, count: int) -> tuple[float, float]:
    """The 95% interval of an accuracy that was cross-validated on `count` shapes.

    It is Clopper and Pearson's, for fewer shapes: the folds share their training shapes, so their
    mistakes are not independent (Bates, Hastie and Tibshirani, 2023).
    """
    from scipy.special import betaincinv

    right, wrong = (share * count / _VARIANCE_INFLATION for share in (accuracy, 1 - accuracy))
    low = betaincinv(right, wrong + 1, 0.025) if right else 0
    # One mistake among a few labels does not rule out that the model, with them all, makes none.
    return float(low), float(betaincinv(right + 1, wrong, 0.975) if wrong > 1 else 1)


def mean_interval(scores: np.ndarray) -> tuple[float, float]:
    """Student's 95% interval of the mean of scores in 0 to 1."""
    from scipy.special import stdtrit

    if len(scores) < 2:
        return 0.0, 1.0
    reach = stdtrit(len(scores) - 1, 0.975) * scores.std(ddof=1) / len(scores) ** 0.5
    return max(0.0, float(scores.mean() - reach)), min(1.0, float(scores.mean() + reach))


def linear_svm(known: np.ndarray, labels: np.ndarray, unknown: np.ndarray) -> np.ndarray:
    """The labels that the papers' probe, a linear SVM with C = 1, gives `unknown`."""
    from sklearn.svm import SVC

    return SVC(kernel="linear", C=1).fit(known, labels).predict(unknown)


def spread(embeddings: np.ndarray) -> dict[str, float]:
    """Signs of collapse that need no labels. Both fall to their least when shapes embed alike.

    `spread` is the root-mean-square distance of unit embeddings from their mean, 0 to 1.
    `rank` is how many directions they effectively vary in, 1 to their width.
    """
    unit = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True).clip(1e-12)
    sizes = np.linalg.svd(unit - unit.mean(0), compute_uv=False)
    shares = sizes[sizes > 1e-5] / sizes.sum().clip(1e-12)
    return {
        "spread": float(np.sqrt(np.square(sizes).sum() / len(unit))),
        "rank": float(np.exp(-(shares * np.log(shares)).sum())),
    }
