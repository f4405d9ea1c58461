"""The report's numbers, and the settings and data behind them."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from pointel.data.manifest import Manifest
from pointel.data.splits import Splits
from pointel.inference.model import Model
from pointel.tasks.base import Headline
from pointel.tasks.score_text import with_estimate

_MOST_PAIRS = 8


def headlines(model: Model, scores: Mapping[str, Any] | None, kind: str) -> list[Headline]:
    metrics, shapes = model.metrics, f"{scores['count']:,} {kind} shapes" if scores else ""
    found = model.task.headlines(scores, metrics.get("chosen") or {}, shapes)
    if "seconds" in metrics:
        work = f"{metrics['epochs']:g} epochs, {metrics['steps']:,} steps"
        work = "the head alone, solved for" if model.network.encoder.is_frozen else work
        found.append(Headline("Training time", _duration(metrics["seconds"]), work))
    return found


def estimate(model: Model) -> str:
    """The cross-validated scores as a sentence, if there are any."""
    if not (scores := model.metrics.get("cross_validation")):
        return ""
    sentence = with_estimate(model.task.score_summary(scores), scores)
    return f"{sentence[0].upper()}{sentence[1:]}. The saved model has learned from these shapes."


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
        **config.architecture.as_settings(),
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
