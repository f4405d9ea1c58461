"""Progress and notices go through the logger "pointel", at the level INFO or above.

They reach the host's handlers, and are written to standard error if none of those displays them.
"""

import logging
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console

from pointel.wording import for_caller

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def is_main_process() -> bool:
    """Whether this process has rank 0, or runs alone."""
    return os.environ.get("RANK", "0") == "0"


def printable(text: object) -> str:
    """Names come from users' files, so their control characters must not reach a terminal."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def _printable_lines(message: str) -> str:
    return "\n".join(map(printable, message.split("\n")))


def _prepare_record(record: logging.LogRecord) -> bool:
    """Runs before any handler, so that a host's handlers get the same text as the console."""
    record.msg, record.args = _printable_lines(for_caller(record.getMessage())), ()
    return is_main_process()


class _ConsoleHandler(logging.Handler):
    """Writes to standard error, above any progress bar, unless the host shows the message."""

    def emit(self, record: logging.LogRecord) -> None:
        handlers = logger.handlers + (logging.root.handlers if logger.propagate else [])
        if not any(_may_display(handler) for handler in handlers if handler is not self):
            console.print(record.getMessage())


def _may_display(handler: logging.Handler) -> bool:
    if isinstance(handler, logging.StreamHandler):  # which may write to a file or a buffer
        return handler.stream in (sys.stderr, sys.stdout, sys.__stderr__, sys.__stdout__)
    return not isinstance(handler, logging.NullHandler)


logger = logging.getLogger("pointel")
logger.addFilter(_prepare_record)
logger.addHandler(_ConsoleHandler())
if logger.level == logging.NOTSET:
    logger.setLevel(logging.INFO)


@contextmanager
def quietened(*names: str) -> Iterator[None]:
    """Other libraries' loggers pass only errors meanwhile, and then get their levels back."""
    levels = {other: other.level for other in map(logging.getLogger, names)}
    try:
        for other in levels:
            other.setLevel(logging.ERROR)
        yield
    finally:
        for other, level in levels.items():
            other.setLevel(level)


def abridged(names: Sequence[object], most: int = 5) -> str:
    """The first few names, and how many more there are."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + rest


def first_line(error: BaseException) -> str:
    """The start of a library's error, to quote in one of ours."""
    return str(error).strip().partition("\n")[0][:200]


@contextmanager
def progress_bar(title: str, wanted: bool = True) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the fraction done.

    The bar shows only on a terminal, and is silenced along with the messages.
    """
    is_shown = console.is_terminal and logger.isEnabledFor(logging.INFO) and not logger.disabled
    if not (wanted and is_shown and is_main_process()):
        yield lambda done: None
        return
    from rich.progress import Progress

    with Progress(console=console, transient=True, refresh_per_second=2) as bar:
        task = bar.add_task(title, total=1)
        yield lambda done: bar.update(task, completed=done)


def fail(message: str) -> None:
    """Any worker may be the only one to meet an error, so each reports its own."""
    console.print(_printable_lines(f"error: {message}"))
