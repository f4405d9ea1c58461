"""What all commands share."""

import sys
from typing import Annotated, Any

from cyclopts import App, Parameter
from pydantic import BaseModel

import pointel
from pointel import config
from pointel.errors import PointelError
from pointel.messages import fail

app = App(
    name="pointel",
    help="Classify, segment and search 3D scans and CAD meshes, with few labels.",
    version=pointel.__version__,
    default_parameter=Parameter(negative_iterable=(), negative_none=(), consume_multiple=True),
)
Flags = Parameter(name="*", group="Settings")
Json = Annotated[
    bool, Parameter(negative=(), help="Print JSON alone, one object a line, on standard output.")
]
Use = Annotated[config.UseSettings | None, Flags]


def given(settings: BaseModel | None) -> dict[str, Any]:
    return settings.model_dump(exclude_unset=True) if settings else {}


def failed(failures: dict[str, PointelError]) -> list[dict[str, Any]]:
    return [{"file": name, "error": str(error)} for name, error in failures.items()]


def exit_on(failures: dict[str, PointelError]) -> None:
    for error in failures.values():
        fail(str(error))
    if failures:
        sys.exit(1)
