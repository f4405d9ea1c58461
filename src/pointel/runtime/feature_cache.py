"""A fixed encoder's features, kept on disk: they cost far more to make than to read."""

import uuid
import zipfile
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from pointel.data.cache import cache_folder, digest
from pointel.models.backbones.weights import weights_hash
from pointel.models.base import Encoder
from pointel.utils.fs import replacing

_DAMAGE = OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile


class FeatureCache:
    """Features by the digest of a shape's prepared points, for one encoder as it is now."""

    def __init__(self, encoder: Encoder, compute: Callable[[np.ndarray], np.ndarray]) -> None:
        self._compute = compute
        weights = weights_hash(dict(encoder.named_parameters()) | dict(encoder.named_buffers()))
        precision = encoder.precision_on(next(encoder.parameters()).device.type)
        self._key = f"features {weights} {encoder.extra_repr()} {precision}"
        self._known: dict[int, np.ndarray] = {}
        with cache_folder(self._key) as folder:
            files = sorted(folder.glob("*.npz"))
        for file in files:
            with suppress(*_DAMAGE), np.load(file) as stored:
                self._known |= zip(stored["digests"].tolist(), stored["features"])

    def count_missing(self, digests: np.ndarray) -> int:
        return sum(key not in self._known for key in digests.tolist())

    def __call__(self, points: np.ndarray) -> np.ndarray:
        digests = [digest(shape) for shape in points]
        if missing := [row for row, key in enumerate(digests) if key not in self._known]:
            new, features = [digests[row] for row in missing], self._compute(points[missing])
            self._known |= zip(new, features)
            with (
                cache_folder(self._key) as folder,
                replacing(folder / f"{uuid.uuid4()}.npz") as file,
            ):
                np.savez(file, digests=np.array(new, np.uint64), features=features)
        return np.stack([self._known[key] for key in digests])
