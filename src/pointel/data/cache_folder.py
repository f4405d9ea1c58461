"""The folders of the cache: who is using each, and which to evict when the cache is full.

Every user of a folder holds a lock on a lease file of its own there. The system lifts that lock
when a process dies, so a folder with no locked file is not in use.
"""

import gc
import hashlib
import os
import re
import shutil
import uuid
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from pointel.errors import PointelError
from pointel.utils.fs import writing

DEFAULT_GIGABYTES = 10
_FOLDER_NAME = re.compile("[0-9a-f]{16}")
_REMEDY = "free some space, or set POINTEL_CACHE to another folder"


def size_limit() -> float:
    """The bound on the whole cache, in bytes."""
    text = os.environ.get("POINTEL_CACHE_GB") or str(DEFAULT_GIGABYTES)
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise PointelError(f"POINTEL_CACHE_GB is {text!r}; set it to a number of gigabytes, such as 10")


class CacheFolder:
    """The cache's folder for a key. It is not evicted for as long as this object lives."""

    def __init__(self, key: str) -> None:
        self._home = Path(os.environ.get("POINTEL_CACHE") or user_cache_path("pointel")).absolute()
        self.path = self._home / _short_hash(key)
        self._lease = self.path / f"{os.getpid()}-{uuid.uuid4().hex}.lease"
        self._limit = size_limit()
        with writing(self._home, _REMEDY):
            self._home.mkdir(parents=True, exist_ok=True)
            with self._home_lock():
                self.path.mkdir(0o700, exist_ok=True)  # it holds copies of private scans
                (self.path / "used").touch()
                lease = FileLock(self._lease, thread_local=False)
                lease.acquire()
        weakref.finalize(self, _release, lease, os.getpid())

    @contextmanager
    def locked(self) -> Iterator[Path]:
        """The folder, which no other thread or process changes meanwhile."""
        with writing(self._home, _REMEDY):
            self.path.mkdir(0o700, parents=True, exist_ok=True)  # the user may have deleted it
            with FileLock(self.path / "lock"):
                yield self.path

    def has_other_users(self) -> bool:
        """Whether another job, or another object in this one, may have the files mapped."""
        with self._home_lock():
            return any(_is_held(f) for f in self.path.glob("*.lease") if f != self._lease)

    def adopt(self, identity: str, names: Sequence[str]) -> None:
        """If it lacks the files `names`, takes them from a folder that had the same identity.

        Call it while `locked`. The caller must check the files, as it does its own.
        """
        mark = f"{_short_hash(identity)}.identity"
        if not (self.path / mark).exists() and not (self.path / names[-1]).exists():
            with self._home_lock():
                for other in self._folders():
                    with suppress(OSError):
                        if (other / mark).exists() and not _is_in_use(other):
                            for name in names:
                                (other / name).replace(self.path / name)
                            shutil.rmtree(other)
                            break
        (self.path / mark).touch()

    def evict_others(self) -> None:
        """Deletes the least recently used folders that are not in use, until the cache fits."""
        with writing(self._home, _REMEDY), self._home_lock():
            usage = []
            for folder in self._folders():
                with suppress(OSError):  # it is another user's, or is being written
                    files = [file.stat() for file in os.scandir(folder)]
                    last_use = max((file.st_mtime_ns for file in files), default=0)
                    usage.append((last_use, sum(file.st_size for file in files), folder))
            total = sum(size for _, size, _ in usage)
            for _, size, folder in sorted(usage):
                if total > self._limit and folder != self.path and not _is_in_use(folder):
                    shutil.rmtree(folder, ignore_errors=True)
                    total -= size

    def _folders(self) -> list[Path]:
        """Only ours, as POINTEL_CACHE may name a folder that also holds other things."""
        return [
            folder
            for folder in self._home.iterdir()
            if _FOLDER_NAME.fullmatch(folder.name)
            and any(os.path.lexists(folder / name) for name in ("used", "lock"))
        ]

    def _home_lock(self) -> FileLock:
        """Held briefly to take or test a lease, so that a folder cannot gain a user as it goes."""
        return FileLock(self._home / ".lock", mode=0o666)


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


def _is_in_use(folder: Path) -> bool:
    if any(folder.glob(f"{os.getpid()}-*.lease")):
        gc.collect()  # a finished job of this process may linger in a reference cycle
    return any(map(_is_held, [*folder.glob("*.lease"), *folder.glob("lock")]))


def _is_held(file: Path) -> bool:
    try:
        with FileLock(file, blocking=False):
            pass
        if file.suffix == ".lease":  # its holder was killed
            file.unlink(missing_ok=True)
    except OSError:  # which filelock's Timeout is too
        return True
    return False


def _release(lease: FileLock, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must leave its parent's lease alone
        with suppress(OSError):
            lease.release()
            Path(lease.lock_file).unlink(missing_ok=True)
