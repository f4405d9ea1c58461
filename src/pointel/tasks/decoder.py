"""How a task turns its network's outputs into predictions, and writes those out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from pointel.config import ModelConfig
from pointel.data.batches import PreparedInput
from pointel.errors import PointelError
from pointel.io import Shape
from pointel.io.labelled import Columns
from pointel.utils.csv import as_csv
from pointel.utils.tables import html_table, text_table

# A prediction as `--json` prints it, or the `file` and `error` of an input that failed.
Row = dict[str, Any]
_OBJECT_KEYS = "object", "object_name"


@dataclass(frozen=True, eq=False)
class BasePrediction:
    """What a model says of one shape. Each task adds its own fields.

    Attributes:
        file: The input's path, or "input N" for one in memory.
        object: With `objects`, the id of the object within that file.
        object_name: What the file calls that object, as an assembly does its parts.
    """

    file: str
    object: int | str | None = field(default=None, kw_only=True)
    object_name: str | None = field(default=None, kw_only=True, repr=False)

    def subject(self) -> Row:
        """The keys that say which shape this is about."""
        own = {"object": self.object, "object_name": self.object_name}
        return {"file": self.file} | {key: value for key, value in own.items() if value is not None}

    def as_row(self) -> Row:
        """The prediction as a dict of plain values, as `--json` prints it."""
        return self.subject() | {k: v for k, v in asdict(self).items() if k not in _OBJECT_KEYS}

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
            then given the shapes, and predictions are saved with `write_fields`, not as a table.
        batch_size: The most shapes that `decode` is given at once.
        marker_field: A field of every file that `write_fields` writes, which may thus be replaced.
        output_names: What an exported graph calls its outputs.
        masked_output: An output value that only says that something is ruled out.
    """

    columns: ClassVar[Sequence[str]]
    labels_points: ClassVar[bool] = False
    batch_size: ClassVar[int] = 256
    marker_field: ClassVar[str] = "confidence"
    output_names: ClassVar[Sequence[str]] = ("logits",)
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

    def doubt(self, prediction: Any) -> float:
        """From 0 to 1: how much a label for this shape would add to what the model knows."""
        return 1.0

    def guess(self, prediction: Any) -> str | None:
        """What a label table would say of the shape, if the prediction is worth offering."""
        return None

    def point_fields(self, prediction: Any) -> dict[str, Any]:
        """What a written file says of a shape's points: by key, one value for all or one for each.

        For None, it is the NumPy scalars that mark points without a prediction.
        """
        raise PointelError("this model's predictions are saved as a table; name a .csv file")

    def face_fields(self, prediction: Any) -> dict[str, Any]:
        """The same for a mesh's faces, where a prediction has a value for each."""
        return {}

    def write_fields(
        self, out: Path, shape: Shape, fields: Columns, face_fields: Columns, colour: bool
    ) -> None:
        """Writes the shape with those values for all its points, and perhaps for its faces."""
        raise NotImplementedError

    def lines(self, rows: list[Row]) -> Iterator[str]:
        """The rows of usable inputs, for a terminal."""
        columns = columns_for(rows, self.columns)
        cells = ([row.get(column, "") for column in columns] for row in rows)
        return text_table(columns, cells, left=len(columns))

    def csv(self, rows: list[Row]) -> str:
        return as_csv(rows, columns_for(rows, self.columns))

    def exported(self, network: Any) -> Any:
        """The module to export. It returns a tuple if there are several `output_names`."""
        return network

    def export_inputs(self, count: int) -> dict[str, np.ndarray]:
        """Examples of the network's inputs besides the points, for `count` shapes."""
        return {}

    def export_metadata(self, network: Any) -> dict[str, Any]:
        """What a user of an exported graph needs in order to read its output."""
        return {"classes": list(self.config.classes)}


def columns_for(rows: Sequence[Row], columns: Sequence[str]) -> list[str]:
    """`columns`, which start with the file, and those for objects and remarks that `rows` need."""
    used = {key for row in rows for key in row}
    objects, remarks = (
        [k for k in keys if k in used] for keys in (_OBJECT_KEYS, ("error", "note"))
    )
    return [columns[0], *objects, *columns[1:], *remarks]


def summary_lines(predictions: Iterable[BasePrediction]) -> Iterator[str]:
    """A table of their summaries, for a terminal."""
    cells = [prediction.summary() for prediction in predictions]
    titles = max((list(line) for line in cells), key=len)
    rows = ([line.get(title, "") for title in titles] for line in cells)
    return text_table(titles, rows, left=len(titles))
