"""One number for each shape."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch

from pointel.config import EvalSettings, ModelConfig, Preparation, TrainSettings
from pointel.data.dataset import Dataset
from pointel.data.layouts.numbers import Target
from pointel.data.manifest import ManifestEntry
from pointel.errors import PointelError
from pointel.models import ModelSpec
from pointel.models.base import Encoder
from pointel.models.heads import narrowing_head
from pointel.models.kernel_head import KernelHead
from pointel.models.regressor import Regressor
from pointel.tasks.base import (
    EvalResult,
    Example,
    Headline,
    Infer,
    Labels,
    Outputs,
    Scores,
    Task,
    refuse_categories,
    refuse_part_settings,
)
from pointel.tasks.classification import MOST_FEATURES
from pointel.tasks.conformal import LEVEL, with_interval
from pointel.tasks.learner import labelled_splits
from pointel.tasks.registry import register_task
from pointel.tasks.value_decoder import ValueDecoder, short
from pointel.tasks.value_learner import ValueLearner
from pointel.utils.arrays import in_blocks
from pointel.utils.logging import abridged, logger

_EXAMPLES, _MOST_PLOTTED, _RESAMPLES = 8, 3000, 1000
_MORE_VALIDATION, _MOST_VALIDATION = 0.2, 500  # they also set the width of the intervals


@register_task
class Regression(Task):
    """Its outputs are each shape's value, prediction and interval, and some `kept` features."""

    name = "regress"
    labels_are_classes = False
    shading = "value", ".3~g"
    score_titles: ClassVar = {"val_mae": "Validation MAE"}
    output_names = "predicted", "low", "high", "values", "kept", "features"

    @classmethod
    def defaults(cls, spec: ModelSpec) -> dict[str, Any]:
        """No augmentation that would change a length, an area or a volume."""
        return {"stretch": 1, "crop": 0, "batch_size": 16, "learning_rate": 4e-3}

    def for_classes(
        self, classes: Sequence[str], categories: Mapping[str, Sequence[str]]
    ) -> ModelConfig:
        refuse_categories(categories)
        if classes:
            raise PointelError("a regressor has no classes; leave them out")
        return self.config

    def with_head(self, encoder: Encoder) -> Regressor:
        if encoder.is_frozen:
            return Regressor(
                encoder, KernelHead(encoder.feature_groups, 1), self.config.preparation
            )
        layers = (self.spec.class_head or narrowing_head)(encoder, 1)
        return Regressor(encoder, layers, self.config.preparation)

    def learner(
        self, data: Path, settings: TrainSettings, inherited: list[ManifestEntry]
    ) -> ValueLearner:
        dataset = Dataset.open_checked(
            data, self.config.preparation, settings.skip_bad,
            objects=settings.objects, target=Target(settings.label_field),
        )  # fmt: skip
        if unlabelled := [entry.name for entry in dataset.entries if entry.label is None]:
            logger.info(f"Left out, as they have no value: {abridged(unlabelled)}")
        if conflicts := [" = ".join(same) for same in dataset.duplicates_differing_in("label")]:
            logger.info(f"Identical shapes with different values: {abridged(conflicts)}")
        if settings.val_fraction is None:
            fraction = min(_MORE_VALIDATION, _MOST_VALIDATION / max(1, (dataset.labels >= 0).sum()))
            settings = settings.model_copy(update={"val_fraction": fraction})
        splits = labelled_splits(dataset, settings, inherited)
        if len(np.unique(dataset.values[splits.train])) < 2:
            raise PointelError(
                f"{data}: has fewer than two different values to train on; give more shapes a value"
            )
        changes = {"target": dataset.listing.column, "kernel_head": self.spec.frozen}
        learner = ValueLearner(self.config.model_copy(update=changes), dataset, splits, settings)
        learner.advise_on_size()
        return learner

    @property
    def decoder(self) -> ValueDecoder:
        return ValueDecoder(self.config)

    def describe(self) -> str:
        return self.config.target or "a number"

    def open_data(
        self,
        path: Path,
        preparation: Preparation,
        settings: EvalSettings | None = None,
        objects: str | None = None,
    ) -> Dataset:
        target = Target(settings.label_field if settings else None, self.config.target)
        if settings is None:
            return Dataset.open(path, preparation, objects=objects, target=target)
        refuse_part_settings(settings.model_copy(update={"label_field": None}))
        return Dataset.open_checked(path, preparation, settings.skip_bad, None, objects, target)

    def can_score(self, label: str | None) -> bool:
        return label is not None

    def observe(
        self,
        network: Any,
        dataset: Dataset,
        rows: np.ndarray,
        infer: Infer,
        *,
        copies: bool = False,
    ) -> list[np.ndarray]:
        """Each shape's value and interval, followed by its features."""
        head, features = network.head, infer(network.encoder, dataset.cache, rows)
        # From the prepared points, so that a changed copy has its own.
        firsts = np.concatenate(
            [dataset.cache.take(some)[:, :1].copy() for some in in_blocks(rows, 256)]
        )
        with torch.no_grad():
            own, points = (torch.from_numpy(x).to(head.margin.device) for x in (features, firsts))
            predicted = head(own, network.log_radii(points))[:, 0].cpu().numpy()
        return list(
            np.hstack([with_interval(predicted, float(head.margin), head.is_log), features])
        )

    def summarise(self, observations: Sequence[np.ndarray], labels: Labels) -> EvalResult:
        table, values = np.stack(observations), np.array(labels, np.float64)
        predicted, low, high = table[:, :3].T.astype(np.float64)
        errors = predicted - values
        scores: dict[str, Any] = {
            "count": len(values),
            "mae": float(np.abs(errors).mean()),
            "rmse": float(np.sqrt(np.mean(errors**2))),
            "r2": float(_r2(predicted, values)),
        }
        if (has := ~np.isnan(low)).any():
            scores["coverage"] = float(((low <= values) & (values <= high))[has].mean())
        kept = np.random.default_rng(0).permutation(len(values))[:MOST_FEATURES]
        outputs = predicted, low, high, values, kept, table[kept, 3:].astype(np.float32)
        return EvalResult(scores, dict(zip(self.output_names, outputs)))

    def as_estimate(self, result: EvalResult, positions: np.ndarray, folds: int) -> EvalResult:
        named = result._replace(scores=result.scores | {"interval_of": "r2"})
        return super().as_estimate(named, positions, folds)

    def interval(self, result: EvalResult) -> list[float] | None:
        """Of R2, by the percentile bootstrap."""
        predicted, values = result.outputs["predicted"], result.outputs["values"]
        if len(values) < 10:
            return None
        random = np.random.default_rng(0)
        draws = (random.integers(len(values), size=len(values)) for _ in range(_RESAMPLES))
        return np.percentile([_r2(predicted[d], values[d]) for d in draws], [2.5, 97.5]).tolist()

    def main_score(self, scores: Scores) -> tuple[str, float]:
        return "R2", scores["r2"]

    def format_score(self, name: str, value: float) -> str:
        form = {"coverage": ".1%", "r2": ".3f"}.get(name)
        return format(value, form) if form else short(value)

    def score_summary(self, scores: Scores) -> str:
        errors = f"MAE {short(scores['mae'])}, RMSE {short(scores['rmse'])}"
        return f"{errors}, R2 {scores['r2']:.3f}, on {scores['count']:,} shapes"

    def score_details(self, scores: Scores) -> list[str]:
        if "coverage" not in scores:
            return []
        return [f"The {LEVEL:.0%} prediction intervals hold {scores['coverage']:.1%} of the values"]

    def headlines(self, scores: Scores | None, chosen: Scores, shapes: str) -> list[Headline]:
        if not scores:
            return super().headlines(scores, chosen, shapes)
        shown = {
            "r2": ("R²", shapes),
            "mae": ("MAE", "mean absolute error"),
            "rmse": ("RMSE", "root mean squared error"),
            "coverage": ("Within their interval", f"{LEVEL:.0%} are meant to be"),
        }
        return [
            Headline(title, self.format_score(key, scores[key]), basis)
            for key, (title, basis) in shown.items()
            if key in scores
        ]

    def examples(self, outputs: Outputs, labels: Labels) -> list[Example]:
        """The largest errors."""
        predicted, values = outputs["predicted"], outputs["values"]
        outside = (values < outputs["low"]) | (values > outputs["high"])
        return [
            Example(at, f"predicted {short(predicted[at])}", bool(outside[at]))
            for at in (-np.abs(predicted - values)).argsort(stable=True)[:_EXAMPLES]
        ]

    def figures(self, outputs: Outputs, names: Sequence[str]) -> dict[str, Any]:
        """Predicted against true values, with those outside their interval marked."""
        shown = np.random.default_rng(0).permutation(len(names))[:_MOST_PLOTTED]
        predicted, low, high, values = (outputs[key][shown] for key in self.output_names[:4])
        ends = [float(f([predicted, values])) for f in (np.min, np.max)]
        dots = {
            "x": values.tolist(),
            "y": predicted.tolist(),
            "text": [names[at] for at in shown],
            "mode": "markers",
            "marker": {
                "color": np.where((values < low) | (values > high), "#d55e00", "#0072b2").tolist(),
                "size": 7 if len(shown) <= 300 else 4,
                "opacity": 0.8,
            },
            "hovertemplate": "%{text}<br>true %{x:.4~g}<br>predicted %{y:.4~g}<extra></extra>",
        }
        line = {"mode": "lines", "line": {"color": "#667", "width": 1}, "hoverinfo": "skip"}
        kind = "log" if 0 < 100 * ends[0] < ends[1] else "linear"
        layout = {
            f"{axis}axis": {"title": {"text": title}, "type": kind}
            for axis, title in {"x": "true", "y": "predicted"}.items()
        }
        return {"scatter": {"data": [line | {"x": ends, "y": ends}, dots], "layout": layout}}

    def shape_scores(self, outputs: Outputs) -> np.ndarray:
        return outputs["values"]

    def kept_features(self, outputs: Outputs) -> tuple[np.ndarray, np.ndarray]:
        return outputs["kept"], outputs["features"]


def _r2(predicted: np.ndarray, values: np.ndarray) -> float:
    """As in scikit-learn, values that are all equal give 0 unless they are hit exactly."""
    error, variance = np.mean((predicted - values) ** 2), values.var()
    return 1 - error / variance if variance else float(not error)
