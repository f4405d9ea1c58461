"""A frozen encoder's features, kept on disk: they cost far more to make than to read."""

import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from pointel.data.cache import UNREADABLE_NPZ, Cache, digest
from pointel.data.cache_folder import CacheFolder, size_limit
from pointel.models.backbones.weights import weights_hash
from pointel.models.base import Encoder
from pointel.utils.fs import replacing

_EVICTIONS_PER_LIMIT = 100  # each looks through the whole cache, so not every batch causes one


class FeatureCache:
    """Features by the digest of a shape's prepared points, for one encoder as it is now.

    Each batch that was computed is one file, a shard. All data sets share an encoder's shards.

    Args:
        encoder: The encoder, whose weights and precision are the key.
        compute: Prepared points [B, N, C] to features [B, D].
        data: A job's prepared shapes. While they are in use, the features are not evicted.
    """

    def __init__(
        self,
        encoder: Encoder,
        compute: Callable[[np.ndarray], np.ndarray],
        data: Cache | None = None,
    ) -> None:
        self._compute = compute
        weights = weights_hash(dict(encoder.named_parameters()) | dict(encoder.named_buffers()))
        precision = encoder.precision_on(next(encoder.parameters()).device.type)
        self._folder = CacheFolder(f"features {weights} {encoder.extra_repr()} {precision}")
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
        if missing := [row for row, key in enumerate(digests) if key not in self._known]:
            self._add([digests[row] for row in missing], self._compute(points[missing]))
        return np.stack([self._known[key] for key in digests])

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
