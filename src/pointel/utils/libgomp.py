"""The few calls that pointel makes to the OpenMP runtime of torch's Linux builds.

Each is None where torch has another runtime.
"""

import ctypes
import os
from typing import Any

import torch

_runtime = ctypes.CDLL(torch._C.__file__)  # a symbol is also looked up in the libraries it links
Member = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
# (Member, its argument, threads, flags): runs it on the calling thread's team, which is then kept.
start_team: Any = getattr(_runtime, "GOMP_parallel", None)
_pause: Any = getattr(_runtime, "omp_pause_resource_all", None)
_SOFT_PAUSE = 1
can_end_team = start_team is not None and _pause is not None


def end_team() -> None:
    """Ends the threads of the calling thread's team. Its next operator starts them again."""
    _pause(_SOFT_PAUSE)


# A forked child inherits the record of a team but not its threads, and would wait for them forever.
if hasattr(os, "register_at_fork"):
    if can_end_team:
        os.register_at_fork(before=end_team)
    elif start_team:
        os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))
