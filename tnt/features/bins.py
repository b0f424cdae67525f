"""One-byte bins for histograms, and the scaling that lets networks work in float32."""

from dataclasses import dataclass

import numpy as np

from tnt.kernels.compiled import kernel

MISSING_BIN = 255
# A soft gate starts out blurring about this share of the rows on each side.
_GATE_SPAN = 0.1


@kernel
def assign(edges: np.ndarray, features: np.ndarray) -> np.ndarray:
    """(features, n) values to (n, features) bins, by `edges` (features, 255).

    A binary search, a step at a time over a block of rows, which leaves no branch to mispredict.
    """
    u = np.uint64
    out, below = np.empty(features.shape[::-1], np.uint8), np.empty(256, np.uint64)
    for start in range(0, len(out), len(below)):
        for f, feature in enumerate(features):
            values = feature[start : start + len(below)]
            below[:] = 0
            for bit in range(7, -1, -1):
                for i in range(u(len(values))):
                    below[i] += u(edges[f, below[i] + u((1 << bit) - 1)] < values[i]) << u(bit)
            for i, value in enumerate(values):
                out[start + i, f] = MISSING_BIN if np.isnan(value) else below[i]
    return out


@kernel
def _scale(centers: np.ndarray, scales: np.ndarray, features: np.ndarray) -> np.ndarray:
    out = np.empty(features.shape[::-1], np.float32)
    for start in range(0, len(out), 256):
        for f, feature in enumerate(features):
            for row in range(start, min(start + 256, len(out))):
                value = (feature[row] - centers[f]) / scales[f]
                out[row, f] = 1e6 if value > 1e6 else -1e6 if value < -1e6 else value
    return out


@dataclass(frozen=True)
class Bins:
    """Bin `b` of feature `f` holds `edges[f, b - 1] < x <= edges[f, b]`. Unused edges are infinite."""

    edges: np.ndarray  # (features, 255)
    sizes: np.ndarray  # (features,) bins in use, the missing one not counted
    shares: np.ndarray  # (features, 255) of the sample's present values
    widths: np.ndarray  # (features, 255): how far apart values lie around each edge
    centers: np.ndarray  # (features,)
    scales: np.ndarray  # (features,)

    @classmethod
    def fit(cls, sample: np.ndarray) -> "Bins":
        """A bin for each value where they are few, else quantiles. `sample` is (features, n)."""
        shape = (len(sample), MISSING_BIN)
        edges, shares, widths = np.full(shape, np.inf), np.zeros(shape), np.ones(shape)
        sizes, centers, scales = np.ones(len(sample), np.int64), np.zeros(len(sample)), np.ones(len(sample))
        for f, feature in enumerate(sample):
            ordered = np.sort(feature[~np.isnan(feature)])
            if not len(ordered):
                continue
            values, counts = np.unique(ordered, return_counts=True)
            cuts = _cuts(counts, MISSING_BIN)
            ranks = counts.cumsum()[cuts]
            sizes[f] = len(cuts) + 1
            shares[f, : sizes[f]] = np.diff(ranks, prepend=0, append=len(ordered)) / len(ordered)
            # Next to an outlier or an infinity, a midpoint would lie absurdly far from the other side.
            usual = values[np.abs(values) < 1e29]
            centers[f] = np.clip(np.median(ordered), *usual[[0, -1]]) if len(usual) else 0
            scales[f] = (np.subtract(*np.quantile(usual, [0.9, 0.1])) if len(usual) else 0) or 1
            near = centers[f] - 1e4 * scales[f], centers[f] + 1e4 * scales[f]
            low, high = values[cuts], values[cuts + 1]
            middle = np.clip(low, *near) / 2 + np.clip(high, *near) / 2
            edges[f, : len(cuts)] = np.clip(middle, low, np.nextafter(high, -np.inf))
            reach = int(_GATE_SPAN * len(ordered))
            below = edges[f, : len(cuts)] - ordered[np.maximum(ranks - 1 - reach, 0)]
            above = ordered[np.minimum(ranks + reach, len(ordered) - 1)] - edges[f, : len(cuts)]
            widths[f, : len(cuts)] = np.clip(np.minimum(below, above), 1e-5 * scales[f], 1e4 * scales[f])
        return cls(edges, sizes, shares, widths, centers, scales)

    def assign(self, features: np.ndarray) -> np.ndarray:
        """(features, n) values to (n, features) uint8 bins."""
        return assign(self.edges, features)

    def scale(self, features: np.ndarray) -> np.ndarray:
        """(features, n) values to (n, features) float32, centred first so that large values keep their precision."""
        return _scale(self.centers, self.scales, features)

    def coarsen(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Merge neighbours into `most` bins, of which the last is for missing values.

        Returns the new bin of each old one (features, 256), and the new edges (features, most - 1).
        """
        merged = np.full((len(self.sizes), 256), most - 1, np.uint8)
        edges = np.full((len(self.sizes), most - 1), np.inf)
        for f, size in enumerate(self.sizes):
            cuts = _cuts(self.shares[f, :size], most - 1)
            merged[f, :MISSING_BIN] = np.searchsorted(cuts, np.arange(MISSING_BIN))
            edges[f, : len(cuts)] = self.edges[f, cuts]
        return merged, edges


def _cuts(counts: np.ndarray, bins: int) -> np.ndarray:
    """The positions after which to cut ordered values into at most `bins` groups of like size."""
    if len(counts) <= bins:
        return np.arange(len(counts) - 1)
    # One very frequent value gets one bin, and does not use up the quantiles of the rest.
    capped = counts
    for _ in range(8):
        capped = np.minimum(counts, capped.sum() / bins)
    totals = capped.cumsum()
    cuts = np.unique(np.searchsorted(totals, totals[-1] * np.arange(1, bins) / bins))
    return cuts[cuts < len(counts) - 1]
