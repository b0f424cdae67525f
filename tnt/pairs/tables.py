"""Features of the cells that training saw: how often, with what labels, and how lately.

A cell's amount is a weighted sum of these features. The weights are fitted for each range of counts, so how far a
cell's mean is shrunk toward zero is learned from the data, and so is how much more the latest rows count.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tnt.kernels.compiled import spans
from tnt.kernels.sparse import multiply
from tnt.pairs.candidates import Piece
from tnt.pairs.rows import ScoredRows, Sources
from tnt.tasks import Task
from tnt.terms.codes import have_room, lookup

# Between these counts, the weight of a feature is interpolated. At a count of zero, every feature is zero.
_COUNTS = np.log1p([0, 1, 3, 10, 40, 400])
_PRIOR_ROWS = 2
FADING = 0.7  # In the faded sums, each block of time weighs this much beside the next.


def row_sums(rows: ScoredRows, prior: np.ndarray, ages: np.ndarray | None) -> np.ndarray:
    """Each row's share of its cell's sums: one row, its weight, and (outputs,) residuals, hessians and labels.

    With `ages`, in blocks of time, its weight and its labels follow once more, faded. `prior` is the mean score.
    """
    labels, mean = map(rows.task.averaged, (rows.labels, rows.task.predictions(prior[None])))
    weights = rows.weights[:, None]
    parts = [np.ones_like(weights), weights, rows.residuals, rows.hessians, weights * (labels - mean)]
    parts += [] if ages is None else [FADING ** ages[:, None] * part for part in (weights, parts[-1])]
    return np.hstack(parts, dtype=np.float32)


def summed(keys: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The different keys in no order, each with the total of its `sums`."""
    coded = pa.array(keys).dictionary_encode()
    totals = multiply(coded.indices.to_numpy(), np.arange(len(keys)), np.ones(len(keys)), sums, len(coded.dictionary))
    return coded.dictionary.to_numpy(), totals.astype(np.float32)


class CellSums(NamedTuple):
    """A candidate: one table's cells, with the totals of `row_sums`."""

    sources: Sources
    keys: np.ndarray  # (cells,) sorted
    sums: np.ndarray
    outputs: int
    rows: float  # All that were counted.
    rows_without_room: float

    @classmethod
    def of(
        cls, sources: Sources, keys: np.ndarray, sums: np.ndarray, outputs: int, least_rows: int, most_cells: int
    ) -> "CellSums":
        """It keeps the most frequent cells and, of those that are as frequent, the ones with the lowest keys."""
        counts, order = sums[:, 0].astype(float), np.argsort(keys)
        wanted = order[counts[order] >= least_rows]
        kept = wanted[have_room(keys[wanted], len(sources))]
        if len(kept) > most_cells:
            kept = kept[np.sort(np.argsort(-counts[kept], kind="stable")[:most_cells])]
        return cls(sources, keys[kept], sums[kept], outputs, counts.sum(), counts[wanted].sum() - counts[kept].sum())

    @classmethod
    def joined(cls, parts: list["CellSums"]) -> "CellSums":
        """The parts share no cell."""
        keys, sums = np.concatenate([each.keys for each in parts]), np.vstack([each.sums for each in parts])
        rows, without_room = np.sum([(each.rows, each.rows_without_room) for each in parts], axis=0)
        order = np.argsort(keys)
        return parts[0]._replace(keys=keys[order], sums=sums[order], rows=rows, rows_without_room=without_room)

    def features(self, rows: ScoredRows) -> np.ndarray:
        return features(lookup(self.keys, self.sums, rows.keys(self.sources)), rows.task, self.outputs)

    def pieces(self, task: Task, weights: np.ndarray) -> list[Piece]:
        parts = spans(len(self.keys), 2**16) or [(0, 0)]
        amounts = np.vstack([features(self.sums[start:stop], task, self.outputs) @ weights for start, stop in parts])
        shares, left_out = self.sums[:, 0] / self.rows, float(self.rows_without_room / self.rows)
        return [Piece(self.sources, self.keys, amounts, shares, left_out=left_out)]


def features(sums: np.ndarray, task: Task, outputs: int) -> np.ndarray:
    """(n, outputs, width) float32, from the totals of `row_sums`."""
    own = np.split(sums[:, 2:, None].astype(np.float32), np.arange(1, 4) * outputs, axis=1)
    residuals, hessians, centered, faded = own
    newton_step = residuals / (hessians + _PRIOR_ROWS * task.typical_hessian)
    mean = centered / (sums[:, 1, None, None] + _PRIOR_ROWS)
    sizes = np.log1p(sums[:, 0])
    ranges = np.column_stack([np.interp(sizes, _COUNTS, knot) for knot in np.eye(len(_COUNTS))[1:]])[:, None]
    # A mean that is close to 0 or to 1 stands for a far larger logit than its distance from the average suggests.
    parts = [ranges * np.ones_like(mean), ranges * newton_step, ranges * mean, np.maximum(mean, 0), np.tanh(mean) ** 3]
    if faded.shape[1]:
        weight = np.broadcast_to(faded[:, :1], mean.shape)
        parts += [np.log1p(weight), weight / (weight + 0.1), faded[:, 1:] / (weight + _PRIOR_ROWS * (1 - FADING))]
    return np.concatenate(parts, axis=2, dtype=np.float32)
