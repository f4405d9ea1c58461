"""How a task turns its network's outputs into predictions, and writes those out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from pointel.config import ModelConfig
from pointel.data.batches import PreparedInput
from pointel.errors import PointelError
from pointel.io import Shape
from pointel.utils.csv import as_csv
from pointel.utils.tables import html_table, text_table

# A prediction as `--json` prints it, or the `file` and `error` of an input that failed.
Row = dict[str, Any]


@dataclass(frozen=True, eq=False)
class BasePrediction:
    """What a model says of one shape. Each task adds its own fields.

    Attributes:
        file: The input's path, or "input N" for one in memory.
    """

    file: str

    def as_row(self) -> Row:
        """The prediction as a dict of plain values, as `--json` prints it."""
        return asdict(self)

    def summary(self) -> dict[str, str]:
        """The cells of its line in a table, by their titles."""
        return {name: str(value) for name, value in self.as_row().items()}

    def _repr_html_(self) -> str:
        cells = self.summary()
        return html_table(list(cells), [list(cells.values())])


class Decoder(ABC):
    """The predicting side of a task. A subclass needs only `decode` and `columns`.

    Attributes:
        columns: The keys of a row that a CSV file holds.
        labels_points: Whether a prediction covers each point of the original shape. `decode` is
            then given the shapes, and predictions are saved with `write_shape`, not as a table.
        batch_size: The most shapes that `decode` is given at once.
        output_name: What an exported graph calls the network's output.
        masked_output: An output value that only says that something is ruled out.
    """

    columns: ClassVar[Sequence[str]]
    labels_points: ClassVar[bool] = False
    batch_size: ClassVar[int] = 256
    output_name: ClassVar[str] = "logits"
    masked_output: ClassVar[float | None] = None

    def __init__(self, config: ModelConfig) -> None:
        self.config = config

    def check_category(self, category: str | None) -> None:
        """Raises, before any shape is read, if `decode` could not use this category."""
        if category is not None:
            raise PointelError("--category applies only to a segmenter; leave it out")

    @abstractmethod
    def decode(
        self,
        network: Any,
        batch: list[PreparedInput],
        infer: Callable[..., np.ndarray],
        category: str | None,
    ) -> Sequence[BasePrediction]:
        """A prediction for each input. `infer(module, points, *extras)` runs a module on arrays."""

    def write_shape(self, out: Path, shape: Shape, prediction: Any, colour: bool) -> None:
        """Writes the shape with its predicted labels, if `labels_points`."""
        raise NotImplementedError

    def lines(self, rows: list[Row]) -> Iterator[str]:
        """The rows of usable inputs, for a terminal."""
        cells = ([row[column] for column in self.columns] for row in rows)
        return text_table(self.columns, cells, left=len(self.columns))

    def csv(self, rows: list[Row]) -> str:
        has_errors = any("error" in row for row in rows)
        return as_csv(rows, [*self.columns, *["error"] * has_errors])

    def export_inputs(self, count: int) -> dict[str, np.ndarray]:
        """Examples of the network's inputs besides the points, for `count` shapes."""
        return {}

    def export_metadata(self) -> dict[str, Any]:
        """What a user of an exported graph needs in order to read its output."""
        return {"classes": list(self.config.classes)}
