"""One label for each point."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pointel.config import EvalSettings, Labelling, ModelConfig, Parts, Preparation, TrainSettings
from pointel.data.dataset import Dataset
from pointel.data.loading import read_entry
from pointel.data.manifest import ManifestEntry
from pointel.data.parts import find_parts, open_labelled
from pointel.data.preprocess import sample
from pointel.data.splits import Splits
from pointel.data.transforms import augment_points
from pointel.errors import PointelError
from pointel.io import to_cartesian
from pointel.models import ModelSpec
from pointel.models.base import Encoder
from pointel.models.builtin.parts.segmenter import BlendedSegmenter
from pointel.models.heads import Segmenter
from pointel.models.vipformer.encoder import PointBranch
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
)
from pointel.tasks.calibration import fit_inverse_temperature
from pointel.tasks.categories import category_indices, of_known_category, with_categories
from pointel.tasks.frozen import Embed
from pointel.tasks.learner import Solution, SupervisedLearner, labelled_splits
from pointel.tasks.metrics import mean_interval
from pointel.tasks.part_decoder import PartDecoder
from pointel.tasks.part_head import add_descriptors, closing_seconds, solve_parts
from pointel.tasks.part_metrics import PartCounts, part_scores, shape_miou, tally
from pointel.tasks.part_transfer import LabelTransfer, TopParts
from pointel.tasks.registry import register_task
from pointel.tasks.score_text import part_details, part_summary
from pointel.utils.logging import abridged, logger
from pointel.utils.part_ids import indices_of
from pointel.utils.tensors import to_device

_SHAPES_FOR_FREQUENCIES, _LEAST_FREQUENCY = 1000, 0.005
_SHAPES_TO_CALIBRATE, _POINTS_TO_CALIBRATE = 32, 512
_WORST_KEPT = 10
_CONVENTIONS = {
    "present-parts": "parts in truth or prediction",
    "shapenetpart": "ShapeNetPart's convention",
}


@register_task
class Segmentation(Task):
    """Its outputs are each shape's mIoU, and the predictions for the `kept` shapes' points.

    Those are the worst few, the median and the best, in that order.
    """

    name = "segment"
    score_titles: ClassVar = {"val_instance_miou": "Validation instance mIoU"}
    output_names = "miou", "kept", "predicted"

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        if not self.spec.segmenter:
            raise PointelError(f"{config.model} cannot segment; use builtin, a vipformer or p2p")

    @property
    def parts(self) -> Parts:
        if not self.config.parts:
            raise PointelError(f"{self.config.model}: its config is damaged, and names no parts")
        return self.config.parts

    @classmethod
    def defaults(cls, spec: ModelSpec) -> dict[str, Any]:
        return {
            "points": 2048,
            "batch_size": 16,
            "learning_rate": 4e-3,
            "label_smoothing": 0.1,
            "balance": 0,
        }

    def for_classes(
        self, classes: Sequence[str], categories: Mapping[str, Sequence[str]]
    ) -> ModelConfig:
        parts = with_categories(distinct_classes(classes), categories)
        return self.config.model_copy(update={"classes": tuple(classes), "parts": parts})

    def with_head(self, encoder: Encoder) -> Segmenter:
        assert self.spec.segmenter
        if self.parts.refined and isinstance(encoder, PointBranch):
            return BlendedSegmenter(encoder, self.parts, "size" in self.config.preparation.inputs)
        return self.spec.segmenter(encoder, self.parts)

    def learner(
        self, data: Path, settings: TrainSettings, inherited: list[ManifestEntry]
    ) -> "PartLearner":
        labelling = Labelling(field=settings.label_field, unlabelled=settings.unlabelled)
        dataset, found = open_labelled(
            data,
            self.config.preparation,
            labelling,
            settings.skip_bad,
            settings.categories,
            settings.objects,
        )
        splits = labelled_splits(dataset, settings, inherited)
        if not len(splits.train):
            raise PointelError(f"{data}: has no labelled training shapes, apart from held-out ones")
        known = np.concatenate([splits.train, splits.val])
        names, parts = find_parts(dataset, found, known, settings.categories)
        categories = list(parts.categories)
        if len(categories) > 1:
            logger.info(f"Object categories: {abridged(categories)}. Not so? Use --no-categories.")
        test = of_known_category(parts, dataset, splits.test)
        if categories and len(test) and dataset.entries[test[0]].label not in categories:
            logger.info("Nothing is scored, as no training shape has a test shape's category")
            test = test[:0]
        # The papers' segmenters stay as published, unless they start from the packaged encoder.
        is_refined = self.spec.frozen or str(settings.init) == "builtin"
        parts = parts.model_copy(update={"refined": is_refined})
        config = self.config.model_copy(update={"classes": tuple(names), "parts": parts})
        return PartLearner(config, dataset, splits._replace(test=test), settings)

    def open_data(
        self,
        path: Path,
        preparation: Preparation,
        settings: EvalSettings | None = None,
        objects: str | None = None,
    ) -> Dataset:
        if settings is None:
            return Dataset.open(path, preparation, self.parts.labelling, objects)
        given = {"field": settings.label_field, "unlabelled": settings.unlabelled}
        changes = {name: value for name, value in given.items() if value is not None}
        labelling = self.parts.labelling.model_copy(update=changes)
        return open_labelled(path, preparation, labelling, settings.skip_bad, objects=objects)[0]

    def select(self, dataset: Dataset, rows: np.ndarray, settings: EvalSettings) -> np.ndarray:
        dataset.category = settings.category
        return rows if settings.category else of_known_category(self.parts, dataset, rows)

    def observe(
        self,
        network: Any,
        dataset: Dataset,
        rows: np.ndarray,
        infer: Infer,
        *,
        copies: bool = False,
    ) -> list[tuple[np.ndarray, PartCounts]]:
        """Each shape's predictions on its prepared points, and its counts of points by part.

        The counts cover all the labelled points of its file, as `predict` labels them. For
        `copies` they cover the prepared points alone, and no file is read.
        """
        categories = category_indices(self.parts, dataset, rows)
        names: list[str | None] = [*self.parts.categories] or [None]
        observations = []
        for row, top in zip(rows, infer(TopParts(network), dataset.cache, rows, categories)):
            entry, predicted = dataset.entries[row], top[:, 0].astype(np.int32)
            if copies:
                targets, assigned = dataset.cache.take_labelled(row[None])[1][0], predicted
            else:
                shape, labels = read_entry(entry, dataset.labelling)
                assert labels
                anchors = sample(shape, dataset.preparation, entry.location).anchors
                transfer = LabelTransfer(to_cartesian(shape), anchors, top, self.parts.refined)
                targets = labels.ids
                assigned = transfer.to_faces() if labels.on_faces else transfer.to_points()[0]
            benchmark_ids = dataset.listing.parts.get(entry.label or "")
            counts = tally(names[categories[row]], targets, assigned, self.parts, benchmark_ids)
            observations.append((predicted, counts))
        return observations

    def summarise(
        self, observations: Sequence[tuple[np.ndarray, PartCounts]], labels: Labels
    ) -> EvalResult:
        predicted, counts = zip(*observations)
        miou = np.array([shape_miou(shape) for shape in counts])
        ranks = np.arange(len(miou))
        shown = np.union1d(ranks[:_WORST_KEPT], ranks[[len(ranks) // 2, -1]])
        kept = miou.argsort(stable=True)[shown]
        outputs = dict(zip(self.output_names, (miou, kept, np.stack([predicted[k] for k in kept]))))
        return EvalResult(part_scores(counts, self.config.classes), outputs)

    def interval(self, result: EvalResult) -> list[float]:
        return list(mean_interval(result.outputs["miou"]))

    def check_scores(self, scores: Scores, data: Path) -> None:
        if scores["unknown_points"] == scores["points"]:
            raise PointelError(
                f"{data}: has none of the model's part ids, {abridged(self.parts.ids)}; "
                "check --label-field"
            )

    def is_current(self, scores: Scores) -> bool:
        """Runs of format 2 counted absent parts as 1 on any data."""
        return "miou_convention" in scores

    def main_score(self, scores: Scores) -> tuple[str, float]:
        return "instance mIoU", scores["instance_miou"]

    @property
    def decoder(self) -> PartDecoder:
        return PartDecoder(self.config, self.parts)

    def describe(self) -> str:
        return f"{len(self.config.classes)} parts"

    def score_summary(self, scores: Scores) -> str:
        return part_summary(scores)

    def score_details(self, scores: Scores) -> Iterable[str]:
        return part_details(scores)

    def headlines(self, scores: Scores | None, chosen: Scores, shapes: str) -> list[Headline]:
        validation = super().headlines(scores, chosen, shapes)
        if not scores:
            return validation
        convention = _CONVENTIONS.get(scores.get("miou_convention", ""), "absent parts count as 1")
        rows = [
            ("Instance mIoU", "instance_miou", f"mean over {shapes}; {convention}"),
            ("Class mIoU", "class_miou", "mean over object categories"),
            ("Point accuracy", "accuracy", f"of {scores['points']:,} labelled points"),
        ]
        return [*(Headline(a, f"{scores[key]:.1%}", basis) for a, key, basis in rows), *validation]

    def examples(self, outputs: Outputs, labels: Labels) -> list[Example]:
        miou = outputs["miou"]
        ranks = miou.argsort(stable=True).tolist()
        standing = {ranks[len(ranks) // 2]: ", the median", ranks[-1]: ", the best"}
        return [
            Example(at, f"mIoU {miou[at]:.1%}{standing.get(at, '')}", point_labels=predicted)
            for at, predicted in zip(outputs["kept"].tolist(), outputs["predicted"])
        ]

    def shape_scores(self, outputs: Outputs) -> np.ndarray:
        return outputs["miou"]


class PartLearner(SupervisedLearner):
    network: Segmenter
    part_weights: Tensor
    monitor = "val_instance_miou"
    shape_deviation = 0.05

    def __init__(
        self, config: ModelConfig, dataset: Dataset, splits: Splits, settings: TrainSettings
    ) -> None:
        super().__init__(config, dataset, splits, settings)
        assert config.parts
        self.part_ids = np.array(config.parts.ids)
        self.categories = category_indices(config.parts, dataset, np.concatenate(splits))
        weights = self._frequencies() ** -settings.balance
        self.register_buffer("part_weights", weights, persistent=False)
        self.leaves_parameters_unused = config.image_model is not None
        if config.parts.refined:
            self.closing_seconds = closing_seconds(settings, splits, self.network.encoder.is_frozen)

    def finish(self, infer: Infer) -> None:
        if isinstance(self.network, BlendedSegmenter):
            add_descriptors(self, self.categories, infer)

    def solve_head(
        self, infer: Infer, within_time: Callable[[Embed, np.ndarray], np.ndarray]
    ) -> Solution:
        return solve_parts(self, self.categories, infer, within_time)

    def _frequencies(self) -> Tensor:
        """[categories, parts]: each part's fraction of its category's points, in a sample."""
        rows = np.random.default_rng(0).permutation(self.rows)[:_SHAPES_FOR_FREQUENCIES]
        indices = indices_of(self.dataset.cache.take_labelled(rows)[1], self.part_ids)
        counts = np.zeros((len(self.network.allowed), len(self.part_ids) + 1), np.float32)
        np.add.at(counts, (self.categories[rows, None], indices), 1)
        return F.normalize(torch.from_numpy(counts[:, :-1]), p=1).clamp(min=_LEAST_FREQUENCY)

    def batch(
        self, rows: np.ndarray, random: np.random.Generator, device: torch.device
    ) -> tuple[Tensor, Tensor, Tensor]:
        points, ids = self.dataset.cache.take_labelled(rows)
        # As one more column, a label stays with its point.
        both = np.dstack([points, indices_of(ids, self.part_ids).astype(np.float32)])
        changed = augment_points(
            to_device(both, device), self.settings, self.config.preparation, renormalise=True
        )
        labels = changed[..., -1:] == torch.arange(len(self.part_ids), device=device)
        return changed[..., :-1], to_device(self.categories[rows], device), labels.float()

    def forward(self, points: Tensor, category: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """Cross-entropy, smoothed within the category. Unlabelled points have all-zero labels."""
        logits, targets = self.network.supervised(points, category, labels)
        allowed = self.network.allowed[category, None]
        targets = targets * self.part_weights[category, None]
        counted = targets.sum(-1, keepdim=True)
        even = counted * (allowed / allowed.sum(-1, keepdim=True))
        targets = targets.lerp(even, self.settings.label_smoothing)
        return {"loss": -(targets * logits.log_softmax(-1)).sum() / counted.sum().clamp(min=1)}

    def validate(self, infer: Infer) -> dict[str, float]:
        """On the prepared points alone, so that no file is read again."""
        if not len(rows := self.splits.val):
            return {}
        scores = self.task.score(self.network, self.dataset, rows, infer, copies=True).scores
        return {self.monitor: scores["instance_miou"], **self._calibration(infer, rows)}

    def _calibration(self, infer: Infer, rows: np.ndarray) -> dict[str, float]:
        cache = self.dataset.cache
        rows = np.random.default_rng(0).permutation(rows)[:_SHAPES_TO_CALIBRATE]
        logits = torch.from_numpy(infer(self.network, cache, rows, self.categories))
        targets = torch.from_numpy(indices_of(cache.take_labelled(rows)[1], self.part_ids))
        logits, targets = (x[:, :_POINTS_TO_CALIBRATE].flatten(0, 1) for x in (logits, targets))
        if not (known := targets >= 0).any():
            return {}
        return {"sharpness": fit_inverse_temperature(logits[known], targets[known])[0]}
