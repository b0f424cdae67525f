"""Pair terms: what the codes of two columns do together."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tnt.features.encoder import Encoder, Rows
from tnt.kernels.compiled import in_threads, kernel, spans
from tnt.terms.base import Term
from tnt.terms.codes import EDGES, KEY_BASE, MISSING_CODE, code_sources, column_codes, lookup, pair_keys

RANK = 40


def vectors_at(vectors: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """(n, width) as float64. A code past the end of `vectors` is too rare to have one, and gets zeros."""
    found, has_one = np.zeros((len(codes), vectors.shape[1])), codes < len(vectors)
    found[has_one] = vectors[codes[has_one]]
    return found


class PairTerm(NamedTuple):
    """For the codes a and b it adds the amount of their key and, to the first output, their vectors' dot product."""

    columns: tuple[int, int]
    edges: np.ndarray  # (2, EDGES). Unused edges are infinite, and so are all those of a category.
    keys: np.ndarray  # (cells,) int64, sorted. A pair of codes that is not here has the amount zero.
    amounts: np.ndarray  # (cells, outputs)
    vectors: tuple[np.ndarray, np.ndarray]  # (codes, RANK) float32 for each column. They may have no rows.

    def codes(self, encoder: Encoder, rows: Rows, side: int) -> np.ndarray:
        return column_codes(encoder, rows, self.columns[side], self.edges[side])

    def values(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """(n, outputs), for the two columns' codes."""
        values = lookup(self.keys, self.amounts, pair_keys(first, second))
        if len(self.vectors[0]):
            values[:, 0] += (vectors_at(self.vectors[0], first) * vectors_at(self.vectors[1], second)).sum(axis=1)
        return values


@dataclass(frozen=True, eq=False)
class PairTerms(Term):
    """Several terms, with their arrays joined for the kernel and for saving."""

    kind = "pairs"

    columns: np.ndarray  # (terms, 2)
    edges: np.ndarray  # (terms, 2, EDGES)
    key_starts: np.ndarray  # (terms + 1,): term t has the keys and amounts from key_starts[t] up to key_starts[t + 1].
    keys: np.ndarray
    amounts: np.ndarray
    vector_starts: np.ndarray  # (2 * terms + 1,): the same for the vectors of side s of term t, at 2 * t + s.
    vectors: np.ndarray

    @classmethod
    def joined(cls, terms: Sequence[PairTerm]) -> "PairTerms":
        sides = [side for term in terms for side in term.vectors]
        return cls(
            np.array([term.columns for term in terms], np.int64),
            np.stack([term.edges for term in terms]),
            np.cumsum([0, *(len(term.keys) for term in terms)]),
            np.concatenate([term.keys for term in terms]),
            np.concatenate([term.amounts for term in terms]),
            np.cumsum([0, *map(len, sides)]),
            np.concatenate(sides).astype(np.float32),
        )

    def each(self) -> list[PairTerm]:
        keys, amounts = (np.split(array, self.key_starts[1:-1]) for array in (self.keys, self.amounts))
        sides = np.split(self.vectors, self.vector_starts[1:-1])
        return [
            PairTerm((first, second), self.edges[t], keys[t], amounts[t], (sides[2 * t], sides[2 * t + 1]))
            for t, (first, second) in enumerate(self.columns.tolist())
        ]

    @cached_property
    def arrays(self) -> "Joined":
        return Joined._make(getattr(self, name) for name in Joined._fields)

    def describe(self) -> str:
        return f"{len(self.columns)} pair {'term' if len(self.columns) == 1 else 'terms'}"

    def requires(self, encoder: Encoder) -> list[str]:
        reads_bags = any(encoder.columns[column].is_bag for column in self.columns.flat)
        return ["pairs", "bag-pairs"] if reads_bags else ["pairs"]

    def add_scores(self, encoder: Encoder, rows: Rows, scores: np.ndarray) -> None:
        sources, starts = code_sources(encoder), encoder.vocabulary.starts

        def add(span: tuple[int, int]) -> None:
            _add_scores(self.arrays, sources, starts, rows.numbers, rows.slots, span[0], scores[slice(*span)])

        in_threads(add, spans(len(scores), 2048))


class Joined(NamedTuple):
    columns: np.ndarray
    edges: np.ndarray
    key_starts: np.ndarray
    keys: np.ndarray
    amounts: np.ndarray
    vector_starts: np.ndarray
    vectors: np.ndarray


@kernel
def find_sorted(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The place of each wanted key among the sorted `keys`, or -1.

    All the searches take each step together and without a branch, so that their reads from memory overlap.
    """
    u = np.uint64
    places, size = np.zeros(len(wanted), np.int64), len(keys)
    while size > 1:
        half = size // 2
        for i in range(u(len(wanted))):
            places[i] += half * (keys[u(places[i] + half)] <= wanted[i])
        size -= half
    for i in range(u(len(wanted))):
        if not size or keys[places[i]] != wanted[i]:
            places[i] = -1
    return places


@kernel
def codes_of(
    terms: Joined,
    t: int,
    sources: np.ndarray,
    slot_starts: np.ndarray,
    numbers: np.ndarray,
    slots: np.ndarray,
    begin: int,
    size: int,
) -> np.ndarray:
    """The codes (2, size) of term t's two columns, for the rows from `begin` on."""
    codes = np.empty((2, size), np.int64)
    for side in range(2):
        is_category, position = sources[terms.columns[t, side]]
        edges = terms.edges[t, side]
        for i in range(size if is_category else 0):
            codes[side, i] = slots[position, begin + i] - slot_starts[position]
        for i in range(0 if is_category else size):
            value, below = numbers[position, begin + i], 0
            for edge in range(EDGES):
                below += edges[edge] < value
            codes[side, i] = MISSING_CODE if np.isnan(value) else below
    return codes


@kernel
def add_term(terms: Joined, t: int, codes: np.ndarray, out: np.ndarray) -> None:
    """Add term t's values for `codes` (2, n) to `out` (n, outputs)."""
    begin, amounts, vectors = terms.key_starts[t], terms.amounts, terms.vectors
    places = find_sorted(terms.keys[begin : terms.key_starts[t + 1]], codes[0] * KEY_BASE + codes[1])
    for row in range(len(out)):
        for output in range(out.shape[1] if places[row] >= 0 else 0):
            out[row, output] += amounts[begin + places[row], output]
    first, second, end = terms.vector_starts[2 * t : 2 * t + 3]
    for row in range(len(out) if first < end else 0):
        left, right = first + codes[0, row], second + codes[1, row]
        if left < second and right < end:
            product = 0.0
            for r in range(RANK):
                product += np.float64(vectors[left, r]) * vectors[right, r]
            out[row, 0] += product


@kernel
def _add_scores(
    terms: Joined,
    sources: np.ndarray,
    slot_starts: np.ndarray,
    numbers: np.ndarray,
    slots: np.ndarray,
    begin: int,
    scores: np.ndarray,
) -> None:
    """`scores` are those of the rows from `begin` on."""
    for t in range(len(terms.columns)):
        add_term(terms, t, codes_of(terms, t, sources, slot_starts, numbers, slots, begin, len(scores)), scores)
