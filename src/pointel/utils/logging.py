"""Progress and notices go through the logger "pointel", to standard error unless it is changed."""

import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def printable(text: object) -> str:
    """Names come from users' files, so their control characters must not reach a terminal."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


class _ConsoleHandler(logging.Handler):
    """Writes above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        _write(record.getMessage())


logger = logging.getLogger("pointel")
logger.addFilter(lambda _: is_main_process())
logger.addHandler(_ConsoleHandler())
logger.propagate = False
if logger.level == logging.NOTSET:
    logger.setLevel(logging.INFO)


def abridged(names: Sequence[object], most: int = 5) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + rest


def first_line(error: BaseException) -> str:
    """Of a library's error, to quote in one of ours."""
    return str(error).strip().partition("\n")[0][:200]


@contextmanager
def progress_bar(title: str, wanted: bool = True) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the share done. The bar shows only on a terminal."""
    if not (wanted and console.is_terminal and is_main_process()):
        yield lambda done: None
        return
    from rich.progress import Progress

    with Progress(console=console, transient=True, refresh_per_second=2) as bar:
        task = bar.add_task(title, total=1)
        yield lambda done: bar.update(task, completed=done)


def fail(message: str) -> None:
    """Any worker may be the only one to meet an error, so each reports its own."""
    _write(f"error: {message}")


def _write(message: str) -> None:
    console.print("\n".join(map(printable, message.split("\n"))))
