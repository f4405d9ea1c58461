"""Tables for a terminal and for a notebook. Names from users' files stay text in both."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape

from rich.cells import cell_len

from pointel.utils.logging import printable

Cells = Sequence[object]


def text_table(header: Cells, rows: Iterable[Cells], left: int = 1) -> Iterator[str]:
    """Never cut or wrapped, so that it can be piped. Columns after the first `left` align right."""
    cells = [[printable(cell) for cell in row] for row in [header, *rows]]
    widths = [max(map(cell_len, column)) for column in zip(*cells)]
    for row in cells:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths)]
        parts = (c + g if i < left else g + c for i, (c, g) in enumerate(zip(row, gaps)))
        yield "  ".join(parts).rstrip()


def html_table(header: Cells, rows: Iterable[Cells]) -> str:
    def line(tag: str, cells: Cells) -> str:
        texts = (escape(printable(cell)) for cell in cells)
        return "".join(f'<{tag} style="text-align: left">{text}</{tag}>' for text in texts)

    body = "".join(f"<tr>{line('td', row)}</tr>" for row in rows)
    # The classes keep a notebook from typesetting names with dollar signs as formulas.
    return (
        '<table class="tex2jax_ignore mathjax_ignore">'
        f"<thead><tr>{line('th', header)}</tr></thead><tbody>{body}</tbody></table>"
    )
