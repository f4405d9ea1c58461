"""Write src/pointel/config/keywords.py from the settings classes.

Run `python scripts/write_keywords.py` after adding, renaming or retyping a setting. With `--check`
it only says whether the file's names and types are current.
"""

import ast
import subprocess
import sys
import textwrap
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

from pointel import config, models
from pointel.wording import with_keywords

TARGET = Path(__file__).parents[1] / "src/pointel/config/keywords.py"
HEAD = '''"""The settings as typed keywords. Written by scripts/write_keywords.py: do not edit."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

StrPath = str | os.PathLike[str]
'''


def spelled(annotation):
    """A setting's type as a caller may give it: any sequence for a tuple, and text for a path."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return spelled(arguments[0])
    if origin is Literal:
        return f"Literal{list(arguments)}"
    if origin in (Union, UnionType):
        members = dict.fromkeys(map(spelled, arguments))
        members = [name for name in members if name != "str" or "StrPath" not in members]
        return " | ".join(sorted(members, key=lambda name: name == "None"))
    if origin is tuple:
        return f"Sequence[{spelled(arguments[0])}]"
    return {Path: "StrPath", NoneType: "None"}.get(annotation) or annotation.__name__


def fields(kind):
    return {
        name: (spelled(field.annotation), with_keywords(field.description or ""))
        for name, field in kind.model_fields.items()
    }


def source():
    def with_sizes(kind):
        own = "Mapping[str, Any] | None", "The settings of a model from another package."
        found = fields(models.with_architectures(kind))
        return fields(kind) | found | {"architecture": own}

    model = with_sizes(config.ModelSettings)
    del model["model"]  # `create` and `import_p2p` take it as an argument
    train, pretrain = with_sizes(config.TrainSettings), with_sizes(config.PretrainSettings)
    scoring = fields(config.EvalSettings)
    grid = scoring | pretrain | train | {"pretrained": ("bool", "Whether to pretrain first.")}
    classes = {
        "UseKeywords": (None, fields(config.UseSettings)),
        "LoadKeywords": ("UseKeywords", fields(config.LoadSettings)),
        "ModelKeywords": ("UseKeywords", model),
        "FitKeywords": ("ModelKeywords", with_sizes(config.FitSettings)),
        "TrainKeywords": ("FitKeywords", train),
        "PretrainKeywords": ("FitKeywords", pretrain),
        "EvalKeywords": ("LoadKeywords", scoring),
    }
    tasks = [*get_args(config.TrainSettings.model_fields["task"].annotation), "pretrain"]
    lines = [HEAD + f"TaskName = Literal{tasks}"]
    for name, (parent, own) in (classes | {"GridKeywords": ("TrainKeywords", grid)}).items():
        lines.append(f"\n\nclass {name}({parent or 'TypedDict'}, total=False):")
        for key, (kind, text) in own.items():
            if not parent or key not in classes[parent][1]:
                lines.append(f"    {key}: {kind}")
                if text and name != "GridKeywords":
                    lines.append(textwrap.indent(textwrap.fill(f'"""{text}"""', 96), "    "))
    return "\n".join(lines) + "\n"


def declarations(text):
    kept = (ast.Assign, ast.AnnAssign)
    return [ast.dump(node) for node in ast.walk(ast.parse(text)) if isinstance(node, kept)]


if __name__ == "__main__":
    if "--check" not in sys.argv:
        TARGET.write_text(source())
        subprocess.run([sys.executable, "-m", "ruff", "format", "-q", TARGET], check=True)
    elif declarations(source()) != declarations(TARGET.read_text()):
        sys.exit(f"{TARGET.name} is out of date; run `python scripts/write_keywords.py`")
