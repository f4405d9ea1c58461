"""Run kernels that release the GIL on as many threads as torch uses.

After each operator, torch's OpenMP threads spin for some milliseconds, so a second pool would
fight them for the cores. Kernels therefore run on torch's own team where it can be reached.
"""

import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from pointel.utils import libgomp

_TEAM_ADDRESS = ctypes.cast(libgomp.start_team, ctypes.c_void_p).value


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
    elif libgomp.start_team:
        libgomp.start_team(libgomp.Member(member), None, torch.get_num_threads(), 0)
    else:
        with ThreadPoolExecutor(shares) as pool:
            list(pool.map(member, range(shares)))
    if failures:
        raise failures[0]


def on_team(kernel: Callable[..., None], count: int, *arguments: object) -> None:
    """As `parallel_for`, for a kernel that `openmp.launcher` starts."""
    shares = share_count(count)
    if shares == 1 or libgomp.start_team:
        start = _TEAM_ADDRESS if shares > 1 else 0
        kernel((start, torch.get_num_threads(), 0, shares, shares, count), arguments)
    else:
        parallel_for(lambda at, _: kernel((0, 1, at, at + 1, shares, count), arguments), count)
