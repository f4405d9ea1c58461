"""The one place that decides whether a kernel runs. Nothing else imports Numba or Triton modules.

Each question is answered with a module of kernels, or with None for the plain form:

    if kernels := dispatch.load("closest"):
        return kernels.closest(points, anchors)
    return cKDTree(anchors).query(points)[1]

`POINTEL_KERNELS=0` turns every kernel off. So does a Numba that the kernels do not work with.
Importing this module imports neither Numba nor torch.
"""

import importlib
import os
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor

# A dense kernel replaces the vendor's own, so it runs only on the kinds of CPU where
# `python -m benchmarks.kernels` showed it to win. The kinds are torch's CPU capabilities.
MEASURED = {
    "batchnorm": {"AVX2", "AVX512"},
    "chain": {"AVX2", "AVX512"},
    "gelu": {"AVX2", "AVX512"},
    "gemm_int16": {"AVX2"},
    "mlp_maxpool": {"AVX2", "AVX512"},
    "winograd": {"AVX2", "AVX512"},
}


def enabled() -> bool:
    """Whether the user allows kernels and fused layers."""
    return os.environ.get("POINTEL_KERNELS", "").strip().lower() not in ("0", "false", "no", "off")


def load(name: str) -> Any:
    """The module `kernels/cpu/<name>.py`, for work on NumPy arrays."""
    return module(name) if enabled() and _numba_works() else None


def cpu(name: str, *tensors: "Tensor") -> Any:
    """The same, if the tensors are float32 on the CPU and no graph is being exported."""
    import torch

    fits = all(each.is_cpu and each.dtype == torch.float32 for each in tensors)
    return load(name) if fits and not torch.compiler.is_exporting() else None


def dense(name: str, *tensors: "Tensor") -> Any:
    """The same for a layer's kernel, if it is quicker than torch's on this kind of CPU."""
    import torch

    if torch.compiler.is_compiling() or cpu_kind() not in MEASURED[name]:
        return None
    return cpu(name, *tensors)


def cuda(*tensors: "Tensor") -> Any:
    """The module `kernels/triton/launch.py`, if the tensors are float32 on a GPU that runs it."""
    import torch

    fits = all(each.is_cuda and each.dtype == torch.float32 for each in tensors)
    if not (fits and enabled()) or torch.compiler.is_exporting():
        return None
    from pointel.kernels.triton import launch

    return launch if launch.can_launch(tensors[0].device) else None


def geometry(*tensors: "Tensor") -> Any:
    """FPS, kNN, gather and scatter for the tensors' device. They run on every kind of CPU."""
    return cuda(*tensors) or cpu("geometry", *tensors)


@cache
def module(name: str) -> Any:
    """`kernels/cpu/<name>.py`, for a caller that one of the above has already allowed to run."""
    return importlib.import_module(f"pointel.kernels.cpu.{name}")


@cache
def cpu_kind() -> str:
    import torch

    return torch.backends.cpu.get_cpu_capability()


@cache
def cpu_has_bfloat16() -> bool:
    """Whether the CPU multiplies bfloat16 itself. Emulating it is slower than float32."""
    import torch

    try:
        return torch.cpu._is_avx512_bf16_supported()
    except AttributeError as error:
        _notify("bfloat16 cannot be detected with this torch, so float32 is used", error)
        return False


def cpu_packs() -> bool:
    """Whether packed integer layers are the quickest inference here. AMX's bfloat16 is quicker."""
    return not _cpu_has_amx() and dense("chain") is not None


@cache
def _cpu_has_amx() -> bool:
    import torch

    return getattr(torch.cpu, "_is_amx_tile_supported", bool)()


@cache
def _numba_works() -> bool:
    try:
        importlib.import_module("pointel.kernels.cpu.trial").run()
    except Exception as error:  # Numba's and LLVM's errors share no base
        _notify("The kernels do not work with this Numba, so slower operators are used", error)
        return False
    return True


def _notify(message: str, error: Exception) -> None:
    from pointel.utils.logging import first_line, logger

    logger.warning(f"{message} ({first_line(error)})")
