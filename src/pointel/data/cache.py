"""Prepared shapes in one memory-mapped file, kept apart from the user's data.

The file only grows, and an index maps each source's stamp to its slot. So a changed file costs one
new slot, and a run that is reading the cache is never disturbed.
"""

import hashlib
import mmap
import os
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

from pointel.config import Labelling, Preparation
from pointel.data import dedup, preprocess
from pointel.data.entry import Entry
from pointel.data.loading import prepare_entries
from pointel.errors import PointelError
from pointel.io import label_files
from pointel.utils.fs import replacing, writing
from pointel.utils.logging import logger, progress_bar

_RECORD = np.dtype(
    [
        ("stamp", "u8"),
        ("digest", "u8"),
        ("source_rows", "i8"),
        ("fingerprint", "f4", dedup.LENGTH),
        ("fields", "S200"),
    ]
)


def digest(content: bytes | np.ndarray) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])  # type: ignore[arg-type]


def text_digest(text: str) -> int:
    return digest(text.encode(errors="backslashreplace"))


def file_stamp(path: str) -> tuple[int, ...]:
    """Changes whenever the file does, even if its size and modification time are kept."""
    try:
        status = os.stat(path)  # noqa: PTH116 (pathlib is slow for 50,000 files)
    except (OSError, ValueError):
        return ()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextmanager
def cache_folder(key: str) -> Iterator[Path]:
    """The folder for `key`, which no other process changes meanwhile."""
    home = Path(os.environ.get("POINTEL_CACHE") or user_cache_path("pointel"))
    folder = home / f"{text_digest(key):016x}"
    with writing(home, "free some space, or set POINTEL_CACHE to another folder"):
        folder.mkdir(0o700, parents=True, exist_ok=True)  # it holds copies of private scans
        with FileLock(folder / "lock"):
            yield folder


class Cache:
    """The prepared points of a data set's readable entries.

    Attributes:
        entries: those that could be read. Rows count through them.
        faults: a message for each of the others.
        digests: a checksum of each one's prepared points, with their part ids.
        fingerprints: see `dedup`.
        source_rows: how many points or vertices each file holds.
        fields: see `Prepared`.
        change: if set, what each row's stored values pass through as they are read.
    """

    change: Callable[[int, np.ndarray], np.ndarray] | None = None

    def __init__(
        self,
        root: Path,
        entries: Sequence[Entry],
        preparation: Preparation,
        labelling: Labelling | None = None,
    ) -> None:
        self._channels, self._labelling = preparation.channels, labelling
        # A point's int64 part id takes the room of two more channels.
        self._shape = (preparation.points, preparation.channels + 2 * bool(labelling))
        self._slot_bytes = 4 * self._shape[0] * self._shape[1]
        stamps = entry_stamps(entries, bool(labelling))
        key = f"{root.resolve()} {preparation!r} {labelling!r} {preprocess.VERSION}"
        with cache_folder(key) as folder:
            self._index, self._file = folder / "index.npz", folder / "points.f32"
            records = self._read_index(stamps)
            known = set(records["stamp"].tolist())
            missing = {stamp: e for stamp, e in zip(stamps, entries) if stamp not in known}
            self.faults: list[str] = []
            if missing:
                records = self._append(records, missing, preparation)
            if len(records):
                with self._file.open("rb") as file:
                    self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        slots = {stamp: slot for slot, stamp in enumerate(records["stamp"].tolist())}
        self.entries = [entry for stamp, entry in zip(stamps, entries) if stamp in slots]
        self._slots = np.array([slots[stamp] for stamp in stamps if stamp in slots], np.int64)
        self.digests = records["digest"][self._slots]
        self.fingerprints = records["fingerprint"][self._slots]
        self.source_rows = records["source_rows"][self._slots]
        self.fields = records["fields"][self._slots]

    def take(self, rows: np.ndarray) -> np.ndarray:
        """float32 [len(rows), points, channels]."""
        return np.ascontiguousarray(self._read(rows)[..., : self._channels])

    def take_labelled(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same, and each point's part id: int64 [len(rows), points]."""
        points, ids = map(np.ascontiguousarray, np.dsplit(self._read(rows), [self._channels]))
        return points, ids.view(np.int64)[..., 0]

    def _read(self, rows: np.ndarray) -> np.ndarray:
        slots = len(self._map) // self._slot_bytes
        points = np.ndarray((slots, *self._shape), np.float32, self._map)[self._slots[rows]]
        if hasattr(mmap, "MADV_DONTNEED"):  # the process does not grow with the data it has seen
            self._map.madvise(mmap.MADV_DONTNEED)
        if [digest(shape) for shape in points] != self.digests[rows].tolist():
            self._index.unlink(missing_ok=True)
            raise PointelError(
                f"{self._file}: this cache was damaged and is now cleared; run the command again"
            )
        return np.stack([*map(self.change, rows.tolist(), points)]) if self.change else points

    def _read_index(self, stamps: list[int]) -> np.ndarray:
        """The slots so far; none if the cache is absent, damaged or mostly out of date."""
        try:
            with np.load(self._index) as index:
                records = index["records"]
            whole = self._file.stat().st_size >= len(records) * self._slot_bytes
            current = np.isin(records["stamp"], np.array(stamps, np.uint64)).sum()
            if whole and records.dtype == _RECORD and 2 * current >= len(records):
                return records
        except (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile):
            pass
        self._index.unlink(missing_ok=True)
        self._file.unlink(missing_ok=True)
        return np.empty(0, _RECORD)

    def _append(
        self, records: np.ndarray, missing: dict[int, Entry], preparation: Preparation
    ) -> np.ndarray:
        logger.info(f"Preparing {len(missing):,} shapes")
        added = []
        results = prepare_entries(list(missing.values()), preparation, True, self._labelling)
        with self._file.open("ab") as file, progress_bar("Preparing") as show:
            file.truncate(len(records) * self._slot_bytes)  # drops what a killed run left
            for done, (result, stamp) in enumerate(zip(results, missing)):
                if isinstance(result, PointelError):
                    self.faults.append(str(result))
                else:
                    slot = result.points
                    if result.ids is not None:
                        slot = np.hstack([slot, result.ids[:, None].view(np.float32)])
                    file.write(slot.data)
                    added.append(
                        (
                            stamp,
                            digest(slot),
                            result.source_rows,
                            result.fingerprint,
                            result.fields.encode(errors="replace"),
                        )
                    )
                show(done / len(missing))
        records = np.concatenate([records, np.array(added, _RECORD)])
        with replacing(self._index) as index:
            np.savez(index, records=records)
        return records


def entry_stamps(entries: Sequence[Entry], labelled: bool = False) -> list[int]:
    """A number for each that changes whenever its files do."""

    @cache
    def buffers(folder: Path) -> int:
        return text_digest(str([file_stamp(str(file)) for file in sorted(folder.rglob("*.bin"))]))

    @cache
    def stamp(path: str) -> str:
        # A .gltf file keeps its geometry in other files.
        others = buffers(Path(path).parent) if path.lower().endswith(".gltf") else 0
        sidecars = [file_stamp(file) for file in label_files(path)] if labelled else ""
        return f"{file_stamp(path)} {others}{sidecars}"

    return [
        text_digest(f"{e.name} {e.up} {e.held.stamp if e.held else stamp(e.path)}") for e in entries
    ]
