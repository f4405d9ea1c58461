"""The random choices that make one shape."""

import math
from typing import TypeVar

import numpy as np

T = TypeVar("T")
_VARIATION = 0.06  # of a dimension between variants, as a fraction of its range


class Draw:
    """Random choices, in two streams: the design's and the variant's.

    Variants of a design have the same parts, nearly the same dimensions, and unrelated poses.
    For that to hold, a builder branches only on `chance`, `count` and `pick`.

    Attributes:
        random: the variant's generator, for poses, leaves and points.
    """

    def __init__(self, design: int, variant: int = 0) -> None:
        self._design = np.random.default_rng([design, 0])
        self.random = np.random.default_rng([design, 1 + variant])

    def __call__(self, low: float, high: float) -> float:
        """A dimension, uniform between the limits."""
        fraction = self._design.random() + _VARIATION * self.random.standard_normal()
        return low + (high - low) * min(1.0, max(0.0, fraction))

    def log(self, low: float, high: float) -> float:
        """A dimension whose logarithm is uniform."""
        return math.exp(self(math.log(low), math.log(high)))

    def several(self, count: int, low: float, high: float) -> np.ndarray:
        return np.array([self(low, high) for _ in range(count)])

    def curve(self, knots: int, low: float, high: float, samples: int = 16) -> np.ndarray:
        """[samples] values that pass smoothly near random knots."""
        gaps = np.linspace(0, knots - 1, samples)[:, None] - np.arange(knots)
        weights = np.exp(-2.5 * gaps**2)
        return weights @ self.several(knots, low, high) / weights.sum(1)

    def count(self, low: int, high: int) -> int:
        """A whole number, with both limits included."""
        return low + int(self._design.random() * (high - low + 1))

    def chance(self, probability: float) -> bool:
        return self._design.random() < probability

    def pick(self, *options: T) -> T:
        return options[self.count(0, len(options) - 1)]

    def pose(self, low: float, high: float) -> float:
        """A joint's setting, which each variant draws afresh."""
        return self.random.uniform(low, high)
