"""A frozen encoder's features, kept so that no shape is embedded twice."""

import math
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np

from pointel.data.cache import UNREADABLE_NPZ, Cache, digest
from pointel.data.cache_folder import CacheFolder, size_limit
from pointel.models.backbones.weights import weights_hash
from pointel.models.base import Encoder
from pointel.utils.fs import replacing

_EVICTIONS_PER_LIMIT = 100  # each looks through the whole cache, so not every batch causes one
_MOST_REMEMBERED, _MOST_PRIVATE = 10_000, 20_000


def _key(encoder: Encoder) -> str:
    weights = weights_hash(dict(encoder.named_parameters()) | dict(encoder.named_buffers()))
    precision = encoder.precision_on(next(encoder.parameters()).device.type)
    return f"features {weights} {encoder.extra_repr()} {precision}"


class FeatureMemory:
    """The features that training computed, for the predictions that follow in the same process."""

    def __init__(self, encoder: Encoder) -> None:
        self.is_recording, self._key = True, _key(encoder)
        self._known: dict[int, np.ndarray] = {}

    def features(
        self, encoder: Encoder, points: np.ndarray, compute: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """[B, D] for prepared points [B, N, C], computing only those that are not known."""
        digests = [digest(np.ascontiguousarray(shape)) for shape in points]
        is_known = np.array([key in self._known for key in digests])
        if is_known.any() and _key(encoder) != self._key:  # it has been changed since
            self._known, is_known = {}, is_known & False
        features = np.empty((len(points), encoder.num_features), np.float32)
        for row in np.flatnonzero(is_known):
            features[row] = self._known[digests[row]]
        if not is_known.all():
            features[~is_known] = compute(points[~is_known])
        if self.is_recording and len(self._known) < _MOST_REMEMBERED:
            self._known |= zip(digests, features.copy())
        return features


MEMORIES: WeakKeyDictionary[Encoder, FeatureMemory] = WeakKeyDictionary()


@contextmanager
def remembering(encoder: Encoder) -> Iterator[None]:
    """What `infer` embeds within is not embedded again for as long as the encoder lives."""
    memory = MEMORIES[encoder] = FeatureMemory(encoder)
    try:
        yield
    finally:
        memory.is_recording = False


class FeatureCache:
    """Features by the digest of a shape's prepared points, for one encoder as it is now.

    It is on disk, for an encoder whose features cost far more to make than to read.
    Each batch that was computed is one file, a shard. Data sets share an encoder's shards.

    Args:
        encoder: The encoder, whose weights and precision are the key.
        compute: Prepared points [B, N, C] to features [B, D].
        data: A job's prepared shapes. While they are in use, the features are not evicted.
        is_private: Keep only this data's features, and a bounded number. All shards are read at
            the start, which for a quick encoder could take longer than it saves.
    """

    def __init__(
        self,
        encoder: Encoder,
        compute: Callable[[np.ndarray], np.ndarray],
        data: Cache | None = None,
        is_private: bool = False,
    ) -> None:
        self._compute, self.key = compute, _key(encoder)
        self._most = _MOST_PRIVATE if is_private else math.inf
        self._folder = CacheFolder(
            self.key + (f" {data.folder.path}" if data and is_private else "")
        )
        if data:
            data.hold(self._folder)
        self._known: dict[int, np.ndarray] = {}
        self._shard_of: dict[int, Path] = {}
        self._bytes_until_eviction = 0.0
        with self._folder.locked():
            for shard in self._shards_that_fit():
                with suppress(*UNREADABLE_NPZ), shard.open("rb") as file:
                    stored = np.load(file)
                    digests = stored["digests"].tolist()
                    self._known |= zip(digests, stored["features"])
                    self._shard_of |= dict.fromkeys(digests, shard)

    def count_missing(self, digests: np.ndarray) -> int:
        """How many of these shapes would have to be computed."""
        return sum(key not in self._known for key in digests.tolist())

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """Features [B, D] for prepared points [B, N, C]."""
        digests = [digest(shape) for shape in points]
        for shard in {self._shard_of[key] for key in digests if key in self._shard_of}:
            with suppress(OSError):
                os.utime(shard)  # marks it as recently used
        new = {}
        if missing := [row for row, key in enumerate(digests) if key not in self._known]:
            keys, features = [digests[row] for row in missing], self._compute(points[missing])
            new = dict(zip(keys, features))
            if len(self._known) < self._most:
                self._add(keys, features)
        return np.stack([new[key] if key in new else self._known[key] for key in digests])

    def _add(self, digests: list[int], features: np.ndarray) -> None:
        self._known |= zip(digests, features)
        with self._folder.locked() as folder, replacing(folder / f"{uuid.uuid4()}.npz") as file:
            np.savez(file, digests=np.array(digests, np.uint64), features=features)
        self._bytes_until_eviction -= features.nbytes
        if self._bytes_until_eviction <= 0:
            self._folder.evict_others()
            self._bytes_until_eviction = size_limit() / _EVICTIONS_PER_LIMIT

    def _shards_that_fit(self) -> list[Path]:
        """An encoder in daily use is never evicted whole, so its oldest shards go instead."""
        status = {shard: shard.stat() for shard in self._folder.path.glob("*.npz")}
        shards = sorted(status, key=lambda shard: -status[shard].st_mtime_ns)
        excess = sum(each.st_size for each in status.values()) - size_limit() / 2
        if excess > 0 and not self._folder.has_other_users():
            while shards and excess > 0:
                excess -= status[shards[-1]].st_size
                shards.pop().unlink(missing_ok=True)
        return shards


_PRIVATE: WeakKeyDictionary[CacheFolder, FeatureCache] = WeakKeyDictionary()


def private_cache(
    encoder: Encoder, compute: Callable[[np.ndarray], np.ndarray], data: Cache
) -> FeatureCache:
    """A quick encoder's cache for this data, which is read from disk only once."""
    if not (known := _PRIVATE.get(data.folder)) or known.key != _key(encoder):
        known = _PRIVATE[data.folder] = FeatureCache(encoder, compute, data, is_private=True)
    return known
