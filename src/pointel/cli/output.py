"""Print results as lines of text or as JSON. Names from users' files stay text in both."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from pointel.utils.logging import is_main_process, printable

Row = dict[str, Any]
Lines = Iterator[str]


def emit(
    rows: Sequence[Mapping[str, Any]], as_json: bool, show: Callable[[list[Row]], Lines]
) -> None:
    """Prints a JSON object for each row, or else the lines that `show` makes of them."""
    if is_main_process():
        lines = map(json.dumps, rows) if as_json else map(printable, show(list(map(dict, rows))))
        text = "".join(f"{line}\n" for line in lines)
        encoding = sys.stdout.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)


def written(rows: list[Row]) -> Lines:
    yield from (f"Wrote {row['out']}" for row in rows if "out" in row)


def score_lines(
    scores: Row, summary: Callable[[Row], str], details: Callable[[Row], Iterable[str]]
) -> Lines:
    """The summary as a sentence, and the details below it."""
    from pointel.tasks.score_text import with_estimate

    sentence = with_estimate(summary(scores), scores)
    if "calibration_error" in scores:
        sentence += f"; calibration error {scores['calibration_error']:.3f}"
    yield from (sentence[0].upper() + sentence[1:], "", *details(scores))
