"""Pair terms: what the codes of two columns do together.

A table holds the pairs of codes that training saw, and the dot product of two vectors speaks for those that it did not.
Both read the same codes and are saved with one mean over the background, so together they are one kind of term.
"""

import dataclasses
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tnt.features.encoder import Encoder, Rows
from tnt.kernels.compiled import in_threads, spans
from tnt.terms import pair_kernels
from tnt.terms.addends import Addend, Columns
from tnt.terms.base import Arrays, Effects, Term
from tnt.terms.codes import KEY_BASE, code_sources, column_codes, lookup, pair_keys
from tnt.terms.expressions import Code, Dot, Expression, LookUp

RANK = pair_kernels.RANK
_SPAN_ROWS = 2048  # A thread's share of the work.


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

    def code(self, side: int) -> Code:
        return Code(self.columns[side], self.edges[side])

    def expression(self) -> Expression:
        table = LookUp((self.code(0), self.code(1)), self.keys, self.amounts)
        if not len(self.vectors[0]):
            return table
        product = Dot(tuple(LookUp.by_position(self.code(side), self.vectors[side]) for side in (0, 1)))
        return table + product * np.eye(1, self.amounts.shape[1])[0]

    def alone(self, side: int, other_codes: np.ndarray, shares: np.ndarray) -> LookUp:
        """Its mean for each code of one side, when the other side has those sorted codes in those shares."""
        cells = np.divmod(self.keys, KEY_BASE)
        vectors = self.vectors[side]
        codes = np.union1d(cells[side], np.arange(len(vectors)))
        means = np.zeros((len(codes), self.amounts.shape[1]))
        weighted = self.amounts * lookup(other_codes, shares, cells[1 - side])[:, None]
        np.add.at(means, np.searchsorted(codes, cells[side]), weighted)
        # The codes that have a vector are the lowest ones, so they come first.
        means[: len(vectors), 0] += vectors @ (shares @ vectors_at(self.vectors[1 - side], other_codes))
        return LookUp((self.code(side),), codes, means)


@dataclasses.dataclass(frozen=True, eq=False)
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
    def arrays(self) -> pair_kernels.Joined:
        return tuple(getattr(self, field.name) for field in dataclasses.fields(self))

    @cached_property
    def _expressions(self) -> list[Expression]:
        """They are made once, so that an export which meets one twice can tell, and writes its tables once."""
        return [term.expression() for term in self.each()]

    def expressions(self, encoder: Encoder) -> list[Expression]:
        return self._expressions

    def describe(self) -> str:
        return f"{len(self.columns)} pair {'term' if len(self.columns) == 1 else 'terms'}"

    def requires(self, encoder: Encoder) -> list[str]:
        reads_bags = any(encoder.columns[column].is_bag for column in self.columns.flat)
        return ["pairs", "bag-pairs"] if reads_bags else ["pairs"]

    def add_scores(self, encoder: Encoder, rows: Rows, out: np.ndarray) -> None:
        sources, starts = code_sources(encoder), encoder.vocabulary.starts

        def add(span: tuple[int, int]) -> None:
            pair_kernels.add_scores(self.arrays, sources, starts, *rows, span[0], out[slice(*span)])

        in_threads(add, spans(len(out), _SPAN_ROWS))

    def scaled(self, factor: float | np.ndarray) -> "PairTerms":
        # Only a model with one output has vectors.
        vectors = self.vectors * np.float32(np.sqrt(factor)) if len(self.vectors) else self.vectors
        return dataclasses.replace(self, amounts=np.dot(self.amounts, factor), vectors=vectors)

    def without(self, encoder: Encoder, dropped: Collection[Columns]) -> "PairTerms | None":
        kept = [term for term in self.each() if tuple(sorted(term.columns)) not in dropped]
        return PairTerms.joined(kept) if kept else None

    def background(self, encoder: Encoder, rows: Rows, weights: np.ndarray) -> Arrays:
        """Each term's mean, and each side's codes with their shares. A code is keyed by 2 * term + side."""
        means = [np.average(each.values(encoder, rows), axis=0, weights=weights) for each in self._expressions]
        keys, shares = [], []
        for owner, code in enumerate(term.code(side) for term in self.each() for side in (0, 1)):
            distinct, places = np.unique(column_codes(encoder, rows, *code), return_inverse=True)
            keys.append(pair_keys(np.full(len(distinct), owner), distinct))
            shares.append(np.bincount(places, weights) / weights.sum())
        return {
            "pair_means": np.array(means),
            "pair_codes": np.concatenate(keys),
            "pair_shares": np.concatenate(shares),
        }

    def addends(self, encoder: Encoder, background: Arrays) -> list[Addend]:
        owners, codes = np.divmod(background["pair_codes"], KEY_BASE)
        found = []
        for t, term in enumerate(self.each()):
            alone: dict[int, Expression] = {}
            for side, column in enumerate(term.columns):
                of_other = owners == 2 * t + 1 - side
                alone[column] = term.alone(side, codes[of_other], background["pair_shares"][of_other])
            found.append(Addend(self._expressions[t], background["pair_means"][t], alone))
        return found

    def effects(self, encoder: Encoder, background: Arrays) -> "PairEffects":
        return PairEffects(self, encoder, background)


class PairEffects(Effects[PairTerms]):
    def mean(self) -> np.ndarray:
        return np.asarray(self.background["pair_means"].sum(axis=0))

    @cached_property
    def _marginals(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        sides = [side for addend in self.addends for side in addend.alone.values() if isinstance(side, LookUp)]
        starts = np.cumsum([0, *(len(side.keys) for side in sides)])
        return starts, np.concatenate([side.keys for side in sides]), np.concatenate([side.table for side in sides])

    def add_shapley(self, rows: Rows, out: np.ndarray) -> None:
        means, sources, starts = (
            self.background["pair_means"],
            code_sources(self.encoder),
            self.encoder.vocabulary.starts,
        )
        pair_kernels.add_shapley(self.term.arrays, means, self._marginals, sources, starts, *rows, out)
