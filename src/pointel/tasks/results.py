"""The types of what a model returns.

A type checker cannot know a loaded model's task, so these have the fields of every task.
"""

from typing import TYPE_CHECKING, Any, Literal, Required, TypedDict

from pointel.tasks.class_decoder import Prediction
from pointel.tasks.decoder import BasePrediction
from pointel.tasks.part_decoder import PartPrediction
from pointel.tasks.value_decoder import ValuePrediction
from pointel.utils.tables import html_table

_MOST_ROWS_SHOWN = 50

if TYPE_CHECKING:

    class AnyPrediction(Prediction, PartPrediction, ValuePrediction): ...

else:
    AnyPrediction = BasePrediction


class Predictions(list[AnyPrediction]):
    """A list with a prediction for each shape, which a notebook shows as a table."""

    def _repr_html_(self) -> str | None:
        if not (cells := [prediction.summary() for prediction in self[:_MOST_ROWS_SHOWN]]):
            return None
        more = [[f"and {len(self) - len(cells):,} more"]] * (len(self) > len(cells))
        return html_table(list(cells[0]), [*(list(line.values()) for line in cells), *more])


class Scores(TypedDict, total=False):
    """Scores on a set of shapes, as fractions. The task and the protocol decide which are there."""

    count: Required[int]
    """The number of shapes that were scored."""
    accuracy: float
    """Of shapes or, for a segmenter, of points."""

    # Classes.
    mean_class_accuracy: float
    per_class_accuracy: dict[str, float]
    classes: list[str]
    confusion: list[list[int]]
    """A row for each true class, and a column for each predicted one."""
    calibration_error: float

    # Parts.
    instance_miou: float
    class_miou: float
    miou_convention: Literal["present-parts", "shapenetpart"]
    per_part_iou: dict[str, float]
    per_category_miou: dict[str, float]
    points: int
    unknown_points: int
    """Points of parts that the model lacks. They count as mistakes."""

    # Only where the scores are cross-validated, rather than those of a test split.
    estimate: Literal["cross-validation"]
    folds: int
    interval: list[float]
    """The 95% interval of the accuracy or, for a segmenter, of the instance mIoU."""

    # Numbers. The errors are in the values' own units.
    mae: float
    rmse: float
    r2: float
    coverage: float
    """The fraction of the values that lie in their prediction intervals."""
    interval_of: str
    """The score that an estimate's `interval` is for, if that is no percentage."""

    # From `evaluate`.
    protocol: str
    seen_in_training: int
    """How many of the shapes the model was trained or pretrained on."""
    perturbed: dict[str, dict[str, float]]
    mean_average_precision: float

    # Few-shot runs.
    accuracies: list[float]
    std: float
    ways: int
    shots: int
    runs: int
    seed: int


class Metrics(TypedDict, total=False):
    """What training measured, as in a run's `metrics.json`. An untrained model has none of it."""

    # `Any` stands for None below, so that `metrics["test"]["accuracy"]` needs no check first.
    test: Scores | Any
    """The scores on the test split. If there is none, `cross_validation` or None."""
    cross_validation: Scores | Any
    """The cross-validated scores, if there are any."""
    head: dict[str, Any]
    """What solving for a frozen encoder's head found, such as `uses_up`."""
    chosen: dict[str, float] | Any
    """The row of the history whose weights were kept, or None."""
    init: dict[str, Any] | None
    """What was loaded from the run that training started from."""
    shapes: dict[str, int]
    """The size of each split."""
    steps: int
    epochs: float
    seconds: float
