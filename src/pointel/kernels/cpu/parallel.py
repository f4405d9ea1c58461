"""Run kernels that release the GIL on as many threads as torch uses.

After each operator, torch's OpenMP threads spin for some milliseconds, so a second pool would
fight them for the cores. Kernels therefore run on torch's own team where it can be reached.
"""

import ctypes
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

_Member = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_start_team = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
_TEAM_ADDRESS = ctypes.cast(_start_team, ctypes.c_void_p).value if _start_team else 0


def _forget_team() -> None:
    global _start_team
    _start_team = None  # a forked child has no team, and would wait for it forever


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_team)


def as_array(tensor: Tensor) -> np.ndarray:
    """Contiguous. Numba has no bfloat16, so that is viewed as int16."""
    tensor = tensor.detach().contiguous()
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def share_count(count: int) -> int:
    """How many shares `parallel_for` makes of `count` items."""
    return max(1, min(count, torch.get_num_threads()))


def parallel_for(work: Callable[[int, slice], None], count: int) -> None:
    """Call `work(share, items)` in parallel, for equal consecutive shares of `range(count)`."""
    shares = share_count(count)
    waiting = iter(range(shares))
    failures: list[BaseException] = []

    def member(_: object = None) -> None:
        try:
            for share in waiting:
                work(share, slice(count * share // shares, count * (share + 1) // shares))
        except BaseException as failure:  # cannot cross the C frames above a team member
            failures.append(failure)

    if shares == 1:
        member()
    elif _start_team:
        _start_team(_Member(member), None, torch.get_num_threads(), 0)
    else:
        with ThreadPoolExecutor(shares) as pool:
            list(pool.map(member, range(shares)))
    if failures:
        raise failures[0]


def on_team(kernel: Callable[..., None], count: int, *arguments: object) -> None:
    """As `parallel_for`, for a kernel that `openmp.launcher` starts."""
    shares = share_count(count)
    if shares == 1 or _start_team:
        start = _TEAM_ADDRESS if shares > 1 else 0
        kernel((start, torch.get_num_threads(), 0, shares, shares, count), arguments)
    else:
        parallel_for(lambda at, _: kernel((0, 1, at, at + 1, shares, count), arguments), count)
