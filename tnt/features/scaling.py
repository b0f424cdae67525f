"""Standardising numbers in a way that outliers do not sway."""

import warnings

import numpy as np


def standard_of(sample: np.ndarray) -> np.ndarray:
    """(n, width) values to (2, width): each column's median, and its spread as outliers do not sway it."""
    # NumPy warns of a column that has no values.
    with warnings.catch_warnings(action="ignore"):
        low, middle, high = np.nan_to_num(np.nanquantile(sample.astype(float), [0.16, 0.5, 0.84], axis=0))
        deviation = np.nan_to_num(np.nanstd(sample.astype(float), axis=0))
    return np.array([middle, np.where(high > low, (high - low) / 2, np.where(deviation > 0, deviation, 1))])


def squash(x: np.ndarray, standard: np.ndarray) -> np.ndarray:
    """About a standard score near the median, and its logarithm far out. A missing value is 0."""
    return np.asarray(np.arcsinh(np.nan_to_num((x - standard[0]) / standard[1]).clip(-1e6, 1e6)))
