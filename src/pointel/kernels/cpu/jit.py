"""Numba kernels that are compiled once, and kept on disk wherever that is possible.

Numba tries NUMBA_CACHE_DIR, the package's `__pycache__`, then the user's cache folder. There is no
fallback to a shared temporary folder: a cache is code, and another user could plant it.
"""

import hashlib
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache, NullCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.runtime import rtsys

_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(r"^(?:from ([\w.]+) )?import (\([^)]*|.*)", re.MULTILINE)


def cached_kernel(**options: Any) -> Any:
    """`njit(cache=True)`, but never stale, quicker to load, and content with no writable folder."""

    options.update(nogil=True, error_model="numpy", no_cfunc_wrapper=True)

    def decorate(function: Callable[..., Any]) -> Any:
        dispatcher: Any = njit(**options)(function)
        try:
            dispatcher._cache = _QuickCache(function)
        except (RuntimeError, OSError):  # no folder is writable, or there is no source file
            dispatcher._cache = _NoCache()
        return dispatcher

    return decorate


def inner_kernel(**options: Any) -> Any:
    """`njit` for a function that only kernels call. It becomes machine code only within them."""
    wrappers: Any = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return njit(error_model="numpy", pipeline_class=_InnerCompiler, **wrappers, **options)


class _InnerCompiler(Compiler):
    def __init__(self, typing: Any, target: Any, _: Any, *rest: Any) -> None:
        super().__init__(typing, target, _InnerLibrary(target.codegen(), "inner"), *rest)


class _InnerLibrary(JITCodeLibrary):
    """Numba would optimise and emit a function once for itself, and again for each caller above.

    These methods are private. A Numba without them compiles more slowly, and no differently.
    """

    _final_module: Any

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        whole = self._final_module.clone()
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"  # which is not emitted
        super()._finalize_final_module()  # type: ignore[misc]
        self._final_module = whole


class _QuickCache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # Numba watches the kernel's own file, but its machine code also holds what that imports.
        self._cache_file._source_stamp = (  # type: ignore[attr-defined]
            self._cache_file._source_stamp,  # type: ignore[attr-defined]
            _sources_digest(Path(function.__code__.co_filename)),
        )

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba would first import all of its compiler, and SciPy's BLAS. Machine code needs only
        # the runtime, unless it hashes strings; after a miss the compiler imports the rest.
        try:
            rtsys.initialize(target_context)
            with self._guard_against_spurious_io_errors():
                return self._load_overload(sig, target_context)
        except (AttributeError, TypeError):  # these are private, and Numba may change them
            return super().load_overload(sig, target_context)


@cache
def _sources_digest(file: Path) -> str:
    """Of a file and the kernel sources that it imports, directly or not."""
    files, digest = [file], hashlib.sha256()
    for each in files:  # which grows as imports are found
        source, imported = _source_and_imports(each)
        digest.update(source)
        files += [other for other in imported if other not in files]
    return digest.hexdigest()


@cache
def _source_and_imports(file: Path) -> tuple[bytes, list[Path]]:
    """Of the imports, those in this package or beside the file. They are loaded by now."""
    source = file.read_bytes()
    names: list[str] = []
    for origin, imported in _IMPORT.findall(source.decode()):
        words = re.findall(r"[\w.]+", imported)
        names += [origin, *(f"{origin}.{word}" for word in words)] if origin else words
    paths = (getattr(sys.modules.get(name), "__file__", None) for name in names)
    found = dict.fromkeys(Path(path) for path in paths if path)
    return source, [p for p in found if p.is_relative_to(_PACKAGE) or p.parent == file.parent]


class _NoCache(NullCache):
    def load_overload(self, sig: Any, target_context: Any) -> None:
        _advise_once()


@cache
def _advise_once() -> None:
    from pointel.utils.logging import logger

    logger.info("Compiling kernels that cannot be kept; set NUMBA_CACHE_DIR to a writable folder")
