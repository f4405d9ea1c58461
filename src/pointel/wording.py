"""Messages are written with flags. A Python caller reads them with keywords instead.

A message also holds users' file names and labels, which may look like flags. So a flag is rewritten
only where the text around it is one of pointel's own string literals.
"""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import CodeType

# An environment variable, so that worker processes word their errors as their parent does.
_COMMAND_LINE = "POINTEL_COMMAND_LINE"

# tests/test_wording.py checks these two lists against the settings and every message.
SWITCHES = """categories colour cross_attention embedding freeze mirrored normalise overwrite
pictures prune report rescaled resume self_contained skip_bad tensorboard thorough""".split()  # noqa: SIM905
# After a flag, one of these words continues the sentence. Any other word is the flag's value.
_PROSE = """a above an and applies apply are as ask asks at below but by can cannot does for from
gives has if in instead is it leaves may must names need needs of on only or sets so takes that the
to unless was were when which will with without would""".split()  # noqa: SIM905

_FLAG = r"(?<![\w-])--(?P<name>[a-z]+(?:-[a-z0-9]+)*)(?: (?P<value>\w(?:[\w.:/@-]*\w)?))?"
_COMMAND = r"`pointel (?P<command>[a-z][a-z0-9-]*)(?P<arguments>[^`]*)`"
_EITHER = re.compile(f"{_COMMAND}|{_FLAG}")
_START = re.compile("--[a-z]|`pointel ")


@contextmanager
def command_line() -> Iterator[None]:
    """Within this, messages keep their flags."""
    os.environ[_COMMAND_LINE] = "1"
    try:
        yield
    finally:
        os.environ.pop(_COMMAND_LINE, None)


def for_caller(message: str) -> str:
    """The message in the terms of whoever called pointel."""
    if _COMMAND_LINE in os.environ or not _START.search(message):
        return message
    own = [
        range(*found.span())
        for name in list(sys.modules)
        if name.startswith("pointel.")
        for literal in _literals(name)
        if literal in message
        for found in re.finditer(re.escape(literal), message)
    ]
    return with_keywords(message, lambda index: any(index in span for span in own))


def setting_name(name: str) -> str:
    """A setting as the caller writes it, for a message that learns its name only at run time."""
    flag = "--" + name.replace("_", "-")
    return flag if _COMMAND_LINE in os.environ else with_keywords(flag)


def with_keywords(text: str, is_own: Callable[[int], bool] = lambda index: True) -> str:
    """Turn flags into keywords, and quoted commands into calls, at the indices that `is_own`."""

    def rewrite(found: re.Match[str]) -> str:
        if not is_own(found.start()):
            return found[0]
        return _call(found["command"], found["arguments"]) if found["command"] else _keyword(found)

    return _EITHER.sub(rewrite, text)


def _keyword(flag: re.Match[str]) -> str:
    name, value = flag["name"].replace("-", "_"), flag["value"]
    rest = f" {value}" if value else ""
    if name.startswith("no_"):
        return f"{name.removeprefix('no_')}=False{rest}"
    if name in SWITCHES:
        return f"{name}=True{rest}"
    if not value or value in _PROSE:
        return f"{name}={rest}"
    is_bare = value.isupper() or re.fullmatch(r"[\d.]+", value)  # a placeholder or a number
    return f"{name}={value}" if is_bare else f'{name}="{value}"'


def _call(command: str, arguments: str) -> str:
    function = "pointel." + {"eval": "evaluate"}.get(command, command).replace("-", "_")
    words = [*arguments.partition("--")[0].split(), *map(_keyword, re.finditer(_FLAG, arguments))]
    return f"`{function}({', '.join(words)})`" if words else f"`{function}`"


@cache
def _literals(module: str) -> tuple[str, ...]:
    """The phrases in a module's compiled code that hold a flag or a command."""

    def strings(constant: object) -> Iterator[str]:
        if isinstance(constant, str):
            yield constant
        elif isinstance(constant, CodeType | tuple):
            for inner in constant.co_consts if isinstance(constant, CodeType) else constant:
                yield from strings(inner)

    try:
        code = sys.modules[module].__loader__.get_code(module)  # type: ignore[union-attr]
    except (AttributeError, ImportError, OSError):  # a message with flags is better than none
        return ()
    return tuple(text for text in strings(code) if " " in text and _START.search(text))
