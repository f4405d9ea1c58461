"""What all commands share."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from cyclopts import App, Group, Parameter

import pointel
from pointel.errors import PointelError
from pointel.utils.logging import fail

if TYPE_CHECKING:
    from pydantic import BaseModel

app = App(
    name="pointel",
    help="Classify, segment and search 3D scans and CAD meshes, with few labels.",
    version=pointel.__version__,
    default_parameter=Parameter(negative_iterable=(), negative_none=(), consume_multiple=True),
)
Flags = Parameter(name="*", group=Group("Settings", sort_key=50))
GroupedFlags = Parameter(name="*")
Json = Annotated[
    bool,
    Parameter(
        negative=(),
        group=Group("Output", sort_key=99),
        help="Print JSON alone, one object a line, on standard output.",
    ),
]
Objects = Annotated[
    str | None,
    Parameter(help="A field of ids in the files, such as treeID or group. Each id is one shape."),
]
Load = Annotated["pointel.config.LoadSettings | None", Flags]
Use = Annotated["pointel.config.UseSettings | None", Flags]
_OFF_AS_NONE = "clip", "minutes", "labels_per_class"
_INSTEAD_OF_NONE = {
    "up": "give x, y or z. For shapes that have no up, train with --rotate any",
    "val_fraction": "for no validation split, give --val-fraction 0",
}
Function = TypeVar("Function", bound=Callable[..., None])


def command(sort_key: float, name: str | None = None) -> Callable[[Function], Function]:
    """As `app.command`, but the annotations are evaluated only when the command is asked for.

    Settings are annotated in quotes, so that the list of commands does not wait for pydantic.
    """

    def add(function: Function) -> Function:
        app.command(App(name or function.__name__, default_command=function, sort_key=sort_key))
        return function

    return add


def given(settings: "BaseModel | None") -> dict[str, Any]:
    """The settings that were typed."""
    values = settings.model_dump(exclude_unset=True) if settings else {}
    # Cyclopts reads "none" as None, which for most settings means the default and not "off".
    for name, value in values.items():
        if value is None and name not in _OFF_AS_NONE:
            flag = "--" + name.replace("_", "-")
            remedy = _INSTEAD_OF_NONE.get(name, "give a value, or leave it out for its default")
            raise PointelError(f"{flag} cannot be none; {remedy}")
    return values


def failed(failures: dict[str, PointelError]) -> list[dict[str, Any]]:
    return [{"file": name, "error": str(error)} for name, error in failures.items()]


def exit_on(failures: dict[str, PointelError]) -> None:
    for error in failures.values():
        fail(str(error))
    if failures:
        sys.exit(1)


def given_with_size(settings: Any) -> dict[str, Any]:
    """`given`, for a function whose `inputs` are the shapes, and which takes `size=` instead."""
    keywords = given(settings)
    return {"size": bool(keywords.pop("inputs", ())), **keywords}
