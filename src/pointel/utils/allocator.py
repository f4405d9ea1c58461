"""Have glibc keep freed memory for the length of a call.

It hands large blocks back to the system at once, so each step would fault them all in again.
"""

import ctypes
import os
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from pointel.utils.contexts import SharedContext

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt's names for them
_KEEPING = {_MMAP_THRESHOLD: 256 << 20, _TRIM_THRESHOLD: 2000 << 20}
# The thresholds cannot be read. Left alone, glibc raises them to these as large blocks are freed.
_USUAL = {_MMAP_THRESHOLD: 32 << 20, _TRIM_THRESHOLD: 64 << 20}
_SECONDS_BEFORE_TRIM = 2  # after a shorter call, the next one would fault the memory in again


@cache
def _glibc() -> Any:
    """None with another C library, or where the user has set the thresholds."""
    is_tuned = "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "") or any(
        name in os.environ for name in ("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_")
    )
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" and not is_tuned else None


@SharedContext
@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    if not (glibc := _glibc()):
        yield
        return
    began = time.monotonic()
    for setting in _KEEPING.items():
        glibc.mallopt(*setting)
    try:
        yield
    finally:
        for setting in _USUAL.items():
            glibc.mallopt(*setting)
        if time.monotonic() - began > _SECONDS_BEFORE_TRIM:
            glibc.malloc_trim(0)
