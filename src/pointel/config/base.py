"""The base of all settings: unknown names and wrong values give a message."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pointel.errors import PointelError

Count = Annotated[int, Field(ge=1)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Amount = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class Strict(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )


Kind = TypeVar("Kind", bound=BaseModel)


def validated(kind: type[Kind], values: Mapping[str, Any], source: object = None) -> Kind:
    """`values` as `kind`, or an error that names each wrong setting and the file it came from."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        prefix = f"{source}: " if source else ""
        raise PointelError(prefix + explain(error, kind.model_fields)) from None


def explain(error: ValidationError, known: Iterable[str] = ()) -> str:
    causes = []
    for fault in error.errors():
        name = ".".join(map(str, fault["loc"]))
        if fault["type"] == "extra_forbidden":
            close = difflib.get_close_matches(name, list(known), 1)
            hint = f" (did you mean {close[0]!r}?)" if close else ""
            causes.append(f"unknown setting {name!r}{hint}")
        elif fault["type"] == "missing":
            causes.append(f"{name} is missing")
        elif name:
            causes.append(f"{name} is {fault['input']!r}: {fault['msg']}")
        else:
            causes.append(fault["msg"].removeprefix("Value error, "))
    return "; ".join(causes)
