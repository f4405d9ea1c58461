"""One label for each shape."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pointel.config import EvalSettings, ModelConfig, TrainSettings
from pointel.data.dataset import Dataset
from pointel.data.manifest import ManifestEntry
from pointel.data.splits import Splits
from pointel.data.transforms import augment_points
from pointel.errors import PointelError
from pointel.models import ModelSpec
from pointel.models.base import Encoder
from pointel.models.heads import Classifier, Judge, narrowing_head
from pointel.models.kernel_head import KernelHead
from pointel.tasks.balance import class_weights, round_robin
from pointel.tasks.base import (
    EvalResult,
    Example,
    Headline,
    Infer,
    Labels,
    Outputs,
    Scores,
    Task,
    distinct_classes,
    refuse_categories,
)
from pointel.tasks.calibration import fit_inverse_temperature
from pointel.tasks.class_decoder import ClassDecoder
from pointel.tasks.decoder import Row
from pointel.tasks.doubt import add_novelty, formless_count, predicted_rows, suspect_labels
from pointel.tasks.few_labels import class_solver, folds_of, solve_classes
from pointel.tasks.frozen import Embed, Examples, gather_examples, learns_from_unlabelled
from pointel.tasks.learner import InTime, Solution, SupervisedLearner, Tables, labelled_splits
from pointel.tasks.metrics import (
    class_scores,
    cross_validated_interval,
    head_scores,
    top_class,
    wilson_interval,
)
from pointel.tasks.novelty import MOST_SUPPORT
from pointel.tasks.registry import register_task, task_of
from pointel.tasks.score_text import class_details, class_summary
from pointel.utils.logging import abridged, logger
from pointel.utils.tensors import to_device

MOST_FEATURES = 1000  # shapes whose features a run keeps
_MOST_RESERVED = 2000  # unlabelled shapes that a time limit keeps room for predicting
_LEAST_EXAMPLES, _MOST_EXAMPLES = 8, 16


@register_task
class Classification(Task):
    """Its outputs are each shape's class and probability, and the features of the `kept` ones."""

    name = "classify"
    score_titles: ClassVar = {"val_accuracy": "Validation accuracy"}
    output_names = "predicted", "probability", "kept", "features"

    @classmethod
    def defaults(cls, spec: ModelSpec) -> dict[str, Any]:
        return {"partial": 0.3}

    def for_classes(
        self, classes: Sequence[str], categories: Mapping[str, Sequence[str]]
    ) -> ModelConfig:
        refuse_categories(categories)
        return self.config.model_copy(update={"classes": distinct_classes(classes)})

    def with_head(self, encoder: Encoder) -> Classifier:
        if self.config.kernel_head:
            return Classifier(encoder, KernelHead(encoder.feature_groups, len(self.config.classes)))
        make_head = self.spec.class_head or narrowing_head
        return Classifier(encoder, make_head(encoder, len(self.config.classes)))

    def learner(
        self, data: Path, settings: TrainSettings, inherited: list[ManifestEntry]
    ) -> "ClassLearner":
        dataset = Dataset.open_checked(
            data, self.config.preparation, settings.skip_bad, objects=settings.objects
        )
        dataset.require_classes()
        if conflicts := [" = ".join(same) for same in dataset.duplicates_differing_in("label")]:
            logger.info(f"Identical shapes with different labels: {abridged(conflicts)}")
        splits = labelled_splits(dataset, settings, inherited)
        trained = set(dataset.labels[splits.train].tolist())
        if absent := [name for label, name in enumerate(dataset.classes) if label not in trained]:
            raise PointelError(
                f"{data}: has no training shapes, apart from copies of held-out ones, for "
                f"{abridged(absent)}; add some, or make the class names match across the splits"
            )
        learner = ClassLearner(self.for_classes(dataset.classes, {}), dataset, splits, settings)
        unlabelled = [entry.name for entry in dataset.entries if entry.label is None]
        if unlabelled and not learns_from_unlabelled(learner.network.encoder):
            logger.info(f"Left out, as they have no class: {abridged(unlabelled)}")
        return learner

    def select(self, dataset: Dataset, rows: np.ndarray, settings: EvalSettings) -> np.ndarray:
        known = self.config.classes
        if unknown := sorted({dataset.entries[row].label or "" for row in rows} - set(known)):
            raise PointelError(
                f"{dataset.path}: has classes that the model does not know: {abridged(unknown)}; "
                f"it knows {abridged(known)}. For other classes, use --protocol linear"
            )
        return rows

    def can_score(self, label: str | None) -> bool:
        return label in self.config.classes

    def observe(
        self,
        network: Any,
        dataset: Dataset,
        rows: np.ndarray,
        infer: Infer,
        *,
        copies: bool = False,
    ) -> list[np.ndarray]:
        """Each shape's logits, followed by its features."""
        judged = infer(Judge(network), dataset.cache, rows)
        return list(np.delete(judged, len(self.config.classes), 1))

    def summarise(self, observations: Sequence[np.ndarray], labels: Labels) -> EvalResult:
        classes, targets = self.config.classes, self._targets(labels)
        logits, features = np.hsplit(np.stack(observations), [len(classes)])
        kept = round_robin(np.arange(len(targets)), targets)[:MOST_FEATURES]
        outputs = dict(zip(self.output_names, (*top_class(logits), kept, features[kept])))
        return EvalResult(head_scores(targets, logits, classes), outputs)

    def interval(self, result: EvalResult) -> list[float]:
        ends = cross_validated_interval(result.scores["accuracy"], result.scores["count"])
        return [round(end, 6) for end in ends]

    def cross_validate_copies(
        self, network: Any, dataset: Dataset, copies: Dataset, infer: Infer, metrics: Scores
    ) -> Scores | None:
        if not self.config.kernel_head:
            return None
        labelled, unlabelled = (
            np.flatnonzero(m) for m in (dataset.labels >= 0, dataset.labels < 0)
        )
        given = {name: metrics["head"][name] for name in ("balance", "seed")}
        solver = class_solver(network.encoder, dataset, labelled, unlabelled, infer, **given)
        rows, folds = solver.examples.rows, folds_of(solver, metrics["test"]["folds"])
        queries = torch.from_numpy(infer(network.encoder, copies.cache, rows))
        predicted = solver.cross_validate(folds, queries).argmax(1).numpy()[folds >= 0]
        return class_scores(dataset.labels[rows[folds >= 0]], predicted, dataset.classes)

    @property
    def decoder(self) -> ClassDecoder:
        return ClassDecoder(self.config)

    def describe(self) -> str:
        return f"{len(self.config.classes)} classes"

    def score_summary(self, scores: Scores) -> str:
        return class_summary(scores)

    def score_details(self, scores: Scores) -> Iterable[str]:
        return class_details(scores)

    def headlines(self, scores: Scores | None, chosen: Scores, shapes: str) -> list[Headline]:
        validation = [] if self.config.kernel_head else super().headlines(scores, chosen, shapes)
        if not scores:
            return validation
        low, high = scores.get("interval") or wilson_interval(scores["accuracy"], scores["count"])
        interval = f"{shapes}; 95% interval {low:.1%} to {high:.1%}"
        classes = f"mean over {len(scores['per_class_accuracy']):,} classes"
        return [
            Headline("Accuracy", f"{scores['accuracy']:.1%}", interval),
            Headline("Mean class accuracy", f"{scores['mean_class_accuracy']:.1%}", classes),
            *validation,
        ]

    def examples(self, outputs: Outputs, labels: Labels) -> list[Example]:
        """The surest mistakes and, where those are few, the least sure right answers."""
        wrong, probability = self.mistakes(outputs, labels), outputs["probability"]
        order = np.where(wrong, -probability, probability).argsort(stable=True)
        names = [self.config.classes[index] for index in outputs["predicted"]]
        return [
            Example(at, f"predicted {names[at]}, {probability[at]:.0%}", bool(wrong[at]))
            for at in order[: np.clip(wrong.sum(), _LEAST_EXAMPLES, _MOST_EXAMPLES)]
        ]

    def mistakes(self, outputs: Outputs, labels: Labels) -> np.ndarray:
        return outputs["predicted"] != self._targets(labels)

    def kept_features(self, outputs: Outputs) -> tuple[np.ndarray, np.ndarray]:
        return outputs["kept"], outputs["features"]

    def _targets(self, labels: Labels) -> np.ndarray:
        indices: dict[str | None, int] = {name: i for i, name in enumerate(self.config.classes)}
        return np.array([indices.get(label, -1) for label in labels], np.int64)


class ClassLearner(SupervisedLearner):
    network: Classifier
    # Plain accuracy would prefer a checkpoint that has not yet learned the rare classes.
    monitor = "val_weighted_accuracy"
    shape_deviation = 0.3

    def __init__(
        self, config: ModelConfig, dataset: Dataset, splits: Splits, settings: TrainSettings
    ) -> None:
        super().__init__(config, dataset, splits, settings)
        if self.network.encoder.is_frozen:
            self.config = self.config.model_copy(update={"kernel_head": True})
            self.task = task_of(self.config)
            self.network = self.task.with_head(self.network.encoder)  # type: ignore[assignment]
        self.suspects: list[Row] = []
        # A slow encoder shows its novelty few shapes. Without a time limit, a quick one shows all.
        encoder, least = self.network.encoder, 3 * len(dataset.classes)
        is_unhurried = encoder.num_views == 1 and not settings.minutes
        most = len(self.rows) if is_unhurried else max(MOST_SUPPORT // encoder.num_views, least)
        self._shown = (
            round_robin(self.rows, dataset.labels)[:most],
            round_robin(splits.val, dataset.labels)[:most],
        )
        if not encoder.is_frozen:
            shown = sum(map(len, self._shown)) + formless_count(encoder)
            shown += min(int((dataset.labels < 0).sum()), _MOST_RESERVED // encoder.num_views)
            self.scored_shapes = len(splits.val), len(splits.test) + shown

    @cached_property
    def weights(self) -> np.ndarray:
        labels, count = self.dataset.labels[self.rows], len(self.dataset.classes)
        return class_weights(labels, count, self.settings.balance)

    def batch(
        self, rows: np.ndarray, random: np.random.Generator, device: torch.device
    ) -> tuple[Tensor, Tensor, Tensor]:
        points, labels = to_device(self.dataset.cache.take(rows), device), self.dataset.labels[rows]
        points = augment_points(points, self.settings, self.config.preparation, renormalise=True)
        return points, to_device(labels, device), to_device(self.weights[labels], device)

    def forward(self, points: Tensor, labels: Tensor, weights: Tensor) -> dict[str, Tensor]:
        # Not cross_entropy's own weights, which would also move the smoothing to rare classes.
        smoothing = self.settings.label_smoothing
        logits = self.network(points)
        losses = F.cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)
        return {"loss": (losses * weights).mean()}

    def validate(self, infer: Infer) -> dict[str, float]:
        if not len(rows := self.splits.val):
            return {}
        logits, targets = infer(self.network, self.dataset.cache, rows), self.dataset.labels[rows]
        is_right = logits.argmax(1) == targets
        return {
            "val_accuracy": float(is_right.mean()),
            self.monitor: float(np.average(is_right, weights=self.weights[targets])),
            "sharpness": fit_inverse_temperature(torch.tensor(logits), torch.tensor(targets))[0],
        }

    def solve_head(
        self, infer: Infer, within_time: Callable[[Embed, np.ndarray], np.ndarray]
    ) -> Solution:
        solution, examples = solve_classes(self, infer, within_time)
        self._learn_doubt(examples, infer)
        return solution

    def finish(self, infer: Infer) -> None:
        encoder, dataset, (known, unseen) = self.network.encoder, self.dataset, self._shown
        examples = gather_examples(encoder, dataset, known, known[:0], infer)
        features = examples.features[:0]
        if len(unseen):
            features = torch.from_numpy(infer(encoder, dataset.cache, unseen))
        self._learn_doubt(examples, infer, features)

    def _learn_doubt(self, examples: Examples, infer: Infer, unseen: Tensor | None = None) -> None:
        held_out = add_novelty(self.network, self.dataset, examples, infer, unseen)
        self.suspects = suspect_labels(self.dataset, examples.rows, held_out)

    def tables(self, infer: Callable[..., np.ndarray], in_time: InTime) -> Tables:
        unlabelled, decoder = np.flatnonzero(self.dataset.labels < 0), ClassDecoder(self.config)
        predict = partial(predicted_rows, decoder, self.network, self.dataset, infer=infer)
        found = [pair for batch in in_time(predict, unlabelled) for pair in batch]
        if len(found) < len(unlabelled):
            logger.info(f"There was time to predict {len(found):,} of the unlabelled shapes")
        return Tables(self.suspects, [row for _, row in sorted(found, key=lambda pair: -pair[0])])
