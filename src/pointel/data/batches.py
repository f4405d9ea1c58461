"""Prepare a caller's shapes in batches, and report those that cannot be used."""

from collections.abc import Generator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from pointel.config import Preparation
from pointel.data.entry import Entry
from pointel.data.inputs import OnError, Source, read_source, report_error
from pointel.data.loading import Describe, prepare_entries
from pointel.data.preprocess import find_inliers, sample
from pointel.errors import PointelError
from pointel.io import Shape, to_cartesian

_MOST_KEPT_ROWS = 1_000_000  # in a batch, so that large scans are held one at a time


class PreparedInput(NamedTuple):
    """One usable input.

    Attributes:
        position: Its index among all the sources, usable or not.
        points: float32 [points, channels], as the network takes them.
        shape: The shape as it was read, if it was to be kept.
        anchors: Where in that shape each distinct prepared point lies.
        descriptor: What `describe` made of the shape, if it was given.
    """

    position: int
    name: str
    points: np.ndarray
    shape: Shape | None = None
    anchors: np.ndarray | None = None
    descriptor: np.ndarray | None = None


def prepared_batches(
    sources: list[Source],
    preparation: Preparation,
    on_error: OnError | None,
    size: int = 256,
    keep_shapes: bool = False,
    describe: Describe | None = None,
) -> Generator[list[PreparedInput], None, None]:
    """The usable sources, in order. Any other is passed to `on_error` or, without it, raised."""
    # Files are read in parallel, unless each is to be kept whole.
    in_parallel = [isinstance(source.content, Entry) and not keep_shapes for source in sources]
    entries = [source.content for source, yes in zip(sources, in_parallel) if yes]
    files = prepare_entries(entries, preparation, describe=describe)
    batch, kept_rows = [], 0
    with closing(files):  # or after an error, a traceback would keep its workers reading
        for position, source in enumerate(sources):
            try:
                if in_parallel[position]:
                    if isinstance(result := next(files), PointelError):
                        raise result
                    batch.append(
                        PreparedInput(
                            position, source.name, result.points, descriptor=result.descriptor
                        )
                    )
                else:
                    shape = read_source(source)
                    cartesian = to_cartesian(shape, source.name)
                    inliers = find_inliers(cartesian, source.name)
                    sampled = sample(cartesian, preparation, source.name, inliers=inliers)
                    descriptor = describe(cartesian, inliers) if describe else None
                    made = PreparedInput(
                        position, source.name, sampled.points, descriptor=descriptor
                    )
                    kept = made._replace(shape=shape, anchors=sampled.anchors)
                    batch.append(kept if keep_shapes else made)
                    kept_rows += len(shape.points) * keep_shapes
            except PointelError as error:
                report_error(source.name, error, on_error)
            if len(batch) == size or kept_rows > _MOST_KEPT_ROWS:
                yield batch
                batch, kept_rows = [], 0
    if batch:
        yield batch


def stacked(batch: list[PreparedInput]) -> np.ndarray:
    """float32 [B, points, channels]."""
    return np.stack([each.points for each in batch])
