"""Without working kernels, everything still runs, in plain torch."""

import ast
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import pointel
from pointel.kernels import dispatch
from pointel.models.base import fastest_precision

# Reads a large text file, trains a step and labels more points than the network is given.
SCRIPT = """
import json, sys
import numpy as np, torch
import pointel, pointel.io.numeric

{breakage}
pointel.io.numeric.LARGE_BYTES = 0
model = pointel.create("vipformer-tiny", "segment", 2, points=128, depth=1, {precision})
(found,) = model.predict(sys.argv[1])
model.network.train()(torch.rand(2, 128, 3)).sum().backward()
print(json.dumps([found.confidence.tolist(), sorted({{"numba", "triton"}} & set(sys.modules))]))
"""


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    file = tmp_path_factory.mktemp("dispatch") / "scan.xyz"
    np.savetxt(file, np.random.default_rng(0).uniform(size=(400, 3)))
    model = pointel.create("vipformer-tiny", "segment", 2, points=128, depth=1, precision="float32")
    return file, model.predict(file)[0].confidence


def run(scan, breakage="", precision="precision='float32'", **variables):
    """The heavy modules that the script imported, and its messages."""
    script = SCRIPT.format(breakage=breakage, precision=precision)
    done = subprocess.run(
        [sys.executable, "-c", script, scan[0]],
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    confidence, imported = json.loads(done.stdout)
    np.testing.assert_allclose(confidence, scan[1], atol=1e-4)
    return imported, done.stderr.splitlines()


def test_the_switch_keeps_numba_and_triton_out(scan):
    assert run(scan, POINTEL_KERNELS="0") == ([], [])


@pytest.mark.parametrize(
    "breakage",
    [
        "import numba.core.runtime as runtime; del runtime.rtsys",
        "from numba.core.base import BaseContext; del BaseContext.call_internal_no_propagate",
    ],
)
def test_a_missing_name_in_numba_gives_one_notice(scan, breakage):
    (notice,) = run(scan, breakage)[1]
    assert "do not work with this Numba" in notice


def test_missing_names_in_torch_give_one_notice(scan):
    breakage = "del torch.cpu._is_avx512_bf16_supported; sys.modules['numba'] = None"
    notices = run(scan, breakage, precision="device='cpu'")[1]
    assert len(notices) == 2 and sum("bfloat16" in notice for notice in notices) == 1


def test_dense_kernels_stay_off_on_a_cpu_that_was_not_measured(monkeypatch):
    monkeypatch.setattr(dispatch, "cpu_kind", lambda: "SVE256")
    monkeypatch.setattr(dispatch, "cpu_has_bfloat16", lambda: False)
    assert not any(dispatch.dense(name, torch.zeros(16)) for name in dispatch.MEASURED)
    assert fastest_precision("cpu") == "float32" and dispatch.geometry(torch.zeros(16))
    monkeypatch.setattr(dispatch, "cpu_kind", lambda: "AVX2")
    assert fastest_precision("cpu") == "int16"


def test_only_the_dispatch_reaches_the_compiled_kernels():
    root, private = Path(pointel.__file__).parent, ("numba", "llvmlite", "triton")
    private += "pointel.kernels.cpu", "pointel.kernels.triton"
    importers = [
        file.relative_to(root)
        for file in root.rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(node, ast.Import | ast.ImportFrom)
        and (getattr(node, "module", None) or node.names[0].name).startswith(private)
    ]
    assert {file.parts[0] for file in importers} == {"kernels"}
