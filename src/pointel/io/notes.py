"""What a labelled file must say about its shape where its format has no way to: single words such
as `pointel_up_y`, which are kept in comments, records or the names of columns."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from urllib.parse import quote, unquote

from pointel.io.shape import Crs, Shape

PREFIX = "pointel_"
NAME_CHARACTERS = 70  # once quoted, a name must fit a line of CloudCompare's PLY parser


def coordinate_notes(shape: Shape) -> list[str]:
    notes = [] if shape.up == "z" else [f"{PREFIX}up_{shape.up}"]
    if shape.crs not in (None, Crs("projected")) and shape.crs:
        notes.append(f"{PREFIX}crs_{shape.crs.kind}_{shape.crs.z_scale!r}")
    return notes


def group_notes(shape: Shape) -> list[str]:
    quoted = (quote(name[:NAME_CHARACTERS]).replace("_", "%5F") for name in shape.group_names)
    return [f"{PREFIX}group_{name}" for name in quoted]


def with_notes(shape: Shape, words: Iterable[str]) -> Shape:
    """The shape as these words describe it. Those that are no notes are skipped."""
    names = []
    for word in words:
        match word.split("_"):
            case ["pointel", "up", "x" | "y" | "z" as up]:
                shape = replace(shape, up=up)  # type: ignore[arg-type]
            case ["pointel", "crs", "projected" | "geographic" | "geocentric" as kind, scale]:
                with suppress(ValueError):
                    shape = replace(shape, crs=Crs(kind, float(scale)))  # type: ignore[arg-type]
            case ["pointel", "group", name]:
                names.append(unquote(name))
    return replace(shape, group_names=tuple(names)) if names else shape
