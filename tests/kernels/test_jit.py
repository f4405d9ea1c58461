"""Kernels are cached wherever they can be, and run where they cannot."""

import os
import subprocess
import sys

import pytest

KERNELS = """
import numpy as np
from pointel.kernels.cpu.jit import cached_kernel

@cached_kernel()
def filled(value):
    return np.full(2, value)
"""
SCRIPT = """
import sys
from kernels import filled

def is_compiler_imported():
    return "numba.np.linalg" in sys.modules

print(filled(3), len(filled.stats.cache_hits), is_compiler_imported())
"""


@pytest.fixture
def run(tmp_path):
    """Runs a script beside read-only kernels. A file in a folder's place stops root too."""
    (tmp_path / "kernels.py").write_text(KERNELS)
    (tmp_path / "__pycache__").touch()

    def run(script, home):
        kept = {k: v for k, v in os.environ.items() if "CACHE" not in k}
        return subprocess.run(
            [sys.executable, "-c", script],
            cwd=tmp_path,
            env=kept | {"HOME": str(home)},
            capture_output=True,
            text=True,
            check=True,
        )

    return run


def test_a_read_only_install_caches_in_the_home_folder(run, tmp_path):
    first = run(SCRIPT, tmp_path / "home")
    assert (first.stdout, first.stderr) == ("[3 3] 0 True\n", "")
    then_a_miss = SCRIPT + "print(filled(0.5))"
    assert run(then_a_miss, tmp_path / "home").stdout == "[3 3] 1 False\n[0.5 0.5]\n"


def test_kernels_run_where_nothing_can_be_written(run, tmp_path):
    done = run(SCRIPT + "filled(0.5)", tmp_path / "__pycache__")
    assert done.stdout == "[3 3] 0 True\n"
    assert done.stderr.count("set NUMBA_CACHE_DIR") == 1


def test_a_change_to_an_imported_file_is_compiled_in(run, tmp_path):
    (tmp_path / "steps.py").write_text("STEP = 1")
    (tmp_path / "helpers.py").write_text(
        "import numba\nfrom steps import STEP\nadd = numba.njit(lambda x: x + STEP)"
    )
    source = KERNELS.replace("np.full(2, value)", "helpers.add(value)")
    (tmp_path / "kernels.py").write_text(f"import helpers{source}")
    assert run(SCRIPT, tmp_path / "home").stdout.startswith("4 0 ")
    (tmp_path / "steps.py").write_text("STEP = 100")
    assert run(SCRIPT, tmp_path / "home").stdout.startswith("103 0 ")
