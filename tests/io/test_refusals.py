import re
import struct
import subprocess
import sys
import tracemalloc

import pytest

from pointel.errors import PointelError
from pointel.io import SUFFIXES, read

PLY = "ply\nformat {} 1.0\nelement vertex {}\n" + "".join(f"property float {a}\n" for a in "xyz")


def test_files_that_cannot_be_opened(tmp_path):
    (tmp_path / "folder.ply").mkdir()
    (tmp_path / "empty.ply").touch()
    (tmp_path / "part.dwg").write_text("AC1032")
    causes = {
        "absent.ply": "no such file",
        "folder.ply": "a folder",
        "empty.ply": "is empty",
        "part.dwg": "not a known format",
    }
    for name, cause in causes.items():
        with pytest.raises(PointelError, match=f"^{re.escape(str(tmp_path / name))}: .*{cause}"):
            read(tmp_path / name)


@pytest.mark.parametrize("suffix", sorted(SUFFIXES))
def test_a_saved_error_page_is_no_shape(read_as, suffix):
    with pytest.raises(PointelError):
        read_as(suffix, "<html>\n<h1>404 Not Found</h1>\n</html>\n" * 9)


@pytest.mark.parametrize(("count", "cause"), [(4 * 10**9, "past the limit"), (10**8, "truncated")])
def test_a_huge_count_is_refused_without_allocating(read_as, count, cause):
    array = f"{{'descr':'<f4','fortran_order':False,'shape':({count},3)}}\n".encode()
    files = [
        (".ply", PLY.format("ascii", count) + "end_header\n1 2 3\n"),
        (".ply", PLY.format("binary_big_endian", count) + "end_header\n123456789012"),
        (".pcd", f"FIELDS x y z\nPOINTS {count}\nDATA binary\n123456789012"),
        (".pcd", f"FIELDS x y z\nPOINTS {count}\nDATA binary_compressed\n\1\0\0\0zzzz\0"),
        (".off", f"OFF\n{count} 0 0\n1 2 3\n"),
        (".pts", f"{count}\n1 2 3\n"),
        (".stl", bytes(80) + struct.pack("<I", count) + bytes(50)),
        (".npy", b"\x93NUMPY\1\0" + struct.pack("<H", len(array)) + array),
    ]
    tracemalloc.start()
    try:
        for suffix, content in files:
            with pytest.raises(PointelError, match=cause):
                read_as(suffix, content)
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


def test_a_small_file_imports_no_heavy_library(tmp_path):
    (tmp_path / "a.xyz").write_text("1 2 3\n")
    code = "import sys, pointel.io; pointel.io.read(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, tmp_path / "a.xyz"], text=True)
    assert not {"torch", "numba", "pyarrow", "laspy", "pye57", "PIL"} & set(loaded.split())
