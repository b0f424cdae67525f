"""Soft trees whose gates mix all features, as plain arrays."""

import warnings
from typing import NamedTuple

import numpy as np

from tnt.features.encoder import Encoder, Rows
from tnt.kernels.compiled import spans
from tnt.tasks import links


def standard_of(sample: np.ndarray) -> np.ndarray:
    """(n, width) values to (2, width): each column's median, and its spread as outliers do not sway it."""
    with warnings.catch_warnings(action="ignore"):  # a column may have no values
        low, middle, high = np.nan_to_num(np.nanquantile(sample.astype(float), [0.16, 0.5, 0.84], axis=0))
        deviation = np.nan_to_num(np.nanstd(sample.astype(float), axis=0))
    return np.array([middle, np.where(high > low, (high - low) / 2, np.where(deviation > 0, deviation, 1))])


def squash(x: np.ndarray, standard: np.ndarray) -> np.ndarray:
    """About a standard score near the median, and its logarithm far out. A missing value is 0."""
    return np.asarray(np.arcsinh(np.nan_to_num((x - standard[0]) / standard[1]).clip(-1e6, 1e6)))


def reach_of(rights: np.ndarray) -> np.ndarray:
    """From each gate's probability of going right (..., gates), in heap order, to each leaf's (..., gates + 1)."""
    reach = np.ones((*rights.shape[:-1], 1))
    while (width := reach.shape[-1]) <= rights.shape[-1]:
        right = reach * rights[..., width - 1 : 2 * width - 1]
        reach = np.stack([reach - right, right], axis=-1).reshape(*rights.shape[:-1], 2 * width)
    return reach


class ObliqueTrees(NamedTuple):
    """A gate goes right with the probability sigmoid(weight . squash(features) - threshold)."""

    standard: np.ndarray  # (2, features)
    weight: np.ndarray  # (trees, gates, features)
    threshold: np.ndarray  # (trees, gates)
    leaves: np.ndarray  # (trees, gates + 1, outputs)
    bias: np.ndarray  # (outputs,)

    def rights(self, features: np.ndarray) -> np.ndarray:
        """(features, n) values to (n, trees, gates)."""
        mixes = np.tensordot(squash(features.T, self.standard), self.weight, (1, 2))
        return links.predictions("binary", mixes - self.threshold)

    def scores(self, encoder: Encoder, rows: Rows, signal: np.ndarray | None = None) -> np.ndarray:
        out = np.empty((rows.numbers.shape[1], len(self.bias)))
        for span in spans(len(out), max(1, 2**20 // self.threshold.size)):
            reach = reach_of(self.rights(encoder.transform(rows.take(slice(*span)))))
            out[slice(*span)] = np.tensordot(reach, self.leaves) + self.bias
        return out

    def shifted(self, by: float) -> "ObliqueTrees":
        return self._replace(bias=self.bias + by)


class HardObliqueTrees(ObliqueTrees):
    """A row goes wholly to the likelier side."""

    def rights(self, features: np.ndarray) -> np.ndarray:
        return (super().rights(features) > 0.5).astype(float)
