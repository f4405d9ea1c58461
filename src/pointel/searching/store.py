"""The index file: unit vectors, geometric descriptors, where each came from, and the model.

It is one safetensors file, so it is replaced atomically and its vectors can be memory-mapped.
"""

import json
import os
import sys
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from pointel.config import ModelConfig
from pointel.data import preprocess
from pointel.data.cache import entry_stamps
from pointel.data.entry import Entry
from pointel.errors import PointelError
from pointel.models import parse_config
from pointel.models.backbones.weights import WITHIN, fetch, weights_hash
from pointel.searching.geometry.descriptor import DESCRIPTOR
from pointel.utils.fs import replacing, writing
from pointel.utils.logging import logger

FORMAT_VERSION = 2
_MODEL = "model/"
_LEAST_BYTES_TO_MAP = 32 << 20  # a smaller file is read in milliseconds


class Item(NamedTuple):
    """`path` is absolute, or None for an array. `digest` is that of the prepared points.

    An object of a tile also has the `field` of the ids, and its own id as `object`.
    """

    name: str
    path: str | None
    row: int | None
    stamp: int
    digest: int
    field: str | None = None
    object: int | str | None = None

    @property
    def suffix(self) -> str:
        """What an object's name has after its tile's."""
        return "" if self.field is None else f"#{self.object}"


def item_stamps(entries: Sequence[Entry]) -> list[int]:
    """A release that prepares shapes differently reads each file again, and embeds what differs."""
    return [stamp ^ preprocess.VERSION for stamp in entry_stamps(entries)]


class Store:
    """An index file, opened. Items are decoded one by one, so opening does not grow with them.

    Args:
        path: The index file, or its folder.
        may_map: Whether a large file may be memory-mapped. Windows cannot replace a mapped file,
            so there an open index would block every update, and it is always read.
    """

    def __init__(self, path: Path, may_map: bool = sys.platform != "win32") -> None:
        self.path = path = index_file(path)
        if not path.exists():
            raise PointelError(f"{path}: no such index; `pointel index` makes one")
        require_index(path)
        try:
            is_mapped = may_map and path.stat().st_size >= _LEAST_BYTES_TO_MAP
            with safe_open(path, "pt", backend="mmap" if is_mapped else "pread") as file:
                names = file.keys()
                tensors = {k: file.get_tensor(k) for k in names if not k.startswith(WITHIN)}
                note = json.loads((file.metadata() or {})["pointel_index"])
            if note["format_version"] > FORMAT_VERSION:
                raise PointelError(
                    f"{path}: has format version {note['format_version']}, and this pointel reads "
                    f"up to {FORMAT_VERSION}; upgrade pointel"
                )
            self.vectors = tensors.pop("vectors")
            self._text, self._ends = (tensors.pop(name).numpy() for name in ("items", "ends"))
            self._descriptors = tensors.pop(
                "descriptors", torch.empty(0, dtype=torch.uint8)
            ).numpy()
            self.weights = {k[len(_MODEL) :]: v for k, v in tensors.items() if k.startswith(_MODEL)}
            self.is_self_contained = any(name.startswith(WITHIN) for name in names)
            self.config = parse_config(note["model"], path)
            self._checksum = note["crc32"]
            if len(self._ends) != len(self) + 1 or weights_hash(self.weights) != note["sha256"]:
                raise ValueError("its parts do not match")
            if self._descriptors.nbytes not in (0, len(self) * DESCRIPTOR.itemsize):
                raise ValueError("its descriptors do not match")
        except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
            raise self.damaged(error) from None

    def __len__(self) -> int:
        return len(self.vectors)

    @property
    def descriptors(self) -> np.ndarray:
        """`DESCRIPTOR` [N]. They are all zeros in an index of format 1."""
        if not self._descriptors.size:
            return np.zeros(len(self), DESCRIPTOR)
        return self._descriptors.view(DESCRIPTOR)

    def item(self, row: int) -> Item:
        try:
            return Item(*json.loads(self._text[self._ends[row] : self._ends[row + 1]].tobytes()))
        except (ValueError, TypeError) as error:
            raise self.damaged(error) from None

    def items(self) -> list[Item]:
        """All of them. This reads the whole file anyway, so it also checks it."""
        if _checksum(self.vectors.numpy(), self._text, self._descriptors) != self._checksum:
            raise self.damaged("its checksum does not match")
        return [self.item(row) for row in range(len(self))]

    def damaged(self, cause: object) -> PointelError:
        return PointelError(f"{self.path}: is damaged ({cause}); index again with --overwrite")


def require_index(path: Path) -> None:
    """Even a damaged one. Any other file may be a user's only copy."""
    try:
        with path.open("rb") as file:
            if b'"pointel_index"' in file.read(64):
                return
    except OSError as error:
        raise PointelError(f"{path}: cannot be read: {error.strerror}") from None
    raise PointelError(f"{path}: is no pointel index; name another file")


def index_file(path: Path) -> Path:
    return path / "index.safetensors" if path.is_dir() else path


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Makes other updates of this index wait, whoever runs them and by whichever path."""
    real = Path(os.path.realpath(path))
    lock = FileLock(real.with_name(f".{real.name}.lock"), mode=0o666)
    with writing(path):
        real.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            logger.info(f"Waiting for another update of {path}")
            lock.acquire()
    try:
        yield
    finally:
        lock.release()


def write_store(
    path: Path,
    vectors: Tensor,
    descriptors: np.ndarray,
    items: Iterable[Item],
    config: ModelConfig,
    weights: Mapping[str, Tensor],
    self_contained: bool = False,
) -> None:
    lines = [json.dumps(item).encode() for item in items]
    text = np.frombuffer(bytearray().join(lines), np.uint8)
    own = {
        name: value.cpu().clone(memory_format=torch.contiguous_format)
        for name, value in weights.items()
    }
    tensors = {_MODEL + name: value for name, value in own.items()} | {
        "vectors": vectors,
        "descriptors": torch.from_numpy(descriptors.view(np.uint8)),
        "items": torch.from_numpy(text),
        "ends": torch.tensor([0, *map(len, lines)]).cumsum(0),
    }
    if self_contained and config.image_model:
        tensors |= {
            WITHIN + k: v.contiguous().clone() for k, v in fetch(config.image_model)[0].items()
        }
    note = {
        "format_version": FORMAT_VERSION,
        "model": config.model_dump(mode="json"),
        "sha256": weights_hash(own),
        "crc32": _checksum(vectors.numpy(), text, descriptors.view(np.uint8)),
    }
    with replacing(Path(os.path.realpath(index_file(path)))) as file:
        file.write(save(tensors, {"pointel_index": json.dumps(note)}))


def _checksum(vectors: np.ndarray, text: np.ndarray, descriptors: np.ndarray) -> int:
    return zlib.crc32(descriptors.data, zlib.crc32(text.data, zlib.crc32(vectors.reshape(-1).data)))
