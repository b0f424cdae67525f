"""A star's state, and what can be asked of it about some rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tnt.factors.beliefs import MOST_RANK, Beliefs, changes, moments, posteriors
from tnt.kernels.compiled import spans
from tnt.pairs.fitting import calibrated
from tnt.pairs.rows import ScoredRows

_CACHED_ROWS = 2**15  # The arrays of so many rows stay in the processor's cache from one operation to the next.


class Solved(NamedTuple):
    codes: np.ndarray  # (values,) Those that have rows.
    beliefs: Beliefs
    noise_sums: np.ndarray  # (2,) Over the rows. Their ratio is `noise`.

    @property
    def noise(self) -> float:
        return max(float(self.noise_sums[0] / self.noise_sums[1]), 1e-6) if self.noise_sums.all() else 1.0

    @classmethod
    def joined(cls, parts: list["Solved"]) -> "Solved":
        beliefs = Beliefs(*map(np.concatenate, zip(*(part.beliefs for part in parts), strict=True)))
        return cls(np.concatenate([part.codes for part in parts]), beliefs, np.sum([p.noise_sums for p in parts], 0))


@dataclass(frozen=True)
class Star:
    """All sides' beliefs, joined."""

    columns: tuple[int, ...]  # The hub comes first.
    direction: np.ndarray  # (outputs,) The star's score times this is added to a row's scores.
    starts: np.ndarray  # (sides + 1,): side s has the rows of `beliefs` from starts[s] up to starts[s + 1].
    beliefs: Beliefs
    priors: Beliefs  # A row for each side, which says what a value without rows is like.
    noise: float = 1.0  # The variance of the labels about their predictions, beside what the loss takes it to be.

    def __post_init__(self) -> None:
        assert self.rank <= MOST_RANK  # The kernels do not check their indices.

    @property
    def rank(self) -> int:
        return int(self.beliefs.means.shape[1]) - 1

    def side(self, side: int) -> Beliefs:
        """A view."""
        return Beliefs(*(each[self.starts[side] : self.starts[side + 1]] for each in self.beliefs))

    def cells(self, codes: dict[int, np.ndarray]) -> np.ndarray:
        """(n, sides): the rows of `beliefs` for these codes."""
        return np.column_stack([codes[column] for column in self.columns]) + self.starts[:-1]

    def scores(self, codes: dict[int, np.ndarray]) -> np.ndarray:
        """(n, outputs)."""
        return np.asarray(moments(self.cells(codes), *self.beliefs)[0, :, None] * self.direction)

    def losses(self, rows: ScoredRows) -> np.ndarray:
        """Each row's, once the star and the rows' own scores have been weighed against each other on these rows."""
        return calibrated(rows, self.scores(rows.codes))[1]

    def with_noise_of(self, rows: ScoredRows) -> "Star":
        """As far as the rows' own scores leave it, without the star's."""
        sums = self._newton_terms(rows, np.zeros((2, len(rows))))[1]
        return replace(self, noise=Solved(np.empty(0), self.priors, sums).noise)

    def _newton_terms(self, rows: ScoredRows, own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's slope and curvature (n, 2) along the direction, and `noise_sums`. `own` are the score's `moments`.

        They are means over the score's uncertainty, taken one standard deviation to either side. At the mean alone, a
        value whose few rows all have one class would look surer than it is.
        """
        terms, squares, parts = np.zeros((len(rows), 2)), 0.0, len(rows) // _CACHED_ROWS + 1
        for span in (slice(*each) for each in spans(len(rows), len(rows) // parts + 1)):
            part = rows.take(span)
            for scores in own[0, span] + np.sqrt(own[1, span]) * [[-1], [1]]:
                slopes, curvatures = part.newton_terms(part.scores + scores[:, None] * self.direction)
                slopes, curvatures = slopes.dot(self.direction), curvatures.dot(self.direction**2)
                terms[span, 0] += slopes / 2
                terms[span, 1] += curvatures / 2
                squares += 0 if rows.task.has_classes else slopes @ (slopes / np.maximum(part.weights, 1e-12)) / 2
        # A class's probability says all there is to say of its noise.
        curvature = terms[:, 1].sum()
        sums = np.array([curvature if rows.task.has_classes else squares, curvature])
        # Where the curvature can vanish, one row must not ask for an endless step.
        np.maximum(terms[:, 1], np.abs(terms[:, 0]) / (2 * rows.task.largest_step), out=terms[:, 1])
        return terms / self.noise, sums

    def _grouped(self, rows: ScoredRows, side: int, prior: Beliefs | None) -> tuple[np.ndarray, np.ndarray, Beliefs]:
        """The side's codes among the rows, where each one's rows start, and their priors."""
        own = rows.codes[self.columns[side]]
        starts = np.flatnonzero(np.diff(own, prepend=-1, append=-1))
        codes = own[starts[:-1]]
        source, wanted = (prior, codes) if prior else (self.priors, np.array([side]))
        return codes, starts, Beliefs(source.means[wanted], source.variances[wanted])

    def solved(self, rows: ScoredRows, side: int, prior: Beliefs | None = None) -> Solved:
        """`rows` are all those of some of the side's values, in order of code and then of block.

        A `prior` has a row for each of the side's codes, and replaces the one that they share.
        """
        cells, (codes, starts, prior) = self.cells(rows.codes), self._grouped(rows, side, prior)
        terms, noise_sums = self._newton_terms(rows, moments(cells, *self.beliefs))
        found = Beliefs(*np.empty((2, len(codes), self.beliefs.means.shape[1]), np.float32))
        posteriors(cells, side, starts, terms, self.beliefs, prior, found)
        return Solved(codes, found, noise_sums)

    def changes_out_of_fold(self, rows: ScoredRows, side: int, prior: Beliefs | None = None) -> np.ndarray:
        """(n,): what takes the labels of each row's own block out of this side's part of its score."""
        cells, (_, starts, prior) = self.cells(rows.codes), self._grouped(rows, side, prior)
        terms = self._newton_terms(rows, moments(cells, *self.beliefs))[0]
        return changes(cells, side, starts, rows.blocks, terms, self.beliefs, prior)
