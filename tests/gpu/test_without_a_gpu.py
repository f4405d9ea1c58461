"""What can be known of the GPU path on a machine that has none."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from backbones import RESNET

from pointel.kernels.triton import launch

HERE = Path(__file__).parent
needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")


def python(*arguments, **variables):
    words, environment = [sys.executable, *map(str, arguments)], os.environ | variables
    return subprocess.run(
        words, cwd=HERE.parents[1], env=environment, capture_output=True, text=True, timeout=240
    )


@needs_triton
def test_the_kernels_in_the_interpreter():
    """Triton reads the variable as it is imported, so this takes a process of its own."""
    tests = HERE / "test_kernels.py"
    done = python("-m", "pytest", "--confcutdir", HERE, tests, TRITON_INTERPRET="1")
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout + done.stderr


def every_launch(monkeypatch):
    """Each variant that the launchers can ask for."""
    launches = []
    monkeypatch.setattr(launch, "_launch", lambda name, _, *a, **k: launches.append((name, a, k)))
    for count in 1000, 5000:
        launch.farthest_points(torch.zeros(1, count, 3), 2)
    for count, by_products in (1000, False), (4000, True), (16_000, False), (70_000, True):
        launch.nearest(torch.zeros(1, 2, 3), torch.zeros(1, count, 3), 2, by_products)
    table, index = torch.zeros(2, 64), torch.zeros(1, 2, 2, dtype=torch.long)
    launch.gather_argmax(table, index[0])
    launch.gather_sum(table, index)
    return launches


@needs_triton
@pytest.mark.parametrize("capability", [80, 90])
def test_the_kernels_compile(capability, monkeypatch, tmp_path):
    import triton
    from triton.backends.compiler import GPUTarget

    from pointel.kernels.triton import geometry

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    for name, arguments, settings in every_launch(monkeypatch):
        kernel = getattr(geometry, name)
        options = {"num_warps": settings.pop("num_warps"), **launch._OPTIONS}
        pointers = {torch.float32: "*fp32", torch.int64: "*i64"}
        kinds = [pointers[a.dtype] if torch.is_tensor(a) else "i32" for a in arguments]
        signature = dict(zip(kernel.arg_names, kinds + ["constexpr"] * len(settings), strict=True))
        source = triton.compiler.ASTSource(kernel, signature, settings)
        built = triton.compile(source, GPUTarget("cuda", capability, 32), options).asm
        assert built["cubin"] and f".target sm_{capability}" in built["ptx"]
        assert ("fma.rn.f32" in built["ptx"]) == settings.get("BY_PRODUCTS", False)


@needs_triton
@pytest.mark.parametrize(("compiler", "cause"), [("", "a C compiler"), ("cc", "Python.h")])
def test_plain_forms_where_triton_cannot_launch(compiler, cause, monkeypatch, capsys):
    def fail(*_, **__):
        raise OSError("Python.h: no such file")

    monkeypatch.setenv("CC", compiler)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(launch, "_launch", fail)
    assert not launch.can_launch.__wrapped__(torch.device("cpu"))
    assert cause in " ".join(capsys.readouterr().err.split())


def test_the_cpu_path_leaves_triton_alone():
    code = (
        "import sys, torch; from pointel.ops import patches, scatter;"
        "patches(torch.zeros(1, 4, 3).double(), 2, 2);"
        "scatter.gather_sum(torch.zeros(1, 3), torch.zeros(1, 1, 1).long());"
        "print('triton' in sys.modules)"
    )
    assert python("-c", code).stdout == "False\n"


def test_the_check_says_what_it_lacks():
    done = python("-m", "benchmarks.gpu_ready", CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 1 and done.stderr.startswith("gpu-check: ")


def test_the_benchmark_runs(monkeypatch, capsys):
    from benchmarks import gpu

    def once(calls, _):
        for call in calls.values():
            call()
        return dict(zip(calls, [1.0, 4.0]))

    monkeypatch.setattr(gpu, "in_turns", once)
    gpu.main("cpu", gpu.Sizes((2,), (1,), (130,), 128, RESNET, 32, (2, 1), repeats=1))
    said = capsys.readouterr().out
    assert (said.count("(4.0x)"), said.count(": met"), said.count(": missed")) == (6, 2, 1)
