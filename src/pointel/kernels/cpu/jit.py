"""Numba kernels that are compiled once, and kept on disk wherever that is possible.

Numba tries NUMBA_CACHE_DIR, the package's `__pycache__`, then the user's cache folder. There is no
fallback to a shared temporary folder: a cache is code, and another user could plant it.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache, NullCache
from numba.core.runtime import rtsys


def cached_kernel(**options: Any) -> Any:
    """`njit(cache=True)`, but quicker to load, and no error where nothing can be written."""

    def decorate(function: Callable[..., Any]) -> Any:
        dispatcher: Any = njit(nogil=True, error_model="numpy", **options)(function)
        try:
            dispatcher._cache = _QuickCache(function)
        except RuntimeError:  # no folder is writable
            dispatcher._cache = _NoCache()
        return dispatcher

    return decorate


class _QuickCache(FunctionCache):
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba would first import all of its compiler, and SciPy's BLAS. Machine code needs only
        # the runtime, unless it hashes strings; after a miss the compiler imports the rest.
        try:
            rtsys.initialize(target_context)
            with self._guard_against_spurious_io_errors():
                return self._load_overload(sig, target_context)
        except (AttributeError, TypeError):  # these are private, and Numba may change them
            return super().load_overload(sig, target_context)


class _NoCache(NullCache):
    def load_overload(self, sig: Any, target_context: Any) -> None:
        _advise_once()


@cache
def _advise_once() -> None:
    from pointel.utils.logging import logger

    logger.info("Compiling kernels that cannot be kept; set NUMBA_CACHE_DIR to a writable folder")
