"""Features of the pairs of values that occur together: how often, and with what labels.

A pair's amount is a weighted sum of these features. The weights are fitted for each range of counts, so how far a
pair's mean is shrunk toward zero is learned from the data, and not fixed.
"""

from typing import NamedTuple

import numpy as np

from tnt.features.categories import least_count
from tnt.kernels.sparse import multiply
from tnt.pairs.rows import ScoredRows
from tnt.terms.codes import pair_keys

# Between these counts, the weight of a feature is interpolated. At a count of zero, every feature is zero.
_COUNTS = np.log1p([0, 1, 3, 10, 40, 400])
_PRIOR_ROWS = 2
_RANGES = len(_COUNTS) - 1
FEATURES = 3 * _RANGES + 2


class CellSums(NamedTuple):
    keys: np.ndarray  # (cells,)
    sums: np.ndarray  # (cells, 2 + 3 * outputs), over all training rows. `features` takes them.
    out_of_fold: np.ndarray  # The same (n, ...) for the first training rows, each without its own block.
    left_out: float  # The share of the rows whose cells found no room.


def count(rows: ScoredRows, columns: tuple[int, int], fitted_rows: int, most_cells: int) -> CellSums:
    """The most frequent pairs of codes are kept. Pairs that are tied at the limit are all left out."""
    keys, cells = np.unique(pair_keys(*(rows.codes[column] for column in columns)), return_inverse=True)
    # The trees' mean prediction stands in for the mean label, which would hold a little of each row's own.
    labels, predictions = map(rows.task.averaged, (rows.labels, rows.task.predictions(rows.scores)))
    centered = rows.weights[:, None] * (labels - predictions.mean(axis=0))
    by_row = np.column_stack([np.ones(len(rows)), rows.weights, rows.residuals, rows.hessians, centered])

    least = least_count(dict(enumerate(np.bincount(np.bincount(cells)).tolist())), most_cells, 1)
    whole = multiply(cells, np.arange(len(cells)), np.ones(len(cells)), by_row, len(keys))
    # Each block's sums are added to the fitted rows that may see it. Only the cells of those rows are told apart.
    wanted, places = np.unique(cells[:fitted_rows], return_inverse=True)
    place_of = np.full(len(keys), len(wanted))
    place_of[wanted] = np.arange(len(wanted))
    out_of_fold = np.zeros((fitted_rows, by_row.shape[1]))
    for own, may_see in rows.seen_by(fitted_rows):
        sums = multiply(place_of[cells[own]], own, np.ones(len(own)), by_row, len(wanted) + 1)
        out_of_fold += sums[places] * may_see[:, None]
    is_kept = whole[:, 0] >= least
    left_out = float(whole[~is_kept, 0].sum() / len(rows))
    return CellSums(keys[is_kept], whole[is_kept], out_of_fold * (out_of_fold[:, :1] >= least), left_out)


def features(sums: np.ndarray, typical_hessian: float) -> np.ndarray:
    """(n, outputs, FEATURES) float32, from a table's sums."""
    residuals, hessians, centered = (part[..., None] for part in np.split(sums[:, 2:], 3, axis=1))
    newton_step = residuals / (hessians + _PRIOR_ROWS * typical_hessian)
    mean = centered / (sums[:, 1, None, None] + _PRIOR_ROWS)
    sizes = np.log1p(sums[:, 0])
    ranges = np.column_stack([np.interp(sizes, _COUNTS, knot) for knot in np.eye(len(_COUNTS))[1:]])[:, None]
    # A mean that is close to 0 or to 1 stands for a far larger logit than its distance from the average suggests.
    parts = ranges * np.ones_like(mean), ranges * newton_step, ranges * mean, np.maximum(mean, 0), np.tanh(mean) ** 3
    return np.concatenate(parts, axis=2, dtype=np.float32)
