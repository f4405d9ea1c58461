"""Process-wide state that lasts only while some call needs it."""

import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ContextDecorator, ExitStack


class SharedContext(ContextDecorator):
    """A context that nested and concurrent calls share: the first enters it, the last leaves it."""

    def __init__(self, make: Callable[[], AbstractContextManager]) -> None:
        self._make = make
        self._reset()
        if hasattr(os, "register_at_fork"):  # a child has none of the other threads that hold it
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock, self._users, self._stack = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._stack.enter_context(self._make())
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users = max(0, self._users - 1)
            if not self._users:
                self._stack.close()
