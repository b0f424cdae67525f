"""Boosting on merged bins, for a table with so many features and so few rows that its histograms are mostly empty.

A node clears, subtracts and scans a whole histogram however few rows it has. Once that no longer fits the processor's
cache, it is nearly all of a tree's cost.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tnt.boosting.rounds import Boosted, Sample
from tnt.features.bins import MISSING_BIN, Bins

_MERGED_BINS = 64


class CoarseBins(NamedTuple):
    merged: np.ndarray  # (features, 256) The coarse bin of each fine one. The missing bin stays as it is.
    fine_sizes: np.ndarray

    @classmethod
    def merging(cls, bins: Bins) -> "CoarseBins":
        merged = bins.coarsen(_MERGED_BINS + 1)[0]
        merged[:, MISSING_BIN] = MISSING_BIN
        return cls(merged, bins.sizes)

    @property
    def sizes(self) -> np.ndarray:
        return np.asarray(self.merged[:, :MISSING_BIN].max(axis=1).astype(self.fine_sizes.dtype) + 1)

    def of(self, sample: Sample) -> Sample:
        return sample._replace(bins=np.ascontiguousarray(self.merged[np.arange(len(self.merged)), sample.bins]))

    def on_fine_bins(self, trees: Boosted) -> Boosted:
        """The same trees, with each gate at the last fine bin of its coarse one."""
        last = (self.merged[trees.feature, :MISSING_BIN] <= trees.last_left[..., None]).sum(axis=2) - 1
        return replace(trees, last_left=np.minimum(last, self.fine_sizes[trees.feature] - 1).astype(np.uint8))
