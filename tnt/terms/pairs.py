"""Pair terms: what the codes of two columns do together. A term may also have three columns, or one whole number.

A table holds the cells that training saw. For two columns, the dot product of two vectors speaks for those that it did
not. Both read the same codes and are saved with one mean over the background, so together they are one kind of term.
"""

import dataclasses
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tnt.features.encoder import Encoder, Rows
from tnt.kernels.compiled import in_threads, spans
from tnt.terms import pair_kernels
from tnt.terms.addends import Addend, Columns, shapley_weight
from tnt.terms.base import Arrays, Effects, Term
from tnt.terms.codes import EDGES, cell_codes, cell_keys, code_sources, column_codes, key_bits, lookup, summed_by_key
from tnt.terms.expressions import Code, Dot, Expression, LookUp

RANK = pair_kernels.RANK
NO_VECTORS = (np.zeros((0, RANK), np.float32),) * 2
_SPAN_ROWS = 2048  # A thread's share of the work.
_NAMES = {2: "pair", 3: "triple"}  # Of the background's arrays, by a term's number of columns.


def _subsets(count: int) -> list[tuple[int, ...]]:
    """Of a term's sides, but for none and all, by rising mask. So the last is the complement of the first."""
    return [tuple(side for side in range(count) if mask >> side & 1) for mask in range(1, 2**count - 1)]


def _owner_base(count: int) -> int:
    """In the background's keys, the codes of a subset take all below this, and the subset's number the rest."""
    return int(2 ** (key_bits(count) * (count - 1)))


_WEIGHTS = np.zeros((4, 8, 3))
for _count in (1, 2, 3):
    for _mask in range(1, 2**_count):
        _WEIGHTS[_count, _mask, :_count] = [
            shapley_weight(_count, _mask.bit_count(), bool(_mask >> side & 1)) for side in range(_count)
        ]


def vectors_at(vectors: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """(n, width) as float64. A code past the end of `vectors` is too rare to have one, and gets zeros."""
    found, has_one = np.zeros((len(codes), vectors.shape[1])), codes < len(vectors)
    found[has_one] = vectors[codes[has_one]]
    return found


class PairTerm(NamedTuple):
    """It adds the amount of its columns' cell and, to the first output, their vectors' dot product."""

    columns: Columns
    edges: np.ndarray  # (columns, EDGES). Unused edges are infinite, and so are all those of a category.
    keys: np.ndarray  # (cells,) int64, sorted. A cell that is not here has the amount zero.
    amounts: np.ndarray  # (cells, outputs)
    vectors: tuple[np.ndarray, ...] = NO_VECTORS  # (codes, RANK) float32 for each of two columns, or none.

    def code(self, side: int) -> Code:
        return Code(self.columns[side], self.edges[side])

    def expression(self) -> Expression:
        table = LookUp(tuple(map(self.code, range(len(self.columns)))), self.keys, self.amounts)
        if not len(self.vectors[0]):
            return table
        product = Dot(tuple(LookUp.by_position(self.code(side), self.vectors[side]) for side in (0, 1)))
        return table + product * np.eye(1, self.amounts.shape[1])[0]

    def given(self, sides: tuple[int, ...], other_keys: np.ndarray, shares: np.ndarray) -> LookUp:
        """Its mean for each cell of these sides, when the others have those sorted keys in those shares."""
        cells, bits = cell_codes(self.keys, len(self.columns)), key_bits(len(self.columns))
        met = lookup(other_keys, shares, cell_keys([each for i, each in enumerate(cells) if i not in sides], bits))
        keys, parts = cell_keys([cells[side][met > 0] for side in sides]), (self.amounts * met[:, None])[met > 0]
        if len(self.vectors[0]):
            products = self.vectors[sides[0]] @ (shares @ vectors_at(self.vectors[1 - sides[0]], other_keys))
            keys = np.append(keys, np.arange(len(products)))
            parts = np.vstack([parts, products[:, None] * np.eye(1, parts.shape[1])])
        return LookUp(tuple(map(self.code, sides)), *summed_by_key(keys, parts))


def merged(terms: Iterable[PairTerm]) -> list[PairTerm]:
    """Terms of the same columns become their sum. They must have the same edges, and only one may have vectors."""
    found: dict[Columns, PairTerm] = {}
    for term in terms:
        if first := found.get(term.columns):
            keys, amounts = summed_by_key(np.append(first.keys, term.keys), np.vstack([first.amounts, term.amounts]))
            term = (first if len(first.vectors[0]) else term)._replace(keys=keys, amounts=amounts)
        found[term.columns] = term
    return list(found.values())


@dataclasses.dataclass(frozen=True, eq=False)
class PairTerms(Term):
    """Several terms, with their arrays joined for the kernel and for saving."""

    kind = "pairs"

    columns: np.ndarray  # (terms, width), filled up with -1. The width is 3 if any term needs that, and otherwise 2.
    edges: np.ndarray  # (terms, width, EDGES)
    key_starts: np.ndarray  # (terms + 1,): term t has the keys and amounts from key_starts[t] up to key_starts[t + 1].
    keys: np.ndarray
    amounts: np.ndarray
    vector_starts: np.ndarray  # (2 * terms + 1,): the same for the vectors of side s of term t, at 2 * t + s.
    vectors: np.ndarray

    @classmethod
    def joined(cls, terms: Sequence[PairTerm]) -> "PairTerms":
        sides = [side for term in terms for side in term.vectors]
        width = max(2, *(len(term.columns) for term in terms))
        columns, edges = np.full((len(terms), width), -1, np.int64), np.full((len(terms), width, EDGES), np.inf)
        for t, term in enumerate(terms):
            columns[t, : len(term.columns)], edges[t, : len(term.columns)] = term.columns, term.edges
        return cls(
            columns,
            edges,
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
            PairTerm((*own[own >= 0].tolist(),), self.edges[t, own >= 0], keys[t], amounts[t], (*sides[2 * t :][:2],))
            for t, own in enumerate(self.columns)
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
        counts = (self.columns >= 0).sum(axis=1)
        reads_bags = any(encoder.columns[column].is_bag for column in self.columns[self.columns >= 0])
        has = {"pairs": True, "bag-pairs": reads_bags, "triples": 3 in counts, "whole-numbers": 1 in counts}
        return [name for name in has if has[name]]

    def add_scores(self, encoder: Encoder, rows: Rows, out: np.ndarray) -> None:
        sources, starts = code_sources(encoder), encoder.vocabulary.starts

        def add(span: tuple[int, int]) -> None:
            pair_kernels.add_scores(self.arrays, sources, starts, *rows, span[0], out[slice(*span)])

        if len(out) == 1:
            pair_kernels.add_score(self.arrays, sources, starts, *rows, out)
        else:
            in_threads(add, spans(len(out), _SPAN_ROWS))

    def scaled(self, factor: float | np.ndarray) -> "PairTerms":
        # Only a model with one output has vectors.
        vectors = self.vectors * np.float32(np.sqrt(factor)) if len(self.vectors) else self.vectors
        return dataclasses.replace(self, amounts=np.dot(self.amounts, factor), vectors=vectors)

    def without(self, encoder: Encoder, dropped: Collection[Columns]) -> "PairTerms | None":
        kept = [term for term in self.each() if tuple(sorted(term.columns)) not in dropped]
        return PairTerms.joined(kept) if kept else None

    def background(self, encoder: Encoder, rows: Rows, weights: np.ndarray) -> Arrays:
        """Each term's mean, and the cells of each subset of its sides with their shares."""
        means = [np.average(each.values(encoder, rows), axis=0, weights=weights) for each in self._expressions]
        found: dict[str, list[np.ndarray]] = {"pair_means": [np.array(means)]}
        for t, term in enumerate(self.each()):
            count = len(term.columns)
            codes = [column_codes(encoder, rows, *term.code(side)) for side in range(count)]
            for owner, sides in enumerate(_subsets(count), t * len(_subsets(count))):
                cells = cell_keys([codes[side] for side in sides], key_bits(count))
                keys, shares = summed_by_key(cells, weights[:, None] / weights.sum())
                found.setdefault(f"{_NAMES[count]}_codes", []).append(owner * _owner_base(count) + keys)
                found.setdefault(f"{_NAMES[count]}_shares", []).append(shares[:, 0])
        return {name: np.concatenate(parts) for name, parts in found.items()}

    def marginals(self, background: Arrays) -> list[list[LookUp]]:
        """For each term and each subset of its sides: the term's mean when only those come from the row."""
        found: list[list[LookUp]] = [[] for _ in self.columns]
        for t, term in enumerate(self.each()):
            count = len(term.columns)
            subsets, base = _subsets(count), _owner_base(count)
            for i, sides in enumerate(subsets):
                keys, shares = (background[f"{_NAMES[count]}_{name}"] for name in ("codes", "shares"))
                first = ((t + 1) * len(subsets) - 1 - i) * base  # The owner is the complement.
                own = slice(*np.searchsorted(keys, [first, first + base]))
                found[t].append(term.given(sides, keys[own] - first, shares[own]))
        return found

    def addends(self, encoder: Encoder, background: Arrays) -> list[Addend]:
        found = []
        for whole, mean, marginals in zip(
            self._expressions, background["pair_means"], self.marginals(background), strict=True
        ):
            given = {tuple(sorted(each.columns(encoder))): each for each in (*marginals, whole)}
            alone = {known[0]: each for known, each in given.items() if len(known) == 1}
            found.append(Addend(whole, mean, alone, {known: each for known, each in given.items() if len(known) == 2}))
        return found

    def effects(self, encoder: Encoder, background: Arrays) -> "PairEffects":
        return PairEffects(self, encoder, background)


class PairEffects(Effects[PairTerms]):
    def mean(self) -> np.ndarray:
        return np.asarray(self.background["pair_means"].sum(axis=0))

    @cached_property
    def _marginals(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        tables = [each for own in self.term.marginals(self.background) for each in own]
        return (
            np.cumsum([0, *(len(each.keys) for each in tables)]),
            np.concatenate([self.term.keys[:0], *(each.keys for each in tables)]),
            np.concatenate([self.term.amounts[:0], *(each.table for each in tables)]),
        )

    def add_shapley(self, rows: Rows, out: np.ndarray) -> None:
        means, sources = self.background["pair_means"], code_sources(self.encoder)
        starts = self.encoder.vocabulary.starts
        pair_kernels.add_shapley(self.term.arrays, means, self._marginals, _WEIGHTS, sources, starts, *rows, out)
