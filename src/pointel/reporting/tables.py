"""The report's numbers, and the settings and data behind them."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from pointel.data.manifest import Manifest
from pointel.data.splits import Splits
from pointel.inference.model import Model
from pointel.reporting.charts import VALIDATION

_MOST_PAIRS = 8
_CONVENTIONS = {
    "present-parts": "parts in truth or prediction",
    "shapenetpart": "ShapeNetPart's convention",
}


class Headline(NamedTuple):
    title: str
    value: str
    basis: str


def headlines(model: Model, scores: Mapping[str, Any] | None, kind: str) -> list[Headline]:
    found, metrics = [], model.metrics
    if scores:
        shapes = f"{scores['count']:,} {kind} shapes"
        if model.config.parts:
            convention = _CONVENTIONS.get(
                scores.get("miou_convention", ""), "absent parts count as 1"
            )
            bases = {
                "instance_miou": ("Instance mIoU", f"mean over {shapes}; {convention}"),
                "class_miou": ("Class mIoU", "mean over object categories"),
                "accuracy": ("Point accuracy", f"of {scores['points']:,} labelled points"),
            }
        else:
            low, high = _wilson(scores["accuracy"], scores["count"])
            classes = len(scores["per_class_accuracy"])
            bases = {
                "accuracy": ("Accuracy", f"{shapes}; 95% interval {low:.1%} to {high:.1%}"),
                "mean_class_accuracy": ("Mean class accuracy", f"mean over {classes:,} classes"),
            }
        found += [Headline(title, f"{scores[k]:.1%}", basis) for k, (title, basis) in bases.items()]
    chosen = metrics.get("chosen") or {}
    at = f"at epoch {chosen.get('epoch', 0):g}, whose weights were kept"
    found += [Headline(v, f"{chosen[k]:.1%}", at) for k, v in VALIDATION.items() if k in chosen]
    if not model.classes and "loss" in chosen:
        found.append(Headline("Contrastive loss", f"{chosen['loss']:.2f}", at))
    if "seconds" in metrics:
        work = f"{metrics['epochs']:g} epochs, {metrics['steps']:,} steps"
        work = "the head alone, solved for" if model.network.encoder.is_frozen else work
        found.append(Headline("Training time", _duration(metrics["seconds"]), work))
    return found


def per_class(scores: Mapping[str, Any]) -> list[tuple[str, int, float, float | None]]:
    """Name, shapes, accuracy and precision, the worst class first."""
    counts = np.array(scores["confusion"])
    columns = counts.diagonal().tolist(), counts.sum(1).tolist(), counts.sum(0).tolist()
    rows = [
        (name, true, right / true, right / given if given else None)
        for name, right, true, given in zip(scores["classes"], *columns)
        if true
    ]
    return sorted(rows, key=lambda row: row[2])


def confused_pairs(scores: Mapping[str, Any]) -> list[tuple[str, str, int]]:
    counts, names = np.array(scores["confusion"]), scores["classes"]
    np.fill_diagonal(counts, 0)
    pairs = [(names[a], names[b], int(counts[a, b])) for a, b in np.argwhere(counts)]
    return sorted(pairs, key=lambda pair: -pair[2])[:_MOST_PAIRS]


def split_sizes(record: Manifest) -> list[tuple[str | None, list[int]]]:
    """For each label, its shapes in the train, validation and test splits."""
    counts = [Counter(s.label for s in record.get(split, {}).values()) for split in Splits._fields]
    labels = sorted(set().union(*counts), key=lambda label: (label is None, label))
    return [(label, [count[label] for count in counts]) for label in labels]


def settings(model: Model, saved: Mapping[str, Any]) -> dict[str, dict[str, str]]:
    """By heading. Settings that were left unset are left out."""
    config = model.config
    source = config.image_model
    network = {
        "model": config.model,
        "parameters": f"{sum(value.numel() for value in model.network.parameters()):,}",
        "image_model_sha256": source and source.sha256,
        **config.architecture.model_dump(),
    }
    preparation = config.preparation.model_dump()
    rest = {k: v for k, v in saved.items() if k not in network and k not in preparation}
    groups = {"Model": network, "Preparation": preparation, "Training": rest}
    return {
        heading: {k.replace("_", " "): _words(v) for k, v in values.items() if v is not None}
        for heading, values in groups.items()
        if values
    }


def _words(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value)) or "none"
    return f"{value:g}" if isinstance(value, float) else str(value)


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def _wilson(share: float, count: int) -> tuple[float, float]:
    prior = 1.96**2 / count
    reach = math.sqrt(prior * share * (1 - share) + prior**2 / 4)
    return max(0, share + prior / 2 - reach) / (1 + prior), (share + prior / 2 + reach) / (
        1 + prior
    )
