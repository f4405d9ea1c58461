"""What the rest of pointel asks of a task. No other code asks which task it holds."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import numpy as np
from torch import nn

from pointel.config import EvalSettings, ModelConfig, Preparation
from pointel.data.cache import Cache
from pointel.data.dataset import Dataset
from pointel.data.manifest import ManifestEntry
from pointel.errors import PointelError
from pointel.models import ModelSpec, model_spec
from pointel.models.base import Encoder
from pointel.models.heads import Network
from pointel.tasks.decoder import Decoder

if TYPE_CHECKING:
    from pointel.tasks.learner import Learner

Scores = Mapping[str, Any]
Outputs = Mapping[str, np.ndarray]
Labels = Sequence[str | None]


class Infer(Protocol):
    """Runs a module over a cache's rows, on all ranks, in evaluation mode.

    `extras` are its further arguments, each with a value for every row of the cache.
    """

    def __call__(
        self, module: nn.Module, cache: Cache, rows: np.ndarray, /, *extras: np.ndarray
    ) -> np.ndarray: ...


class EvalResult(NamedTuple):
    """Scores, and the outputs behind them, which a run keeps for its report."""

    scores: dict[str, Any]
    outputs: dict[str, np.ndarray]


class Headline(NamedTuple):
    """A figure at the top of the report."""

    title: str
    value: str
    basis: str


class Example(NamedTuple):
    """A scored shape for the report to show.

    Attributes:
        position: its position among the scored shapes.
        point_labels: [points] indices into the model's classes, if each point has a prediction.
    """

    position: int
    caption: str
    is_wrong: bool = False
    point_labels: np.ndarray | None = None


class Task(ABC):
    """What a model with this `config` is for.

    A task's sections of the report are the blocks that `templates/NAME.html` sets.

    Attributes:
        name: as `task=` takes it, and as runs record it.
        is_supervised: whether training shows the network the shapes' labels.
        labels_are_classes: False if a shape's label is a number, which groups no shapes.
        shading: the title and the d3 format of `shape_scores`.
        score_titles: the validation scores to plot, by their key in the history.
        output_names: the keys of `EvalResult.outputs`. The first has a value for each shape.
    """

    name: ClassVar[str]
    is_supervised: ClassVar[bool] = True
    labels_are_classes: ClassVar[bool] = True
    shading: ClassVar[tuple[str, str]] = "mIoU", ".0%"
    score_titles: ClassVar[Mapping[str, str]] = {}
    output_names: ClassVar[tuple[str, ...]] = ()

    def __init__(self, config: ModelConfig) -> None:
        self.config = config

    @property
    def spec(self) -> ModelSpec:
        return model_spec(self.config.model)

    # Building and training.

    @classmethod
    def defaults(cls, spec: ModelSpec) -> dict[str, Any]:
        """The settings whose defaults differ for this task."""
        return {}

    @abstractmethod
    def for_classes(
        self, classes: Sequence[str], categories: Mapping[str, Sequence[str]]
    ) -> ModelConfig:
        """The config of an untrained model, from the arguments of `pointel.create`."""

    @abstractmethod
    def with_head(self, encoder: Encoder) -> Network:
        """The whole network: `encoder`, and this task's head on it."""

    @abstractmethod
    def learner(self, data: Path, settings: Any, inherited: list[ManifestEntry]) -> "Learner":
        """Reads and checks the data, finds the targets, and builds the network to train.

        `inherited` are the shapes whose labels the initial weights have seen.
        """

    # Predicting.

    @property
    def decoder(self) -> Decoder | None:
        """What turns the network's outputs into predictions. None if it only embeds."""
        return None

    def require_decoder(self, name: str, purpose: str) -> Decoder:
        """`name` is what the error calls the model, and `purpose` what it was asked to do."""
        if decoder := self.decoder:
            return decoder
        if self.spec.pretrained:
            raise PointelError(
                f"{name}: knows no classes, so it cannot {purpose}; fit them with `pointel train "
                f"DATA --model {self.config.model}`, or score it with "
                "`pointel eval --protocol linear`"
            )
        raise PointelError(
            f"{name}: was pretrained without labels, so it cannot {purpose}; fine-tune it with "
            "`pointel train DATA --init RUN`, or score it with `pointel eval --protocol linear`"
        )

    def describe(self) -> str:
        """What the model gives, in a word or two."""
        return self.name if self.is_supervised else "encoder"

    # Scoring.

    def open_data(
        self,
        path: Path,
        preparation: Preparation,
        settings: EvalSettings | None = None,
        objects: str | None = None,
    ) -> Dataset:
        """A data set with its targets. With `settings` it is checked, as it is to be scored."""
        if settings is None:
            return Dataset.open(path, preparation, objects=objects)
        refuse_part_settings(settings)
        dataset = Dataset.open_checked(path, preparation, settings.skip_bad, objects=objects)
        dataset.require_classes(1)
        return dataset

    def select(self, dataset: Dataset, rows: np.ndarray, settings: EvalSettings) -> np.ndarray:
        """Those of `rows` that `eval` is to score."""
        return rows

    def can_score(self, label: str | None) -> bool:
        """Whether a shape with this label has a target that the model knows."""
        return self.is_supervised

    def observe(
        self,
        network: Any,
        dataset: Dataset,
        rows: np.ndarray,
        infer: Infer,
        *,
        copies: bool = False,
    ) -> list[Any]:
        """For each of `rows`, what `summarise` needs. `copies` says that no file holds them."""
        raise PointelError(f"a model for {self.name} has no head to score")

    def summarise(self, observations: Sequence[Any], labels: Labels) -> EvalResult:
        """The metrics of observed shapes, which have these labels."""
        raise PointelError(f"a model for {self.name} has no head to score")

    def score(
        self,
        network: Any,
        dataset: Dataset,
        rows: np.ndarray,
        infer: Infer,
        *,
        copies: bool = False,
    ) -> EvalResult:
        observations = self.observe(network, dataset, rows, infer, copies=copies)
        return self.summarise(observations, [dataset.entries[row].label for row in rows])

    def as_estimate(self, result: EvalResult, positions: np.ndarray, folds: int) -> EvalResult:
        """Marks scores as cross-validated, and adds the 95% interval of the main one.

        `positions` are those of the scored shapes among the training and then validation shapes.
        """
        marks = {"estimate": "cross-validation", "folds": folds, "interval": self.interval(result)}
        return EvalResult(result.scores | marks, result.outputs | {"positions": positions})

    def interval(self, result: EvalResult) -> list[float] | None:
        """The 95% interval of `main_score`."""
        return None

    def cross_validate_copies(
        self, network: Any, dataset: Dataset, copies: Dataset, infer: Infer, metrics: Scores
    ) -> Scores | None:
        """Cross-validated scores of changed copies of a run's training shapes, if that is quick."""
        return None

    def check_scores(self, scores: Scores, data: Path) -> None:
        """Raises if the scores show that `eval` was given the wrong targets."""
        return

    def is_current(self, scores: Scores) -> bool:
        """Whether saved scores were counted as this release counts them."""
        return True

    def main_score(self, scores: Scores) -> tuple[str | None, float]:
        """The score that a grid's table shows, and its title unless it is plain accuracy."""
        return None, scores["accuracy"]

    def format_score(self, name: str, value: float) -> str:
        return f"{value:.1%}"

    def score_summary(self, scores: Scores) -> str:
        """The main scores as a phrase, for a terminal or a notebook."""
        figures = (
            f"{key} {value:.4g}" for key, value in scores.items() if isinstance(value, float)
        )
        return ", ".join([*figures, f"on {scores['count']:,} shapes"])

    def score_details(self, scores: Scores) -> Iterable[str]:
        """The lines that `eval` prints below the summary."""
        return ()

    # The report.

    def headlines(self, scores: Scores | None, chosen: Scores, shapes: str) -> list[Headline]:
        """`chosen` is the kept row of the history, and `shapes` says what was scored."""
        return [
            Headline(title, self.format_score(key, chosen[key]), kept_at(chosen))
            for key, title in self.score_titles.items()
            if key in chosen
        ]

    def examples(self, outputs: Outputs, labels: Labels) -> list[Example]:
        """The scored shapes that are most worth a look."""
        return []

    def mistakes(self, outputs: Outputs, labels: Labels) -> np.ndarray:
        """bool [shapes]: those that the map of features marks as wrong."""
        return np.zeros(len(labels), bool)

    def figures(self, outputs: Outputs, names: Sequence[str]) -> dict[str, Any]:
        """Figures for plotly.js, which the task's template may `draw`. `names` are escaped."""
        return {}

    def shape_scores(self, outputs: Outputs) -> np.ndarray | None:
        """[shapes], by which to shade the map of features."""
        return None

    def kept_features(self, outputs: Outputs) -> tuple[np.ndarray, np.ndarray] | None:
        """The positions of some scored shapes and their features, if scoring kept any."""
        return None


def kept_at(chosen: Scores) -> str:
    return f"at epoch {chosen.get('epoch', 0):g}, whose weights were kept"


def refuse_part_settings(settings: EvalSettings) -> None:
    for name in "label_field", "unlabelled", "category":
        if getattr(settings, name) is not None:
            raise PointelError(f"{name} applies to a segmenter's own head; leave it out")


def distinct_classes(classes: Sequence[str]) -> tuple[str, ...]:
    if not 2 <= len(set(classes)) == len(classes):
        raise PointelError(f"classes is {list(classes)}; a model needs two or more distinct names")
    return tuple(classes)


def refuse_categories(categories: Mapping[str, Sequence[str]]) -> None:
    if categories:
        raise PointelError('categories apply to task="segment"; leave them out')
