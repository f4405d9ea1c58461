"""Share the CPUs with other programs, for the length of a call.

Between operators, torch's OpenMP threads spin for some milliseconds. That is quickest on an idle
machine. On a busy one, a thread spins away its turn while the thread that it waits for has no CPU,
and a step takes many times longer than on one thread.

The wait policy is read only when torch is imported. But libgomp also stops spinning whenever it
has more threads than CPUs (see GOMP_SPINCOUNT in its manual). So while other programs need the
CPUs, a watcher holds a spare team of sleeping threads. The number of threads that do the work
never changes, and so neither do the results.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import torch

from pointel.utils import libgomp
from pointel.utils.contexts import SharedContext

_WINDOW_SECONDS = 0.2  # the system counts CPU time in hundredths of a second
_TOLERATED_CPUS = 0.3  # of other programs' use, beyond the CPUs that torch leaves free


class _Usage(NamedTuple):
    """Seconds so far: on the clock, and of work by other processes on the CPUs that we may use."""

    clock: float
    others: float


def _read_usage() -> _Usage:
    names, ticks = {f"cpu{cpu}" for cpu in os.sched_getaffinity(0)}, 0
    for line in Path("/proc/stat").read_text().splitlines():
        name, *counts = line.split(maxsplit=4)
        if name in names:
            ticks += sum(map(int, counts[:3]))  # user, nice and system
    return _Usage(time.monotonic(), ticks / os.sysconf("SC_CLK_TCK") - time.process_time())


class _Load:
    """How many CPUs other processes have lately kept busy."""

    def __init__(self) -> None:
        self._last, self._cpus = _read_usage(), 0.0

    def measure(self) -> float:
        if time.monotonic() - self._last.clock >= _WINDOW_SECONDS:
            before, self._last = self._last, _read_usage()
            self._cpus = (self._last.others - before.others) / (self._last.clock - before.clock)
        return self._cpus


class _Watcher:
    """Its thread outlives a call by one window, as starting it takes as long as a small shape."""

    def __init__(self, load: _Load) -> None:
        self._load = load
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock, self._threads, self._is_running = threading.Lock(), 0, False

    def set_threads(self, threads: int) -> None:
        """How many are now at work for pointel; 0 between calls."""
        with self._lock:
            self._threads = threads
            if threads and not self._is_running:
                threading.Thread(target=self._watch, name="pointel-load", daemon=True).start()
                self._is_running = True

    def _watch(self) -> None:
        is_holding = False
        while True:
            with self._lock:
                threads = self._threads
                if not threads:
                    self._is_running = False
                    break
            free_cpus = len(os.sched_getaffinity(0)) - threads
            is_contended = self._load.measure() > free_cpus + _TOLERATED_CPUS
            if is_contended and not is_holding:
                libgomp.start_team(libgomp.Member(lambda _: None), None, max(free_cpus, 0) + 2, 0)
            elif is_holding and not is_contended:
                libgomp.end_team()
            is_holding = is_contended
            time.sleep(_WINDOW_SECONDS)
        libgomp.end_team()


_watcher = None
with suppress(OSError, AttributeError):  # only Linux has these counts
    _watcher = _Watcher(_Load())  # from now on, so that even a first short call knows the load


@SharedContext
@contextmanager
def sharing_cpus() -> Iterator[None]:
    if not (_watcher and libgomp.can_end_team and (threads := torch.get_num_threads()) > 1):
        yield
        return
    _watcher.set_threads(threads)
    try:
        yield
    finally:
        _watcher.set_threads(0)
