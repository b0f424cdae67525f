"""Exact Shapley values and dependence for pair terms.

For a term f(a, b), with A and B drawn together from the background, column a gets
(E f(a, B) - E f(A, B) + f(a, b) - E f(A, b)) / 2. That needs the term's mean over the background, and the share of each
code in each of its columns. It needs no row of the background.
"""

from functools import cached_property

import numpy as np

from tnt.features.encoder import Encoder, Rows
from tnt.kernels.compiled import kernel
from tnt.terms.codes import KEY_BASE, code_sources, lookup, pair_keys
from tnt.terms.pairs import Joined, PairTerm, PairTerms, add_term, codes_of, find_sorted, vectors_at


class ExplainedTerm:
    def __init__(self, term: PairTerm, mean: np.ndarray, shares: list[tuple[np.ndarray, np.ndarray]]) -> None:
        """`shares` has, for each side, the background's sorted codes and their shares."""
        self.term, self.mean, self._shares = term, mean, shares

    @cached_property
    def _table_means(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each side, the table's codes, with their mean amounts over the other side's background."""
        cells, found = np.divmod(self.term.keys, KEY_BASE), []
        for side in (0, 1):
            codes, places = np.unique(cells[side], return_inverse=True)
            means = np.zeros((len(codes), self.term.amounts.shape[1]))
            np.add.at(means, places, self.term.amounts * lookup(*self._shares[1 - side], cells[1 - side])[:, None])
            found.append((codes, means))
        return found

    @cached_property
    def _mean_vectors(self) -> list[np.ndarray]:
        sides = zip(self.term.vectors, self._shares, strict=True)
        return [shares @ vectors_at(vectors, codes) for vectors, (codes, shares) in sides]

    def alone(self, side: int, codes: np.ndarray) -> np.ndarray:
        """The term's mean (n, outputs) with one side at these codes and the other from the background."""
        values = lookup(*self._table_means[side], codes)
        if len(self.term.vectors[side]):
            values[:, 0] += vectors_at(self.term.vectors[side], codes) @ self._mean_vectors[1 - side]
        return values

    def marginal(self, side: int) -> tuple[np.ndarray, np.ndarray]:
        """Sorted codes, and `alone` for each. It is zero for any other code."""
        codes = np.union1d(self._table_means[side][0], np.arange(len(self.term.vectors[side])))
        return codes, self.alone(side, codes)


def background_of(pairs: PairTerms, encoder: Encoder, rows: Rows, weights: np.ndarray) -> dict[str, np.ndarray]:
    """The arguments of `PairExplainer`, which are saved with the model."""
    means, keys, shares = [], [], []
    for t, term in enumerate(pairs.each()):
        codes = [term.codes(encoder, rows, side) for side in (0, 1)]
        means.append(np.average(term.values(*codes), axis=0, weights=weights))
        for side in (0, 1):
            distinct, places = np.unique(codes[side], return_inverse=True)
            keys.append(pair_keys(np.full(len(distinct), 2 * t + side), distinct))
            shares.append(np.bincount(places, weights) / weights.sum())
    return {"pair_means": np.array(means), "pair_codes": np.concatenate(keys), "pair_shares": np.concatenate(shares)}


@kernel
def _add_shapley(
    terms: Joined,
    means: np.ndarray,
    marginals: tuple[np.ndarray, np.ndarray, np.ndarray],
    sources: np.ndarray,
    slot_starts: np.ndarray,
    numbers: np.ndarray,
    slots: np.ndarray,
    out: np.ndarray,
) -> None:
    starts, known, alone = marginals
    size, _, outputs = out.shape
    total, lead = np.empty((size, outputs)), np.empty((size, outputs))
    for t in range(len(means)):
        codes = codes_of(terms, t, sources, slot_starts, numbers, slots, 0, size)
        total[:], lead[:] = 0, 0
        for side in range(2):
            begin = starts[2 * t + side]
            places = find_sorted(known[begin : starts[2 * t + side + 1]], codes[side])
            for row in range(size):
                for k in range(outputs if places[row] >= 0 else 0):
                    lead[row, k] += (1 - 2 * side) * alone[begin + places[row], k]
        add_term(terms, t, codes, total)
        first, second = terms.columns[t]
        for row in range(size):
            for k in range(outputs):
                out[row, first, k] += (total[row, k] - means[t, k] + lead[row, k]) / 2
                out[row, second, k] += (total[row, k] - means[t, k] - lead[row, k]) / 2


class PairExplainer:
    def __init__(
        self,
        pairs: PairTerms,
        encoder: Encoder,
        pair_means: np.ndarray,
        pair_codes: np.ndarray,
        pair_shares: np.ndarray,
    ) -> None:
        """`pair_means` is (terms, outputs). `pair_codes` joins 2 * term + side with a code, as a term's keys do."""
        owners, codes = np.divmod(pair_codes, KEY_BASE)
        shares = [(codes[owners == owner], pair_shares[owners == owner]) for owner in range(2 * len(pair_means))]
        self.terms = [
            ExplainedTerm(term, pair_means[t], shares[2 * t : 2 * t + 2]) for t, term in enumerate(pairs.each())
        ]
        self._encoder, self.base = encoder, pair_means.sum(axis=0)
        self._pairs, self._means = pairs, pair_means

    @cached_property
    def _marginals(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Every `marginal`, joined: where those of 2 * term + side start, their codes and their values."""
        codes, values = zip(*(each.marginal(side) for each in self.terms for side in (0, 1)), strict=True)
        return np.cumsum([0, *map(len, codes)]), np.concatenate(codes), np.concatenate(values)

    def add_shapley(self, rows: Rows, out: np.ndarray) -> None:
        """Add the terms' values to `out` (n, columns, outputs)."""
        sources, starts = code_sources(self._encoder), self._encoder.vocabulary.starts
        _add_shapley(self._pairs.arrays, self._means, self._marginals, sources, starts, rows.numbers, rows.slots, out)

    def add_dependence(self, columns: list[int], rows: Rows, out: np.ndarray) -> None:
        """Add to `out` (n, outputs) how the terms' mean changes when these columns come from the rows."""
        for each in self.terms:
            sides = [side for side in (0, 1) if each.term.columns[side] in columns]
            codes = [each.term.codes(self._encoder, rows, side) for side in sides]
            if sides:
                out += (each.term.values(*codes) if len(sides) == 2 else each.alone(sides[0], codes[0])) - each.mean
