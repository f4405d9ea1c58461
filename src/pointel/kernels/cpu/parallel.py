"""Run kernels that release the GIL on as many threads as torch uses.

After each operator, torch's OpenMP threads spin for some milliseconds, so a second pool would
fight them for the cores. Kernels therefore run on torch's own team where it can be reached.
"""

import ctypes
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import torch
from torch import Tensor

from pointel.utils import libgomp

_TEAM_ADDRESS = ctypes.cast(libgomp.start_team, ctypes.c_void_p).value


def as_array(tensor: Tensor) -> np.ndarray:
    """Contiguous. Numba has no bfloat16, so that is viewed as int16."""
    tensor = tensor.detach().contiguous()
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def shard_count(count: int) -> int:
    """How many shards `parallel_for` makes of `count` items."""
    return max(1, min(count, torch.get_num_threads()))


def parallel_for(work: Callable[[int, slice], None], count: int) -> None:
    """Call `work(shard, items)` in parallel, for equal consecutive shards of `range(count)`."""
    shards = shard_count(count)
    waiting = iter(range(shards))
    failures: list[BaseException] = []

    def member(_: object = None) -> None:
        try:
            for shard in waiting:
                work(shard, slice(count * shard // shards, count * (shard + 1) // shards))
        except BaseException as failure:  # cannot cross the C frames above a team member
            failures.append(failure)

    if shards == 1:
        member()
    elif libgomp.start_team:
        libgomp.start_team(libgomp.Member(member), None, torch.get_num_threads(), 0)
    else:
        others = [_pool(os.getpid()).submit(member) for _ in range(shards - 1)]
        member()
        for other in others:
            if not other.cancel():  # one that has not begun would find nothing left to do
                other.result()
    if failures:
        raise failures[0]


@cache
def _pool(_process: int) -> ThreadPoolExecutor:
    """For a torch without GNU OpenMP, as on Windows. A forked child needs threads of its own."""
    return ThreadPoolExecutor(os.cpu_count(), "pointel-kernel")


def on_team(kernel: Callable[..., None], count: int, *arguments: object) -> None:
    """As `parallel_for`, for a kernel that `openmp.launcher` starts."""
    shards = min(count, threads := torch.get_num_threads()) or 1
    if shards == 1 or libgomp.start_team:
        start = _TEAM_ADDRESS if shards > 1 else 0
        kernel((start, threads, 0, shards, shards, count), arguments)
    else:
        parallel_for(lambda at, _: kernel((0, 1, at, at + 1, shards, count), arguments), count)
