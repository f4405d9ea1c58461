"""Prediction intervals from the errors on held-out shapes (split and cross-conformal)."""

import math

import numpy as np

LEVEL = 0.9  # the fraction of new values that the intervals are to hold


def fit_margin(predicted: np.ndarray, values: np.ndarray, is_log: bool) -> float:
    """Half an interval's width, from predictions [n] of values that the model has not seen.

    It is -1 for n = 0. With `is_log` it is that of the logarithms, so intervals grow with values.
    """
    if is_log:
        predicted, values = (np.log(each.clip(1e-30)) for each in (predicted, values))
    errors = np.sort(np.abs(predicted - values))
    if not (count := len(errors)):
        return -1.0
    if (rank := math.ceil(round(LEVEL * (count + 1), 9))) <= count:
        return float(errors[rank - 1])
    from scipy.stats import t

    # Under nine errors bound nothing by their ranks, so take them to be normal.
    return max(float(errors[-1]), t.ppf((1 + LEVEL) / 2, count) * np.sqrt(np.mean(errors**2)))


def interval_terms(margin: float, is_log: bool) -> tuple[float, float]:
    """`factor` and `offset`: an interval is value / factor - offset to value * factor + offset."""
    if margin < 0:
        return math.nan, math.nan
    return (math.exp(min(margin, 50)), 0.0) if is_log else (1.0, margin)


def with_interval(predicted: np.ndarray, margin: float, is_log: bool) -> np.ndarray:
    """[n, 3]: each prediction, and the ends of its interval, which are NaN without a margin."""
    factor, offset = interval_terms(margin, is_log)
    return np.column_stack([predicted, predicted / factor - offset, predicted * factor + offset])
