"""Prepared shapes in one memory-mapped file, kept apart from the user's data.

The file only grows, and an index maps each source's stamp to its slot. So a changed file costs one
new slot, and a run that is reading the cache is never disturbed.
"""

import hashlib
import mmap
import os
import zipfile
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

import numpy as np

from pointel.config import Labelling, Preparation
from pointel.data import preprocess
from pointel.data.cache_folder import CacheFolder
from pointel.data.entry import Entry
from pointel.data.fingerprint import FINGERPRINT, WAVES
from pointel.data.loading import prepare_entries
from pointel.errors import PointelError
from pointel.io import companion_files, label_files
from pointel.utils.fs import replacing
from pointel.utils.logging import logger, progress_bar

UNREADABLE_NPZ = OSError, ValueError, LookupError, EOFError, RuntimeError, zipfile.BadZipFile
_RECORD = np.dtype(
    [
        ("stamp", "u8"),
        ("digest", "u8"),
        ("source_rows", "i8"),
        ("left_out", "i8", 2),
        ("radius", "f8"),
        ("fingerprint", FINGERPRINT),
        ("waves", WAVES),
        ("fields", "S200"),
    ]
)


def digest(content: bytes | np.ndarray) -> int:
    """A 64-bit checksum."""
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


class Cache:
    """The prepared points of a data set's readable entries.

    Attributes:
        folder: where they are kept.
        entries: those that could be read. Rows count through them.
        faults: a message for each of the others.
        digests: a checksum of each one's prepared points, with their part ids.
        fingerprints, waves: see `fingerprint` and `plane_waves`.
        left_out: [rows, 2], how many outliers and withheld points each file has.
        radii: each shape's, in its file's units.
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
        settings = f"{preparation!r} {labelling!r} {preprocess.VERSION}"
        own = CacheFolder(f"{root.resolve()} {settings}")
        self.folder, self._leases = own, {own.path: own}
        with own.locked() as folder:
            self._index, self._file = folder / "index.npz", folder / "points.f32"
            if inode := _inode(root):  # which a folder keeps when it is moved within a disk
                own.adopt(f"{inode} {settings}", [self._file.name, self._index.name])
            records = self._read_index(stamps, own)
            known = set(records["stamp"].tolist())
            missing = {stamp: e for stamp, e in zip(stamps, entries) if stamp not in known}
            self.faults: list[str] = []
            if missing:
                records = self._append(records, missing, preparation)
            if len(records):
                with self._file.open("rb") as file:
                    self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if missing:
            own.evict_others()
        slots = {stamp: slot for slot, stamp in enumerate(records["stamp"].tolist())}
        self.entries = [entry for stamp, entry in zip(stamps, entries) if stamp in slots]
        self._slots = np.array([slots[stamp] for stamp in stamps if stamp in slots], np.int64)
        self.digests = records["digest"][self._slots]
        self.fingerprints = records["fingerprint"][self._slots]
        self.waves, self.left_out = records["waves"][self._slots], records["left_out"][self._slots]
        self.radii = records["radius"][self._slots]
        self.source_rows = records["source_rows"][self._slots]
        self.fields = records["fields"][self._slots]

    def hold(self, folder: CacheFolder) -> None:
        """Keeps another folder from being evicted for as long as these shapes are in use."""
        self._leases[folder.path] = folder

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

    def _read_index(self, stamps: list[int], folder: CacheFolder) -> np.ndarray:
        """A record for each slot. A file that is mostly out of date is deleted, unless in use."""
        size = self._file.stat().st_size if self._file.exists() else 0
        records = np.empty(0, _RECORD)
        with suppress(*UNREADABLE_NPZ), self._index.open("rb") as file:
            stored = np.load(file)["records"]
            if stored.dtype == _RECORD and len(stored) * self._slot_bytes <= size:
                records = stored
        # What a killed run left gets blank records, so that no slot is ever cut or written twice.
        slots = -(-size // self._slot_bytes)
        records = np.concatenate([records, np.zeros(slots - len(records), _RECORD)])
        current = np.isin(records["stamp"], np.array(stamps, np.uint64)).sum()
        if slots and (2 * current >= slots or folder.has_other_users()):
            return records
        self._index.unlink(missing_ok=True)
        self._file.unlink(missing_ok=True)
        return records[:0]

    def _append(
        self, records: np.ndarray, missing: dict[int, Entry], preparation: Preparation
    ) -> np.ndarray:
        logger.info(f"Preparing {len(missing):,} shape{'s' * (len(missing) > 1)}")
        added = []
        results = prepare_entries(list(missing.values()), preparation, True, self._labelling)
        with closing(results), self._file.open("ab") as file, progress_bar("Preparing") as show:
            file.write(bytes(len(records) * self._slot_bytes - file.tell()))  # pads a partial slot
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
                            result.left_out,
                            result.radius,
                            result.fingerprint,
                            result.waves,
                            result.fields.encode(errors="replace"),
                        )
                    )
                show(done / len(missing))
        records = np.concatenate([records, np.array(added, _RECORD)])
        with replacing(self._index) as index:
            np.savez(index, records=records)
        return records


def _inode(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        if (status := path.stat()).st_ino:  # some file systems have none
            return status.st_dev, status.st_ino
    return None


def entry_stamps(entries: Sequence[Entry], labelled: bool = False) -> list[int]:
    """A number for each that changes whenever its files do."""

    @cache
    def stamp(path: str) -> str:
        others = [file_stamp(file) for file in companion_files(path)] or 0
        sidecars = [file_stamp(file) for file in label_files(path)] if labelled else ""
        return f"{file_stamp(path)} {others}{sidecars}"

    def content(entry: Entry) -> str:
        part = f" {entry.object.tiles.field} {entry.object.id}" if entry.object else ""
        return (entry.held.stamp if entry.held else stamp(entry.path)) + part

    return [text_digest(f"{entry.name} {entry.up} {content(entry)}") for entry in entries]
