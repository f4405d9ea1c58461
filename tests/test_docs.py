"""The manual's Python examples run, and the flags that it names exist."""

import inspect
import re
from pathlib import Path

from helpers import cloud, save
from trimesh import PointCloud

import pointel
from pointel import config
from pointel.cli import app

ROOT = Path(__file__).parents[1]


def test_python_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed in range(4):
        save(tmp_path / f"parts/bolt/{seed}.npy", cloud("rod", seed))
        save(tmp_path / f"parts/nut/{seed}.npy", cloud("disc", seed))
    PointCloud(cloud("rod", 9)).export(tmp_path / "scan.ply")
    names = {}
    for example in re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/python.md").read_text()):
        exec(example, names)
    exec(re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/export.md").read_text())[1], names)
    assert names["pipeline"].predict(["scan.ply"]).tolist() == ["bolt"]
    assert names["prediction"].label == "bolt" and (tmp_path / "own-run/config.json").exists()


def test_flags_exist():
    kinds = config.TrainSettings, config.PretrainSettings, config.EvalSettings
    commands = (app[name].default_command for name in app if not name.startswith("-"))
    names = {name for kind in kinds for name in kind.model_fields} | {"help"}
    names |= {name for command in commands for name in inspect.signature(command).parameters}
    known = {prefix + name.replace("_", "-") for name in names for prefix in ("", "no-")}
    launchers = {
        "nproc-per-node",
        "nnodes",
        "node-rank",
        "master-addr",
        "multi_gpu",
        "num_processes",
    }
    text = "".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    assert set(re.findall(r"(?<![\w-])--([a-z][\w-]*)", text)) - launchers <= known


def test_documented_functions_exist():
    table = (ROOT / "docs/python.md").read_text().partition("| function |")[2].partition("\n\n")[0]
    names = {
        name
        for row in table.split("\n")[2:]
        for name in re.findall(r"`(\w+)\(", row.split(" | ")[0])
    }
    assert names == {name for name in pointel.__all__ if name in names} and "report" in names
    assert all(callable(getattr(pointel, name)) for name in names)
