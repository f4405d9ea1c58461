"""What an editor, a type checker and `help()` see of the public interface."""

import inspect
import os
import pydoc
import re
import subprocess
import sys
from pathlib import Path

import pytest

import pointel
from pointel import config

ROOT = Path(__file__).parents[2]
# Each line marked "wrong" must be a type error, and no other.
PROGRAM = """
import numpy as np
import pointel

model = pointel.train("parts", out="run", rotate="any", minutes=2, inputs=["colour"], dim=64)
pointel.train((np.zeros((4, 9, 3)), [0, 1, None, 1]), "run", architecture={"width": 3})
accuracy: float = model.metrics["test"]["accuracy"]
loss: float = model.history[-1]["loss"]
label: str = model.predict("scan.ply")[0].label
first: pointel.Prediction = pointel.predict("run", ["a.ply", np.zeros((9, 3))], device="cpu")[0]
count: int = len(pointel.load("run", up="y").predict(pointel.read("scan.laz"))[0].labels)
miou: float = pointel.eval(model, "parts", perturb=["noisy"])["instance_miou"]
name: str = pointel.search("index", "scan.ply")[0].matches[0].name
pointel.train("parts", "run", epoks=3)  # wrong
pointel.train("parts", "run", rotate="sideways")  # wrong
pointel.pretrain("parts", "run", task="segment")  # wrong
pointel.create("vipformer-tiny", task="guess")  # wrong
pointel.embed("run", "parts", epochs=1)  # wrong
pointel.Index("index", devise="cpu")  # wrong
pointel.trian  # wrong
model.predict("scan.ply")[0].lable  # wrong
model.metrics["test"]["acuracy"]  # wrong
number: int = model.predict("scan.ply")[0].label  # wrong
"""


def test_mypy_accepts_right_programs_and_refuses_wrong_ones(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    # Reading only pointel and NumPy keeps this to seconds.
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nfollow_imports = skip\nignore_missing_imports = True\n"
        "[mypy-pointel.*,numpy.*]\nfollow_imports = silent\n"
    )
    paths = {"MYPYPATH": str(Path(pointel.__file__).parents[1]), "PYTHONPATH": ""}
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--cache-dir", os.devnull, "program.py"],
        cwd=tmp_path,
        env=os.environ | paths,
        capture_output=True,
        text=True,
    )
    refused = {int(line) for line in re.findall(r"program.py:(\d+): error", done.stdout)}
    wrong = {number for number, line in enumerate(PROGRAM.split("\n"), 1) if "# wrong" in line}
    assert refused == wrong, done.stdout + done.stderr


def test_the_typed_keywords_match_the_settings():
    subprocess.run([sys.executable, ROOT / "scripts/write_keywords.py", "--check"], check=True)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("train", config.TrainSettings),
        ("pretrain", config.PretrainSettings),
        ("evaluate", config.EvalSettings),
        ("load", config.UseSettings),
    ],
)
def test_signatures_and_help_give_every_setting(name, kind, reports):
    function = getattr(pointel, name)
    parameters, text = inspect.signature(function).parameters, pydoc.render_doc(function)
    for setting, field in kind.model_fields.items():
        assert parameters[setting].default == field.default
        assert re.search(rf"{setting}={re.escape(repr(field.default))}: \w", text), setting
    assert not re.search(r"\s--[a-z]", text)


def test_results_have_only_the_declared_keys(trained, shapes):
    model = pointel.load(trained)
    assert model.metrics.keys() <= pointel.Metrics.__annotations__.keys()
    for protocol in "test", "few-shot", "retrieval":
        scores = pointel.evaluate(model, shapes, protocol=protocol, ways=2, shots=2, runs=1)
        assert scores.keys() <= pointel.Scores.__annotations__.keys()


def test_importing_and_help_do_not_wait_for_torch():
    script = (
        "import sys, pointel; assert not {'numpy', 'pydantic', 'rich'} & set(sys.modules);"
        "assert 'train' in dir(pointel) and 'rotate=' in pointel.train.__doc__;"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
