"""What differs on Windows, macOS and Arm, as far as it can be imitated here."""

import io
import os
import stat
import sys
from pathlib import Path

import pytest
from helpers import TOY, cloud, flags, run_command, save
from PIL import Image

from pointel import PointelError
from pointel.data.layouts.detect import list_data
from pointel.io import read
from pointel.utils.fs import write_text


def test_e57_without_its_package(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pye57.libe57", None)
    (tmp_path / "a.e57").write_bytes(b"ASTM-E57")
    with pytest.raises(PointelError, match=r"pointel\[e57\].*Arm.*compiler"):
        read(tmp_path / "a.e57")


def test_a_texture_is_no_picture_whatever_the_default_encoding(tmp_path, monkeypatch):
    save(tmp_path / "tür.xyz", cloud())
    (tmp_path / "tür.mtl").write_text("map_Kd tür_diffuse.png", "utf-8")
    Image.new("RGB", (4, 4)).save(tmp_path / "tür_diffuse.png")
    monkeypatch.setattr(io, "text_encoding", lambda encoding, *_: encoding or "cp1252")
    (entry,) = list_data(tmp_path).entries
    assert not entry.pictures


def test_a_read_only_file_can_be_replaced_once_it_is_writable(tmp_path, monkeypatch):
    """Windows neither replaces nor deletes a read-only file."""

    def guarded(function):
        def call(*paths):
            if (last := Path(paths[-1])).exists() and not last.stat().st_mode & stat.S_IWRITE:
                raise PermissionError(13, "Access is denied")
            return function(*paths)

        return call

    (file := tmp_path / "labels.csv").write_text("old")
    file.chmod(0o444)
    for name in "replace", "unlink":
        monkeypatch.setattr(os, name, guarded(getattr(os, name)))
    with pytest.raises(PointelError, match="check its permissions"):
        write_text(file, "new")
    assert list(tmp_path.iterdir()) == [file]
    file.chmod(0o644)
    write_text(file, "new")
    assert file.read_text() == "new"


def test_a_command_without_linuxs_calls_or_utf_8(shapes, tmp_path):
    """It trains and writes a report, and any file that is opened in the default encoding fails."""
    (tmp_path / "sitecustomize.py").write_text(
        "import mmap, os, warnings\n"
        "vars(os).pop('sched_getaffinity', None), vars(mmap).pop('MADV_DONTNEED', None)\n"
        "warnings.filterwarnings('error', category=EncodingWarning, module='pointel')\n"
    )
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    changed = {"PYTHONPATH": path, "PYTHONIOENCODING": "cp1252", "PYTHONWARNDEFAULTENCODING": "1"}
    sizes, run = flags(model="vipformer-tiny", epochs=1, **TOY), tmp_path / "椅子"
    done = run_command("train", shapes, "--out", run, *sizes, "--report", env=os.environ | changed)
    assert done.returncode == 0, done.stderr
    assert (run / "report.html").exists()
