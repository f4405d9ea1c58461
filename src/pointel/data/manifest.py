"""What a run keeps of the data that it was made from."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pointel.data import dedup
from pointel.data.dataset import Dataset
from pointel.data.splits import Splits
from pointel.utils.logging import abridged


class ManifestEntry(NamedTuple):
    label: str | None
    digest: int  # of the prepared points
    fingerprint: str  # little-endian float32, in hexadecimal


# Split -> name -> shape. The split "init" holds what the run that it started from learned from.
Manifest = dict[str, dict[str, ManifestEntry]]


def make_manifest(
    dataset: Dataset, splits: Splits, inherited: Iterable[ManifestEntry] = ()
) -> Manifest:
    entries, digests = dataset.entries, dataset.cache.digests.tolist()
    fingerprints = (
        dataset.cache.fingerprints.astype("<f4").tobytes().hex(" ", 4 * dedup.LENGTH).split()
    )
    record = {
        split: {
            entries[r].name: ManifestEntry(entries[r].label, digests[r], fingerprints[r])
            for r in rows.tolist()
        }
        for split, rows in splits._asdict().items()
    }
    return record | {"init": {str(place): shape for place, shape in enumerate(inherited)}}


def learned_from(record: Manifest) -> list[ManifestEntry]:
    """The shapes that the weights were trained on or chosen by."""
    return [shape for split in ("init", "train", "val") for shape in record.get(split, {}).values()]


def labels_seen(record: Manifest, is_supervised: bool) -> list[ManifestEntry]:
    """The shapes whose labels may be in the weights. A pretrained run has only inherited some."""
    return learned_from(record) if is_supervised else list(record.get("init", {}).values())


def among(dataset: Dataset, shapes: Iterable[ManifestEntry]) -> np.ndarray:
    """For each row, whether it is one of `shapes`."""
    stored = bytes.fromhex("".join(shape.fingerprint for shape in shapes))
    known = np.frombuffer(stored, "<f4").reshape(-1, dedup.LENGTH)
    if not len(known):
        return np.zeros(len(dataset.entries), bool)
    both = np.concatenate([known, dataset.cache.fingerprints])
    return dedup.link(len(both), dedup.matching_pairs(both))[len(known) :] < len(known)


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
    return [f"{kind}: {abridged(sorted(names))}" for kind, names in kinds.items() if names]


def _by_name(record: Manifest) -> Mapping[str, tuple[str, ManifestEntry]]:
    return {name: (s, shape) for s in Splits._fields for name, shape in record.get(s, {}).items()}
