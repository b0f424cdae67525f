"""The rows that pair terms are fitted on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tnt.tasks import Task
from tnt.terms.codes import cell_keys

# The columns of a term, rising. A column of whole numbers that is read by its single values stands as `~column`.
Sources = tuple[int, ...]


def held_out(blocks: np.ndarray) -> np.ndarray:
    """A mask of the rows in the last fifth of the blocks, on which a quick test tries what it made of the others."""
    return np.asarray(blocks >= np.quantile(blocks, 0.8))


def sums_by_value(values: np.ndarray, count: int, terms: np.ndarray) -> np.ndarray:
    """(count, outputs): the sum of the rows' `terms` (n, outputs) for each value from 0 up to `count`."""
    return np.column_stack([np.bincount(values, column, count) for column in terms.T])


def z_score(guesses: np.ndarray, residuals: np.ndarray) -> float:
    """How clearly the residuals follow the guesses. It is about standard normal if they do not."""
    products = (guesses - guesses.mean()) * residuals
    return float(products.sum() / np.sqrt(products @ products + 1e-30))


@dataclass(frozen=True)
class ScoredRows:
    """Rows with the scores that the trees gave them. Labels, scores and weights are in training's own units."""

    task: Task
    codes: dict[int, np.ndarray]  # (n,) for each source.
    scores: np.ndarray  # (n, outputs)
    labels: np.ndarray  # (n, outputs)
    weights: np.ndarray  # (n,)
    blocks: np.ndarray  # (n,) Each training row's fold or, in a table with a time column, its stretch of time.
    offsets: np.ndarray | float = 0.0  # (n, outputs) The part of the scores that is not the trees'.
    factored: np.ndarray | float = 0.0  # The part of the offsets that comes from vectors, and may be rescaled.

    @property
    def parts(self) -> np.ndarray:
        """(n, outputs, 2): the trees' part of the scores, and the vectors'."""
        return np.stack(np.broadcast_arrays(self.scores - self.offsets, self.factored), axis=2)

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, rows: np.ndarray | slice) -> "ScoredRows":
        """Some of the rows, with their scores no longer in parts."""
        codes = {source: own[rows] for source, own in self.codes.items()}
        return ScoredRows(self.task, codes, self.scores[rows], self.labels[rows], self.weights[rows], self.blocks[rows])

    def keys(self, sources: Sources) -> np.ndarray:
        return cell_keys([self.codes[source] for source in sources])

    def newton_terms(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The loss's slopes and curvatures (n, outputs) at these scores, times the rows' weights."""
        labels, weights = self.labels, self.weights[:, None]
        slopes, curvatures = self.task.newton_terms(scores, labels, weights)
        if self.task.scales_steps:  # Such a loss has no curvature of its own, and the size of its errors stands in.
            curvatures = curvatures / self.task.step_sizes(scores, labels, np.zeros(len(scores), np.int64), 1)
        return slopes, curvatures

    @cached_property
    def _own_newton_terms(self) -> tuple[np.ndarray, np.ndarray]:
        slopes, curvatures = self.newton_terms(self.scores)
        return -slopes, curvatures

    @property
    def residuals(self) -> np.ndarray:
        """What the trees leave unexplained (n, outputs), times the weights."""
        return self._own_newton_terms[0]

    @property
    def hessians(self) -> np.ndarray:
        return self._own_newton_terms[1]

    @property
    def losses(self) -> np.ndarray:
        return np.asarray(self.weights * self.task.losses(self.scores, self.labels))
