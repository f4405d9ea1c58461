"""Any encoder as a scikit-learn transformer."""

import os
from collections.abc import Iterator, Sized
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

from pointel.data.inputs import list_inputs
from pointel.errors import PointelError
from pointel.inference import factory
from pointel.inference.model import Model


class Embedder(TransformerMixin, BaseEstimator):
    """Shapes -> float32 features [B, D]. Fitting learns nothing.

    Args:
        model: a `Model`, or what `pointel.load` takes.
        settings: `load`'s keywords.
    """

    def __init__(
        self,
        model: Model | str | os.PathLike[str] = "views",
        settings: dict[str, Any] | None = None,
    ) -> None:
        self.model, self.settings = model, settings

    def fit(self, X: Any = None, y: Any = None) -> Self:
        self.model_ = factory.resolve(self.model, self.settings or {})
        return self

    def transform(self, X: Any) -> np.ndarray:
        """X has a path, `Shape` or [N, 3] array for each sample, or is one column of them."""
        if getattr(X, "shape", ())[1:] == (1,):
            X = np.asarray(X, object)[:, 0]
        if isinstance(X, Iterator):
            X = list(X)
        sources = list_inputs(X)
        if isinstance(X, Sized) and not isinstance(X, str) and len(sources) != len(X):
            raise PointelError(
                f"{len(X)} samples gave {len(sources)} shapes; give one shape for each"
            )
        return self._fitted().embed(sources)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        return np.array(
            [f"shape{i}" for i in range(self._fitted().network.encoder.num_features)], object
        )

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def _fitted(self) -> Model:
        return self.model_ if hasattr(self, "model_") else self.fit().model_
