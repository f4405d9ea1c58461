"""Choose a device, and set the process up for speed on it."""

import ctypes
import platform
from functools import cache

import torch

from pointel.errors import PointelError


def choose_device(name: str) -> torch.device:
    _keep_freed_memory()
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0].partition(". ")[0]
        raise PointelError(f"device {name!r} cannot be used: {cause}; try --device cpu") from None
    return device


@cache
def _keep_freed_memory() -> None:
    """glibc hands large blocks back at once, so that each step would fault them all in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_threshold, 256 << 20)
        mallopt(trim_threshold, 2000 << 20)
