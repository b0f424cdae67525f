"""Where a table that is ordered by time is cut into splits and blocks.

A row's *position* is the share of the rows that come before it. Rows of one instant, such as a day, have no order, so
they take their stretch of positions at random. A cut moves to the nearest end of such a stretch, which keeps the
instant on one side, unless that would leave either side under half of the rows that it should have.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Periods:
    times: np.ndarray  # A sorted sample of the rows' times.

    def positions(self, times: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """`draws` (n,) are from 0 to 1, and order the rows of one instant. The result stays below 1."""
        first, last = (np.searchsorted(self.times, times, side) for side in ("left", "right"))
        return np.asarray(np.minimum((first + draws * (last - first)) / len(self.times), 1 - 1e-12))

    def _cut(self, start: float, wanted: float, end: float) -> float:
        """The position near `wanted` at which to cut the rows from `start` to `end` in two."""
        ends = (np.flatnonzero(np.diff(self.times)) + 1) / len(self.times)
        ends = ends[(ends >= (start + wanted) / 2 - 1e-9) & (ends <= (wanted + end) / 2 + 1e-9)]
        return float(ends[np.abs(ends - wanted).argmin()]) if len(ends) else wanted

    def split_ends(self, validation: float, test: float) -> tuple[float, float]:
        """Where the training rows end, and where the validation rows do, for these shares of held-out rows."""
        train = self._cut(0, 1 - validation - test, 1)
        return train, self._cut(train, train + (1 - train) * validation / (validation + test), 1) if test else 1.0

    def block_ends(self, train: float, blocks: int) -> np.ndarray:
        """Where each block but the last ends, if the training rows end at `train`."""
        width = train / blocks
        return np.array([self._cut((i - 1) * width, i * width, (i + 1) * width) for i in range(1, blocks)])
