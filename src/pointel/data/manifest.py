"""What a run keeps of the data that it was made from."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pointel.data import dedup
from pointel.data.dataset import Dataset
from pointel.data.fingerprint import FINGERPRINT, WAVES
from pointel.data.splits import Splits
from pointel.utils.logging import abridged


class ManifestEntry(NamedTuple):
    label: str | None
    digest: int  # of the prepared points
    fingerprint: str  # a FINGERPRINT record in hexadecimal; WAVES in run formats 1 and 2


# Split -> name -> shape. The split "init" holds what the run that it started from learned from.
Manifest = dict[str, dict[str, ManifestEntry]]


def make_manifest(
    dataset: Dataset, splits: Splits, inherited: Iterable[ManifestEntry] = ()
) -> Manifest:
    entries, digests = dataset.entries, dataset.cache.digests.tolist()
    fingerprints = dataset.cache.fingerprints.tobytes().hex(" ", FINGERPRINT.itemsize).split()
    record = {
        split: {
            entries[r].name: ManifestEntry(entries[r].label, digests[r], fingerprints[r])
            for r in rows.tolist()
        }
        for split, rows in splits._asdict().items()
    }
    return record | {"init": {str(index): shape for index, shape in enumerate(inherited)}}


def learned_from(record: Manifest) -> list[ManifestEntry]:
    """The shapes that the weights were trained on or chosen by."""
    return [shape for split in ("init", "train", "val") for shape in record.get(split, {}).values()]


def labels_seen(record: Manifest, is_supervised: bool) -> list[ManifestEntry]:
    """The shapes whose labels may be in the weights. A pretrained run has only inherited some."""
    return learned_from(record) if is_supervised else list(record.get("init", {}).values())


def among(dataset: Dataset, shapes: Iterable[ManifestEntry]) -> np.ndarray:
    """bool [rows]: whether each row is one of `shapes`, or a copy of one."""
    shapes, found = list(shapes), np.zeros(len(dataset.entries), bool)
    if len(known := _decode(shapes, FINGERPRINT)):
        first = dedup.first_copies(np.concatenate([known, dataset.cache.fingerprints]))
        found |= first[len(known) :] < len(known)
    if len(known := _decode(shapes, WAVES)):
        found |= dedup.matches_waves(dataset.cache.waves, known)
        # Outliers change the waves, but not the prepared points.
        found |= np.isin(dataset.cache.digests, np.array([s.digest for s in shapes], np.uint64))
        for copies in dataset.duplicates:
            found[copies] = found[copies].any()
    return found


def _decode(shapes: Iterable[ManifestEntry], kind: np.dtype) -> np.ndarray:
    """The fingerprints that are of one kind. A run that starts from an older one holds both."""
    texts = (s.fingerprint for s in shapes if len(s.fingerprint) == 2 * kind.itemsize)
    return np.frombuffer(bytes.fromhex("".join(texts)), kind)


def changes(before: Manifest, now: Manifest) -> Sequence[str]:
    """How the data differs from what a run recorded, in words."""
    old, new = _by_name(before), _by_name(now)
    both = old.keys() & new.keys()
    kinds = {
        "added": new.keys() - both,
        "removed": old.keys() - both,
        "changed": {name for name in both if old[name][1].digest != new[name][1].digest},
        "relabelled": {name for name in both if old[name][1].label != new[name][1].label},
    }
    if not any(kinds.values()):
        kinds["moved to another split"] = {name for name in both if old[name][0] != new[name][0]}
    found = [f"{kind}: {abridged(sorted(names))}" for kind, names in kinds.items() if names]
    if found and len(_decode((shape for _, shape in old.values()), WAVES)):
        found.append(
            "or it only seems so, as the run was begun by pointel 0.2 or earlier, which kept "
            "outliers and recognised fewer copies"
        )
    return found


def _by_name(record: Manifest) -> Mapping[str, tuple[str, ManifestEntry]]:
    return {name: (s, shape) for s in Splits._fields for name, shape in record.get(s, {}).items()}
