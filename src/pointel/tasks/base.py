"""What the training loop asks of a task."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import torch
from torch import Tensor, nn

from pointel.config import ModelConfig, TrainSettings
from pointel.data.cache import Cache
from pointel.data.dataset import Dataset
from pointel.data.splits import Splits
from pointel.models.heads import Classifier, Network, Segmenter


class Infer(Protocol):
    """Runs a module over a cache's rows, on all workers, in evaluation mode.

    `extras` are its further arguments, each with a value for every row of the cache.
    """

    def __call__(
        self, module: nn.Module, cache: Cache, rows: np.ndarray, /, *extras: np.ndarray
    ) -> np.ndarray: ...


class EvalResult(NamedTuple):
    """Scores, and what they were counted from, so that a report need not evaluate again."""

    scores: dict[str, Any]
    outputs: dict[str, np.ndarray]


class Task(nn.Module, ABC):
    """A network with its data and its losses.

    Attributes:
        network: what is trained and saved.
        rows: the data set's rows to train on.
        picks_by: the validation score whose highest value picks the checkpoint.
        tolerance: how far below that a later checkpoint may score, and still be preferred.
        frozen: parameters that are held still for this run alone.
        scored_shapes: how many shapes `validate` and `test` look at.
    """

    network: Network
    dataset: Dataset
    rows: np.ndarray
    monitor: str
    scored_shapes: tuple[int, int]
    tolerance = 0.0
    frozen: Sequence[Tensor] = ()
    leaves_parameters_unused = False

    @abstractmethod
    def batch(
        self, rows: np.ndarray, random: np.random.Generator, device: torch.device
    ) -> tuple[Tensor | None, ...]:
        """The arguments of `forward`, which returns named losses with their total as "loss"."""

    def prefetch(self, rows: np.ndarray, random: np.random.Generator) -> None:
        """May start slow reading in the background, for the next `batch`, given the same."""

    @abstractmethod
    def validate(self, infer: Infer) -> dict[str, float]: ...

    def test(self, infer: Infer) -> EvalResult | None:
        """Called once, on the chosen weights."""
        return None


class Supervised(Task):
    """Its validation also gives the `sharpness` that would calibrate the network as it is then.

    Attributes:
        shape_deviation: about how far one shape's score wanders between checkpoints.
    """

    network: Classifier | Segmenter
    shape_deviation: float

    def __init__(
        self,
        network: Classifier | Segmenter,
        dataset: Dataset,
        splits: Splits,
        settings: TrainSettings,
        config: ModelConfig,
    ) -> None:
        super().__init__()
        self.network, self.dataset, self.splits = network, dataset, splits
        self.settings, self.config = settings, config
        self.rows, self.scored_shapes = splits.train, (len(splits.val), len(splits.test))
        # With few validation shapes, an early checkpoint often wins by chance.
        self.tolerance = self.shape_deviation / max(1, len(splits.val)) ** 0.5
        if settings.freeze:
            self.frozen = [value for value in network.encoder.parameters() if value.requires_grad]

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.settings.freeze:  # BatchNorm's statistics are frozen too; views are still drawn
            for part in self.network.encoder.children():
                part.eval()
        return self
