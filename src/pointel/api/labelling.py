"""Start from shapes that have no labels: group them, and pick those worth labelling."""

from __future__ import annotations

from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NotRequired, TypedDict, Unpack, cast

from pointel.api.signatures import with_settings
from pointel.config import UseSettings
from pointel.config.keywords import StrPath, UseKeywords
from pointel.errors import PointelError

if TYPE_CHECKING:
    from pointel.data.memory import Data
    from pointel.inference.model import Model


class Suggestion(TypedDict):
    """A shape to label, with the model's guess if there is one."""

    file: str
    object: NotRequired[int | str]
    guess: NotRequired[str]


class Member(TypedDict):
    """A shape and its cluster. Clusters are numbered from 1, the largest first."""

    file: str
    object: NotRequired[int | str]
    cluster: int


@with_settings(UseKeywords, UseSettings)
def suggest(
    data: Data,
    count: int = 20,
    out: StrPath | None = None,
    *,
    model: Model | StrPath = "builtin",
    objects: str | None = None,
    category: str | None = None,
    rotate: Literal["none", "yaw", "any"] | None = None,
    size: bool = False,
    skip_bad: bool = False,
    **settings: Unpack[UseKeywords],
) -> list[Suggestion]:
    """Pick the shapes that are most worth labelling.

    At first these are typical and varied. Once there are labels or a trained model, they are
    shapes that it doubts, and that are unlike the labelled ones.

    Args:
        data: As for `train`, or shapes alone.
        count: How many to pick, up to 1,000.
        out: A label table to write or extend, whose labels count too. A page for filling it in is
            written beside it.
        model: A `Model`, or anything that `load` takes.
        objects: A field of ids, each of which is then taken as one shape.
        category: The shapes' object category, for a segmenter that knows several.
        rotate: For "builtin": "any" ignores how a shape lies, and "yaw" keeps which way is up. By
            default, that is judged from the shapes.
        size: For "builtin": tell apart shapes that differ in size, as `--inputs size` does.
        skip_bad: Leave out unreadable files, rather than stop.

    Returns:
        Each shape's `file`, the most useful first, and the model's `guess` if it has one.
    """
    from pointel.data.memory import data_path
    from pointel.inference.factory import resolve, with_pose
    from pointel.labelling import suggestions

    _require_count("count", count, suggestions.MOST_SUGGESTIONS)
    loaded, table = resolve(model, with_pose(settings, rotate, size)), Path(out) if out else None
    with data_path(data) as path:
        rows = suggestions.suggest(
            loaded, path, int(count), table, objects, category, skip_bad, judges_up=not rotate
        )
    return cast("list[Suggestion]", rows)


@with_settings(UseKeywords, UseSettings)
def cluster(
    data: Data,
    clusters: int | None = None,
    out: StrPath | None = None,
    *,
    model: Model | StrPath = "builtin",
    objects: str | None = None,
    rotate: Literal["none", "yaw", "any"] | None = None,
    size: bool = False,
    skip_bad: bool = False,
    **settings: Unpack[UseKeywords],
) -> list[Member]:
    """Group shapes that look alike, without labels.

    Args:
        data: As for `train`, or shapes alone.
        clusters: How many groups to make, up to 500. By default, it is judged from the shapes.
        out: A table to write. A page for naming the clusters is written beside it.
        model: A `Model`, or anything that `load` takes.
        objects: A field of ids, each of which is then taken as one shape.
        rotate: As for `suggest`.
        size: As for `suggest`.
        skip_bad: Leave out unreadable files, rather than stop.

    Returns:
        Each shape's `file` and `cluster`, in the order of the data.
    """
    from pointel.data.memory import data_path
    from pointel.inference.factory import resolve, with_pose
    from pointel.labelling import clusters as grouping

    if clusters is not None:
        _require_count("clusters", clusters, grouping.MOST_CLUSTERS)
    loaded, table = resolve(model, with_pose(settings, rotate, size)), Path(out) if out else None
    with data_path(data) as path:
        rows = grouping.cluster(loaded, path, clusters, table, objects, skip_bad, not rotate)
    return cast("list[Member]", rows)


def _require_count(name: str, value: object, most: int) -> None:
    if not (isinstance(value, Integral) and 1 <= int(value) <= most):
        raise PointelError(f"{name} is {value!r}; give a whole number from 1 to {most:,}")
