"""A template and its values -> one HTML file, in which every name stays text."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from pointel.errors import PointelError
from pointel.runtime.run_dir import PAGE_START
from pointel.utils.fs import write_text
from pointel.utils.logging import printable

_TEMPLATES = Path(__file__).parent / "templates"
_TASK_TEMPLATES = Path(__file__).parents[1] / "tasks/templates"


def require_page_name(out: Path) -> None:
    """So that a slip cannot replace a scan, or a file of the run."""
    if out.suffix.lower() not in (".html", ".htm"):
        raise PointelError(f"{out}: is not the name of a web page; give one that ends in .html")


def asset(name: str) -> str:
    return (_TEMPLATES / name).read_text("utf-8")


def write_page(out: Path, template: str, scripts: Sequence[str] = (), **values: Any) -> None:
    page = _environment().get_template(template)
    write_text(out, PAGE_START + page.render(values, scripts=scripts, policy=_policy(scripts)))


def render_sections(template: str, values: Mapping[str, Any]) -> Any:
    """The template's `{% set %}` blocks, rendered, as attributes."""
    return _environment().get_template(template).make_module(dict(values))


def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader([_TEMPLATES, _TASK_TEMPLATES]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters |= {"percent": "{:.1%}".format, "number": "{:,}".format}
    return environment


def _policy(scripts: Sequence[str]) -> str:
    """The browser fetches nothing, and runs these scripts alone."""
    digests = (base64.b64encode(hashlib.sha256(s.encode()).digest()).decode() for s in scripts)
    allowed = " ".join(f"'sha256-{digest}'" for digest in digests) or "'none'"
    return (
        f"default-src 'none'; script-src {allowed}; style-src 'unsafe-inline'; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    )
