"""A task in training: its network, data, targets and loss, as the trainer uses them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from pointel.config import FitSettings, ModelConfig, TrainSettings
from pointel.data.dataset import Dataset
from pointel.data.manifest import ManifestEntry, among
from pointel.data.splits import Splits, make_splits, with_groups
from pointel.errors import PointelError
from pointel.models import model_spec
from pointel.tasks.base import EvalResult, Infer
from pointel.tasks.decoder import Row
from pointel.tasks.frozen import Embed
from pointel.tasks.registry import build_network, task_of
from pointel.utils.logging import logger


class Solution(NamedTuple):
    """What solving for a head gave.

    Attributes:
        scores: validation scores, as in a row of the history.
        findings: what `metrics["head"]` is to say about it.
        cross_validated: the estimate, if one was wanted and could be made.
    """

    scores: dict[str, float]
    findings: dict[str, Any]
    cross_validated: EvalResult | None


class Tables(NamedTuple):
    """Rows for a run's CSV files: the labels that look wrong, and the unlabelled shapes."""

    suspects: Sequence[Row] = ()
    predictions: Sequence[Row] = ()


# Does the work for as many of the rows as there is time for, in batches.
InTime = Callable[[Callable[[np.ndarray], Any], np.ndarray], list[Any]]


class Learner(nn.Module, ABC):
    """Its `forward` takes what `batch` gives, and returns named losses with their total as "loss".

    Attributes:
        network: what is trained and saved.
        rows: the data set's rows to train on.
        monitor: the validation score that picks the checkpoint.
        higher_is_better: False for an error.
        tolerance: how much worse than the best a later checkpoint may score, and still be kept.
        frozen: parameters that are held still for this run alone.
        scored_shapes: how many shapes `validate` and `test` look at.
        closing_seconds: the time to keep for slow work after training or, with a frozen encoder,
            after embedding the training shapes. Embedding the test shapes is allowed for anyway.
    """

    network: Any
    monitor: str
    higher_is_better = True
    tolerance = 0.0
    frozen: Sequence[Tensor] = ()
    leaves_parameters_unused = False
    closing_seconds = 0.0

    def __init__(
        self, config: ModelConfig, dataset: Dataset, splits: Splits, settings: FitSettings
    ) -> None:
        super().__init__()
        self.config, self.network = build_network(config, settings.seed, settings.precision)
        self.task, self.dataset, self.splits = task_of(self.config), dataset, splits
        self.rows, self.scored_shapes = splits.train, (len(splits.val), len(splits.test))

    @abstractmethod
    def batch(
        self, rows: np.ndarray, random: np.random.Generator, device: torch.device
    ) -> tuple[Tensor | None, ...]:
        """Augmented inputs and their targets, on the device."""

    def prefetch(self, rows: np.ndarray, random: np.random.Generator) -> None:
        """May start slow reading in the background, for the next `batch`, given the same."""

    @abstractmethod
    def validate(self, infer: Infer) -> dict[str, float]:
        """Scores for the history, `monitor` among them if there is validation data."""

    def use_teacher(self, features: np.ndarray) -> None:
        """Takes a teacher's features [len(rows), D], before training."""

    def solve_head(
        self, infer: Infer, within_time: Callable[[Embed, np.ndarray], np.ndarray]
    ) -> Solution:
        """Fits the head on a frozen encoder in closed form. See `gather_examples`."""
        raise PointelError(f"{self.config.model} is frozen, and cannot learn to {self.task.name}")

    @contextmanager
    def holding_still(self) -> Iterator[None]:
        """`frozen` takes no gradients within. After, it can be trained in a loop of one's own."""
        for value in self.frozen:
            value.requires_grad_(False)
        yield
        for value in self.frozen:
            value.requires_grad_()

    def calibrate(self, chosen: Mapping[str, float]) -> None:
        """Called once on the kept weights, with their row of the history."""

    def finish(self, infer: Infer) -> None:
        """Fits what needs the final weights. Called once after `calibrate`, and not for a fold."""

    def test(self, infer: Infer) -> EvalResult | None:
        """Called once, after `finish`."""
        return None

    def tables(self, infer: Callable[..., np.ndarray], in_time: InTime) -> Tables:
        """What to save beside the run. The main process alone is asked, after `test`."""
        return Tables()


class SupervisedLearner(Learner):
    """One that learns from labels, and is scored on the test split.

    Attributes:
        shape_deviation: about how far one shape's score wanders between checkpoints.
    """

    shape_deviation = 0.0

    def __init__(
        self, config: ModelConfig, dataset: Dataset, splits: Splits, settings: TrainSettings
    ) -> None:
        super().__init__(config, dataset, splits, settings)
        self.settings = settings
        # With few validation shapes, an early checkpoint often wins by chance.
        self.tolerance = self.shape_deviation / max(1, len(splits.val)) ** 0.5
        if settings.freeze:
            self.frozen = [p for p in self.network.encoder.parameters() if p.requires_grad]

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.settings.freeze:  # BatchNorm's statistics are frozen too; views are still drawn
            for part in self.network.encoder.children():
                part.eval()
        return self

    def calibrate(self, chosen: Mapping[str, float]) -> None:
        """Temperature scaling. The history calls the inverse temperature "sharpness"."""
        if "sharpness" in chosen:
            self.network.scale_logits(chosen["sharpness"])

    def test(self, infer: Infer) -> EvalResult | None:
        rows = self.splits.test
        return self.task.score(self.network, self.dataset, rows, infer) if len(rows) else None


def labelled_splits(
    dataset: Dataset, settings: TrainSettings, inherited: list[ManifestEntry]
) -> Splits:
    """The labelled rows of each split, without test shapes that the initial weights have seen."""
    is_frozen, fraction = model_spec(settings.model).frozen, settings.test_fraction
    # Cross-validation needs no test shapes, but labels that are not to be used may as well be some.
    if fraction is None and (is_frozen or settings.folds) and not settings.labels_per_class:
        fraction = 0
    splits = make_splits(
        dataset,
        settings.val_fraction,
        fraction,
        settings.labels_per_class,
        settings.seed,
        validates=not is_frozen,
    ).labelled(dataset)
    if (seen := with_groups(dataset, among(dataset, inherited))[splits.test]).any():
        logger.info(f"Left out {seen.sum():,} test shapes, as {settings.init} was trained on them")
        splits = splits._replace(test=splits.test[~seen])
    return splits
