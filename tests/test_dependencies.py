"""pyproject.toml declares what the package imports, and nothing else."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pointel

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
# A GPU build of torch, and pydantic, each bring the one version of these that fits them.
PINNED_BY_OTHERS = {"triton", "pydantic_core"}


def names(requirements):
    return {re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", text)[0]).lower() for text in requirements}


def imported_modules():
    for file in Path(pointel.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_dependencies_match_the_imports():
    modules = set(imported_modules()) - sys.stdlib_module_names - {"pointel"} - PINNED_BY_OTHERS
    installed = packages_distributions()
    providers = {module: names(installed.get(module, [module])) for module in modules}
    required, extras = names(PROJECT["dependencies"]), PROJECT["optional-dependencies"]
    declared = required.union(*(names(extras[key]) for key in extras.keys() - {"dev", "bench"}))
    assert {module for module in modules if not providers[module] & declared} == set()
    assert required - set().union(*providers.values()) == set()
