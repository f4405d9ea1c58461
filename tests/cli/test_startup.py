"""Short commands import only what they need, and start in a read-only install."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from helpers import run_command

import pointel

HEAVY = {"accelerate", "h5py", "huggingface_hub", "joblib", "laspy", "PIL", "plotly", "sklearn"}
HEAVY |= {"scipy.linalg", "sympy", "timm", "torch._dynamo", "torchvision", "trimesh", "triton"}


def imported_by(*arguments):
    done = run_command(*arguments, launcher=["-X", "importtime"], check=True)
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_help_imports_no_arrays_or_settings():
    assert imported_by("--help") & {"cyclopts", "numpy", "pydantic", "torch"} == {"cyclopts"}


def test_a_warm_prediction_imports_no_compiler(trained, shapes):
    file = shapes / "rod/00.npy"
    pointel.predict(trained, file)
    assert imported_by("predict", trained, file) & (HEAVY | {"torch"}) == {"torch"}


def test_every_kernel_imports_where_nothing_can_be_written(tmp_path):
    package = tmp_path / "pointel"
    shutil.copytree(
        Path(pointel.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    for module in package.rglob("__init__.py"):
        (module.parent / "__pycache__").touch()  # permissions would not stop root
    kept = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    script = "import pointel.kernels.cpu.decimals, pointel.inference.model; print(pointel.__file__)"
    found = subprocess.check_output(
        [sys.executable, "-c", script],
        env=kept | {"HOME": str(package / "__pycache__"), "PYTHONPATH": str(tmp_path)},
        text=True,
    )
    assert Path(found.strip()).parent == package
