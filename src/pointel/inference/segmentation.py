"""A label on every original point of a file."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from pointel import io
from pointel.config import ModelConfig, Preparation
from pointel.data.inputs import Source, read_source
from pointel.data.preprocess import Sample, sample
from pointel.errors import PointelError
from pointel.models.heads import Segmenter
from pointel.ops.closest import closest
from pointel.runtime.batching import infer
from pointel.tasks.categories import category_index
from pointel.tasks.segmentation import TopPart

_SHAPES_AT_ONCE, _ROWS_AT_ONCE = 32, 1_000_000


@dataclass(frozen=True, eq=False)
class PartPrediction:
    """A part for each row of a shape.

    Attributes:
        labels: int64 [N], the ids that the training files used. A row that is not finite has the
            id for unlabelled points.
        confidence: float32 [N].
        parts: each id's name.
    """

    file: str
    labels: np.ndarray = field(repr=False)
    confidence: np.ndarray = field(repr=False)
    parts: dict[int, str] = field(repr=False)
    counts: dict[str, int]


def segment(
    network: Segmenter,
    config: ModelConfig,
    preparation: Preparation,
    sources: list[Source],
    category: str | None,
    on_error: Callable[[str, PointelError], None],
) -> Iterator[tuple[io.Shape, PartPrediction]]:
    """The network labels the prepared points, and each row takes the label of the closest."""
    parts = config.parts
    assert parts
    place = category_index(parts, category)
    ids, names = np.array([*parts.ids, parts.labelling.unlabelled]), config.classes
    for batch in _batches(sources, preparation, on_error):
        points = np.stack([taken.points for _, _, taken in batch])
        choices = infer(TopPart(network), points, np.full(len(batch), place))
        for (name, shape, taken), choice in zip(batch, choices):
            # A row with no anchor is -1, which picks what is appended here.
            places = np.append(choice[:, 0].astype(np.intp), len(names))
            nearest = closest(io.to_cartesian(shape).points, taken.anchors)
            shares = np.bincount(nearest + 1, minlength=len(places))[1:]
            counts = np.bincount(places[:-1], shares).astype(int).tolist()
            yield (
                shape,
                PartPrediction(
                    name,
                    ids[places].take(nearest),
                    np.append(choice[:, 1], np.float32(0)).take(nearest),
                    dict(zip(parts.ids, names)),
                    {part: count for part, count in zip(names, counts) if count},
                ),
            )


def _batches(
    sources: list[Source], preparation: Preparation, on_error: Callable[[str, PointelError], None]
) -> Iterator[list[tuple[str, io.Shape, Sample]]]:
    batch = []
    for source in sources:
        try:
            shape = read_source(source)
            batch.append((source.name, shape, sample(shape, preparation, source.name)))
        except PointelError as error:
            on_error(source.name, error)
        if len(batch) == _SHAPES_AT_ONCE or sum(len(s.points) for _, s, _ in batch) > _ROWS_AT_ONCE:
            yield batch
            batch = []
    if batch:
        yield batch
