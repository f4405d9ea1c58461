"""Name a function or a class without importing it yet."""

import pkgutil
from collections.abc import Callable
from typing import Any


def lazy(name: str) -> Callable[..., Any]:
    """Calls "package.module:attribute", which is imported on the first call."""
    return lambda *arguments: pkgutil.resolve_name(name)(*arguments)
