"""Spell out a function's `**settings` for `help()` and `inspect.signature`."""

import inspect
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import BaseModel

from pointel import models  # noqa: F401 (defines the families' Architecture classes)
from pointel.config import Architecture
from pointel.wording import with_keywords

Function = TypeVar("Function", bound=Callable[..., Any])
_ARCHITECTURE = "The settings of a model from another package, as a dict."


def with_settings(keywords: Any, *kinds: type[BaseModel]) -> Callable[[Function], Function]:
    """Add each setting to the function's signature and docstring.

    Args:
        keywords: The function's `TypedDict` from `config.keywords`, which gives names and types.
        kinds: The settings classes, which give defaults and descriptions.
    """
    described: dict[str, tuple[Any, str]] = {"architecture": (None, _ARCHITECTURE)}
    for kind in *kinds, *Architecture.__subclasses__():
        for name, field in kind.model_fields.items():
            # A subclass that only changes a default does not repeat the description.
            owners = (getattr(base, "model_fields", {}).get(name) for base in kind.__mro__)
            text = next((own.description for own in owners if own and own.description), "")
            described.setdefault(name, (field.default if kind in kinds else None, text))

    general = {name for kind in kinds for name in kind.model_fields}  # listed before the sizes

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        parameters = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        lines = [inspect.getdoc(function) or "", "", "Keyword Args:"]
        for name in sorted(keywords.__annotations__, key=lambda name: name not in general):
            annotation = keywords.__annotations__[name]
            default, text = described.get(name, (None, ""))
            parameters.append(
                inspect.Parameter(
                    name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
                )
            )
            line = f"{name}={default!r}: {with_keywords(text)}"
            lines += textwrap.wrap(line, 96, initial_indent=" " * 4, subsequent_indent=" " * 8)
        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        function.__doc__ = "\n".join(lines)
        return function

    return decorate
