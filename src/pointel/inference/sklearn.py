"""Any encoder as a scikit-learn transformer."""

import os
from collections.abc import Iterator, Sized
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from pointel.config.keywords import UseKeywords
from pointel.data.inputs import list_inputs
from pointel.errors import PointelError
from pointel.inference import factory
from pointel.inference.model import Model


class Embedder(TransformerMixin, BaseEstimator):
    """A scikit-learn transformer from shapes to float32 features [B, D]. Fitting learns nothing.

    Args:
        model: A `Model`, or anything that `pointel.load` takes.
        settings: The keywords of `pointel.load`.
    """

    def __init__(
        self,
        model: Model | str | os.PathLike[str] = "builtin",
        settings: UseKeywords | None = None,
    ) -> None:
        self.model, self.settings = model, settings

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Load the model. `X` and `y` are ignored."""
        self.model_ = factory.resolve(self.model, self.settings or {})
        self._fitted_for = self._parameters()
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Embed shapes.

        Args:
            X: A path, `Shape` or [N, 3] array for each sample, or one column of them.

        Returns:
            float32 [B, D].
        """
        sources = list_inputs(X := _samples(X))
        if isinstance(X, Sized) and not isinstance(X, str) and len(sources) != len(X):
            raise PointelError(
                f"{len(X)} samples gave {len(sources)} shapes; give one shape for each"
            )
        return self._fitted().embed(sources)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the columns that `transform` returns."""
        return np.array(
            [f"shape{i}" for i in range(self._fitted().network.encoder.num_features)], object
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit, tags.no_validation = False, True  # `fit` does not look at its samples
        given = tags.input_tags
        given.one_d_array = given.three_d_array = given.string = True
        given.two_d_array = False
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _fitted(self) -> Model:
        """The model, loaded again if `set_params` or an assignment has changed a parameter."""
        is_current = getattr(self, "_fitted_for", None) == self._parameters()
        return self.model_ if is_current else self.fit().model_

    def _parameters(self) -> tuple[object, dict[str, Any]]:
        return self.model, dict(self.settings or {})


def _samples(given: Any) -> Any:
    """The one column of a table. A data frame would otherwise be iterated by its headings."""
    shape: tuple[int, ...] = getattr(given, "shape", ())
    if len(shape) != 2:
        return list(given) if isinstance(given, Iterator) else given
    if shape[1] != 1:
        raise PointelError(
            f"X is a table of {shape[1]} columns; give a list or one column of shapes, such as "
            "[cloud] for a single cloud"
        )
    return np.asarray(given, object)[:, 0]
