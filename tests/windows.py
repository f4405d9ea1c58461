"""Windows' rule for files, imposed on Linux: one that is open or mapped stays as it is."""

import os
from contextlib import suppress
from pathlib import Path

import pytest

PROCESS = Path("/proc/self")


def in_use():
    """The files that this process has mapped or open."""
    lines = (PROCESS / "maps").read_text().splitlines()
    files = {line.split(maxsplit=5)[-1] for line in lines}
    for descriptor in (PROCESS / "fd").iterdir():
        with suppress(OSError):
            files.add(str(descriptor.readlink()))
    return files


def impose(monkeypatch):
    """Returns a list that gains each file that is refused, even if the caller ignores the error."""
    if not PROCESS.exists():
        pytest.skip("needs /proc")
    refused = []

    def guarded(function, count):
        def call(*arguments, **options):
            folder = options.get("dir_fd")
            for path in arguments[:count]:
                full = path if folder is None else PROCESS / f"fd/{folder}" / path
                real = os.path.realpath(full)
                if any(f"{file}/".startswith(f"{real}/") for file in in_use()):
                    refused.append(real)
                    raise PermissionError(13, "The file is being used by another process", real)
            return function(*arguments, **options)

        return call

    for name, count in {"replace": 2, "rename": 2, "unlink": 1, "remove": 1, "truncate": 1}.items():
        monkeypatch.setattr(os, name, guarded(getattr(os, name), count))
    return refused
