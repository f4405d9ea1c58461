"""Tensors and a note in one safetensors file, with a checksum, written atomically."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from pointel.errors import PointelError
from pointel.utils.fs import replacing


def write_tensors(path: Path, tensors: Mapping[str, Tensor], note: Any = None) -> None:
    plain = {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    text = json.dumps(note)
    with replacing(path) as file:
        file.write(safetensors.torch.save(plain, {"note": text, "crc32": _checksum(plain, text)}))


def read_tensors(path: Path, remedy: str) -> tuple[dict[str, Tensor], Any]:
    """The tensors and the note. They are read, as Windows could not replace a mapped file."""
    try:
        with safe_open(path, "pt", backend="pread") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            metadata = file.metadata() or {}
        text = metadata.get("note", "null")
        # A file that another tool wrote has no checksum.
        if "crc32" in metadata and metadata["crc32"] != _checksum(tensors, text):
            raise ValueError("its checksum does not match")
        return tensors, json.loads(text)
    except (OSError, ValueError, TypeError, SafetensorError) as error:
        raise PointelError(f"{path}: is missing or damaged ({error}); {remedy}") from None


def _checksum(tensors: Mapping[str, Tensor], note: str) -> str:
    checksum = zlib.crc32(note.encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].flatten().view(torch.uint8).numpy().data, checksum)
    return str(checksum)
