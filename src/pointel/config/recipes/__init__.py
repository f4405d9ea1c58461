"""Settings from TOML files."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from pointel.config.base import validated
from pointel.errors import PointelError

RECIPES = Path(__file__).parent


def read_toml(name: str | Path, packaged: Path) -> dict[str, Any]:
    """A packaged file by its name, or the user's by its path."""
    known = {file.stem: file for file in sorted(packaged.glob("*.toml"))}
    path = known.get(str(name), Path(name))
    if not path.is_file():
        raise PointelError(f"{name}: no such file; the packaged ones are {', '.join(known)}")
    try:
        return with_underscores(tomllib.loads(path.read_text("utf-8-sig")))
    except (OSError, ValueError) as error:
        raise PointelError(f"{path}: cannot be read as TOML: {error}") from None


def with_underscores(values: Mapping[str, Any]) -> dict[str, Any]:
    """Settings in a file may be spelled as flags are."""
    return {name.replace("-", "_"): value for name, value in values.items()}


def layered(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """`over` on top of `base`. Either way to give a run's length replaces the other."""
    lengths = {"epochs", "minutes"} if {"epochs", "minutes"} & over.keys() else set()
    return {name: value for name, value in base.items() if name not in lengths} | dict(over)


def with_recipe(kind: type[BaseModel], given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that were given, over those of the recipe that they name.

    A recipe's `[segment]` table holds what differs for that task.
    """
    given = {k: v for k, v in given.items() if v is not None or k not in kind.model_fields}
    if "recipe" not in given:
        return given
    recipe = read_toml(given["recipe"], RECIPES)
    for_parts = recipe.pop("segment") if isinstance(recipe.get("segment"), dict) else {}
    if given.get("task", recipe.get("task")) == "segment":
        recipe = layered(recipe, with_underscores(for_parts))
    merged = layered(recipe, given)
    validated(kind, merged, f"with recipe {given['recipe']}")
    return merged
