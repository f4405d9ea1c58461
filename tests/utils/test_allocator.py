import os
import platform
import subprocess
import sys

import pytest

SCRIPT = """
from pathlib import Path
from pointel.utils.allocator import keeping_freed_memory

def megabytes_kept():
    resident = lambda: int(Path("/proc/self/statm").read_text().split()[1]) / 256
    before = resident()
    b"x" * (100 << 20)
    return round(resident() - before, -2)

with keeping_freed_memory:
    with keeping_freed_memory:
        pass
    during = megabytes_kept()
b"x" * (1 << 20)  # glibc trims its heap at the next large free
print(during > 0, int(Path("/proc/self/statm").read_text().split()[1]) / 256 < 80)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
@pytest.mark.parametrize("own", [{}, {"MALLOC_TRIM_THRESHOLD_": "131072"}])
def test_freed_memory_is_kept_only_for_the_call_and_never_against_the_user(own):
    variables = {k: v for k, v in os.environ.items() if not k.startswith("MALLOC_")} | own
    found = subprocess.check_output([sys.executable, "-c", SCRIPT], env=variables, text=True)
    assert found.split() == [str(not own), "True"]
