"""Imports point down the table in docs/architecture.md."""

import ast
from pathlib import Path

import pointel

LAYERS = [
    "__init__ __main__ cli",
    "api",
    "training",
    "evaluation searching labelling reporting",
    "inference",
    "runtime",
    "tasks",
    "models data",
    "ops io",
    "kernels",
    "config utils",
    "errors wording",
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names.split()}
ROOT = Path(pointel.__file__).parent


def imported_packages(file):
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (name.split(".")[1] for name in names if name.startswith("pointel."))


def test_imports_point_down():
    upward = [
        (str(file.relative_to(ROOT)), package)
        for file in ROOT.rglob("*.py")
        for package in imported_packages(file)
        if package != "__version__"
        and DEPTH[package] < DEPTH[file.relative_to(ROOT).parts[0].removesuffix(".py")]
    ]
    assert upward == []
