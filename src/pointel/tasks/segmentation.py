"""One label for each point."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pointel.config import ModelConfig, Parts, TrainSettings
from pointel.data.dataset import Dataset
from pointel.data.loading import read_entry
from pointel.data.preprocess import labelled_points, sample
from pointel.data.splits import Splits
from pointel.data.transforms import augment_points
from pointel.errors import PointelError
from pointel.models.heads import Segmenter
from pointel.ops.closest import closest
from pointel.tasks.base import EvalResult, Infer, Supervised
from pointel.tasks.calibration import sharpness
from pointel.tasks.part_metrics import PartCounts, part_scores, shape_miou, tally
from pointel.utils.logging import abridged, logger
from pointel.utils.part_ids import indices_of
from pointel.utils.tensors import to_device

_SHAPES_FOR_SHARES, _LEAST_SHARE = 1000, 0.005
_SHAPES_TO_CALIBRATE, _POINTS_TO_CALIBRATE = 32, 512
_WORST_KEPT = 10


class PartOutputs(NamedTuple):
    """Each shape's mIoU, and the part of each prepared point of the `kept` shapes.

    Those are the worst few, the median and the best, in that order.
    """

    miou: np.ndarray
    kept: np.ndarray
    predicted: np.ndarray


class Choice(nn.Module):
    """[B, N, 2]: each point's likeliest part, as its place, and the probability of that."""

    def __init__(self, network: Segmenter) -> None:
        super().__init__()
        self.network = network

    def forward(self, points: Tensor, category: Tensor) -> Tensor:
        chance, place = self.network(points, category).softmax(-1).max(-1)
        return torch.stack([place.to(chance), chance], -1)


def category_place(parts: Parts, category: str | None) -> int:
    """A segmenter that knows one category, or none, needs no name."""
    names = list(parts.categories)
    if len(names) < 2 and (category is None or not names):
        return 0
    alike = [name for name in names if name.casefold() == (category or "").casefold()]
    if category not in names and len(alike) != 1:
        cause = "no category is given" if category is None else f"unknown category {category!r}"
        raise PointelError(
            f"{cause}; the model knows {abridged(names, 20)}: name one with --category"
        )
    return names.index(category if category in names else alike[0])


def of_known_category(parts: Parts, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """Those of `rows` in a category that the model knows; all of them, if none is."""
    known = {name.casefold() for name in parts.categories}
    mine = np.array([(dataset.entries[row].label or "").casefold() in known for row in rows], bool)
    if mine.any() and not mine.all():
        logger.info(
            f"Left out {(~mine).sum():,} test shapes, as no training shape has their category"
        )
    return rows[mine] if mine.any() else rows


def category_places(
    parts: Parts, dataset: Dataset, rows: np.ndarray, given: str | None = None
) -> np.ndarray:
    """For every row of the data set; only `rows` must have a category that the model knows."""
    places = np.zeros(len(dataset.entries), np.int64)
    if given or len(parts.categories) > 1:
        places[rows] = [category_place(parts, given or dataset.entries[r].label) for r in rows]
    return places


def _category_names(parts: Parts) -> Sequence[str | None]:
    return [*parts.categories] if parts.categories else [None]


def tally_files(
    infer: Infer,
    network: Segmenter,
    parts: Parts,
    dataset: Dataset,
    rows: np.ndarray,
    categories: np.ndarray,
) -> list[PartCounts]:
    choices = infer(Choice(network), dataset.cache, rows, categories)
    return tally_choices(choices, parts, dataset, rows, categories)


def tally_choices(
    choices: np.ndarray, parts: Parts, dataset: Dataset, rows: np.ndarray, categories: np.ndarray
) -> list[PartCounts]:
    """Over all the labelled points of each file, as `predict` labels them."""
    names, tallies = _category_names(parts), []
    for row, choice in zip(rows, choices):
        entry = dataset.entries[row]
        shape, labels = read_entry(entry, dataset.labelling)
        assert labels
        anchors = sample(shape, dataset.preparation, entry.location).anchors
        nearest = closest(labelled_points(shape, labels), anchors)
        predicted = np.where(nearest < 0, -1, choice[:, 0].astype(np.int64)[nearest])
        benchmark_ids = dataset.listing.parts.get(entry.label or "")
        tallies.append(tally(names[categories[row]], labels.ids, predicted, parts, benchmark_ids))
    return tallies


def tally_prepared(
    choices: np.ndarray, parts: Parts, dataset: Dataset, rows: np.ndarray, categories: np.ndarray
) -> list[PartCounts]:
    """Over the prepared points alone."""
    names, truth = _category_names(parts), dataset.cache.take_labelled(rows)[1]
    benchmark_ids = [dataset.listing.parts.get(dataset.entries[row].label or "") for row in rows]
    return [
        tally(names[categories[row]], ids, choice[:, 0].astype(int), parts, fixed)
        for row, ids, choice, fixed in zip(rows, truth, choices, benchmark_ids)
    ]


def tested_parts(
    choices: np.ndarray, tallies: Sequence[PartCounts], names: Sequence[str]
) -> EvalResult:
    miou = np.array([shape_miou(shape) for shape in tallies])
    ranks = np.arange(len(miou))
    kept = miou.argsort(stable=True)[np.union1d(ranks[:_WORST_KEPT], ranks[[len(ranks) // 2, -1]])]
    outputs = PartOutputs(miou, kept, choices[kept, :, 0].astype(np.int32))
    return EvalResult(part_scores(tallies, names), outputs._asdict())


class Segmentation(Supervised):
    network: Segmenter
    part_weights: Tensor
    monitor = "val_instance_miou"
    shape_deviation = 0.05

    def __init__(
        self,
        network: Segmenter,
        dataset: Dataset,
        splits: Splits,
        settings: TrainSettings,
        config: ModelConfig,
    ) -> None:
        super().__init__(network, dataset, splits, settings, config)
        assert config.parts
        self.parts = config.parts
        self.categories = category_places(self.parts, dataset, np.concatenate(splits))
        self.register_buffer("part_weights", self._shares() ** -settings.balance, persistent=False)
        self.leaves_parameters_unused = config.image_model is not None

    def _shares(self) -> Tensor:
        """[categories, parts]: each part's share of its category's points, in a sample."""
        rows = np.random.default_rng(0).permutation(self.rows)[:_SHAPES_FOR_SHARES]
        places = indices_of(self.dataset.cache.take_labelled(rows)[1], np.array(self.parts.ids))
        counts = np.zeros((len(self.network.allowed), len(self.parts.ids) + 1), np.float32)
        np.add.at(counts, (self.categories[rows, None], places), 1)
        return F.normalize(torch.from_numpy(counts[:, :-1]), p=1).clamp(min=_LEAST_SHARE)

    def batch(
        self, rows: np.ndarray, random: np.random.Generator, device: torch.device
    ) -> tuple[Tensor, Tensor, Tensor]:
        points, ids = self.dataset.cache.take_labelled(rows)
        places = indices_of(ids, np.array(self.parts.ids))
        # As one more column, a label stays with its point.
        both = to_device(np.dstack([points, places.astype(np.float32)]), device)
        both = augment_points(both, self.settings, self.config.preparation)
        labels = both[..., -1:] == torch.arange(len(self.parts.ids), device=device)
        return both[..., :-1], to_device(self.categories[rows], device), labels.float()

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
        choices = infer(Choice(self.network), self.dataset.cache, rows, self.categories)
        tallies = tally_prepared(choices, self.parts, self.dataset, rows, self.categories)
        scores = part_scores(tallies, self.config.classes)
        return {self.monitor: scores["instance_miou"], **self._calibration(infer, rows)}

    def _calibration(self, infer: Infer, rows: np.ndarray) -> dict[str, float]:
        rows, cache = (
            np.random.default_rng(0).permutation(rows)[:_SHAPES_TO_CALIBRATE],
            self.dataset.cache,
        )
        logits = torch.from_numpy(infer(self.network, cache, rows, self.categories))
        truth = torch.from_numpy(indices_of(cache.take_labelled(rows)[1], np.array(self.parts.ids)))
        logits, truth = (each[:, :_POINTS_TO_CALIBRATE].flatten(0, 1) for each in (logits, truth))
        known = truth >= 0
        return {"sharpness": sharpness(logits[known], truth[known])[0]} if known.any() else {}

    def test(self, infer: Infer) -> EvalResult | None:
        if not len(rows := self.splits.test):
            return None
        choices = infer(Choice(self.network), self.dataset.cache, rows, self.categories)
        tallies = tally_choices(choices, self.parts, self.dataset, rows, self.categories)
        return tested_parts(choices, tallies, self.config.classes)
