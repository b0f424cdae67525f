"""Exact interventional Shapley values and partial dependence, both as sums of a tree's monomials."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from tnt.explain.pair_terms import PairExplainer, background_of
from tnt.features.encoder import Encoder, Rows
from tnt.kernels.compiled import in_threads, kernel, spans, threads
from tnt.kernels.gates import BLOCK
from tnt.soft_trees import one_row, polynomial
from tnt.soft_trees.polynomial import Monomials
from tnt.soft_trees.scoring import SoftTrees, openings
from tnt.terms.pairs import PairTerms

# The share of orderings of p players in which a given s of the others, and no more, come before one.
_ORDERINGS = np.array([[1 / (p * math.comb(p - 1, s)) if s < p else 0.0 for s in range(9)] for p in range(9)])


@kernel
def _credits(
    terms: Monomials, players: np.ndarray, weights: np.ndarray, background: np.ndarray, out: np.ndarray
) -> None:
    """One tree's Shapley values as polynomials: `out` (monomials, players, outputs). `players` is by gate.

    Each monomial is a small game among its own columns, since the others cannot change it.
    """
    out[:] = 0
    present, gates_of = np.empty(terms.gates.shape[1], np.int64), np.empty(terms.gates.shape[1], np.int64)
    for m in range(1, len(terms.size)):
        if not weights[m].any():  # Most have no weight, since most trees do not use all their gates.
            continue
        count = 0
        for i in range(terms.size[m]):
            player, at = players[terms.gates[m, i]], 0
            while at < count and present[at] != player:
                at += 1
            if at == count:
                present[at], gates_of[at], count = player, 0, count + 1
            gates_of[at] |= 1 << i
        for coalition in range(1 << count):
            mask, size = 0, 0
            for at in range(count):
                if coalition >> at & 1:
                    mask, size = mask | gates_of[at], size + 1
            own, rest = terms.part[m, mask], background[terms.part[m, ((1 << terms.size[m]) - 1) ^ mask]]
            for at in range(count):
                share = _ORDERINGS[count, size - 1] if coalition >> at & 1 else -_ORDERINGS[count, size]
                for k in range(weights.shape[1]):
                    out[own, present[at], k] += share * rest * weights[m, k]


@kernel
def _shapley(
    trees: SoftTrees,
    terms: Monomials,
    columns: np.ndarray,
    weights: np.ndarray,
    background: np.ndarray,
    x: np.ndarray,
    out: np.ndarray,
) -> None:
    for tree in range(len(columns)):
        targets = np.unique(columns[tree])
        factors = np.empty((len(terms.size), len(targets), weights.shape[2]))
        _credits(terms, np.searchsorted(targets, columns[tree]), weights[tree], background[tree], factors)
        polynomial.add_values(trees, tree, terms, background[tree], x, factors, targets, out)


@kernel
def _dependence(
    trees: SoftTrees,
    terms: Monomials,
    chosen: np.ndarray,
    weights: np.ndarray,
    background: np.ndarray,
    x: np.ndarray,
    out: np.ndarray,
) -> None:
    """`chosen` (trees, gates) marks the gates that read the row. Adds the change from the background's mean."""
    for tree in range(len(chosen)):
        if not chosen[tree].any():
            continue
        factors = np.zeros((len(terms.size), 1, weights.shape[2]))
        for m in range(1, len(terms.size)):
            mask = 0
            for i in range(terms.size[m]):
                mask |= 1 << i if chosen[tree, terms.gates[m, i]] else 0
            rest = background[tree, terms.part[m, ((1 << terms.size[m]) - 1) ^ mask]]
            for k in range(weights.shape[2] if mask else 0):
                factors[terms.part[m, mask], 0, k] += rest * weights[tree, m, k]
                factors[0, 0, k] -= background[tree, m] * weights[tree, m, k]
        polynomial.add_values(trees, tree, terms, background[tree], x, factors, np.zeros(1, np.int64), out)


@kernel
def _add_offsets(
    starts: np.ndarray,
    offsets: np.ndarray,
    means: np.ndarray,
    slot_starts: np.ndarray,
    columns: np.ndarray,
    slots: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add to `out` (n, columns, outputs) how each category's offset differs from the background's mean one."""
    for row in range(len(out)):
        for c, column in enumerate(columns):
            at = starts[c] + slots[c, row] - slot_starts[c]
            for k in range(out.shape[2]):
                out[row, column, k] += (offsets[at, k] if at < starts[c + 1] else 0.0) - means[c, k]


class Explainer:
    """Explains soft trees, and any pair terms beside them, against a background of rows.

    `background` has only means over those rows: `gate_means` (trees, monomials), `offset_means` (category columns,
    outputs), `added_means` for any exposure and offset, and what `PairExplainer` takes.
    """

    def __init__(
        self, trees: Any, pairs: PairTerms | None, encoder: Encoder, background: dict[str, np.ndarray]
    ) -> None:
        self.trees, self.pairs, self.encoder, self.background = trees, pairs, encoder, background
        self.gate_means, self.offset_means = background["gate_means"], background["offset_means"]
        self.gate_columns = encoder.feature_columns[trees.feature]
        self._categories = np.array(encoder.categories, np.int64)
        self.added_means = dict(zip(encoder.offset_columns, background.get("added_means", ()), strict=True))
        of_pairs = {name: array for name, array in background.items() if name.startswith("pair_")}
        self.pair_explainer = PairExplainer(pairs, encoder, **of_pairs) if pairs else None

    @classmethod
    def against(
        cls, trees: Any, pairs: PairTerms | None, encoder: Encoder, rows: Rows, weights: np.ndarray
    ) -> "Explainer":
        own = rows.slots - encoder.vocabulary.starts[:-1, None]
        offsets = [np.average(trees.column_offsets(c, slots), axis=0, weights=weights) for c, slots in enumerate(own)]
        background = {
            "gate_means": polynomial.background_means(trees.trees, encoder.transform(rows), weights),
            "offset_means": np.reshape(offsets, (len(own), len(trees.bias))),
        }
        if encoder.offset_columns:
            # An exposure of zero has no logarithm, so such rows have no part in its mean.
            added = np.array([encoder.offsets(rows, column) for column in encoder.offset_columns])
            counted = weights * np.isfinite(added)
            background["added_means"] = (np.where(counted, added, 0) * counted).sum(axis=1) / (
                counted.sum(axis=1) + 1e-300
            )
        return cls(trees, pairs, encoder, background | (background_of(pairs, encoder, rows, weights) if pairs else {}))

    @property
    def pair_columns(self) -> list[tuple[int, ...]]:
        return [tuple(columns) for columns in self.pairs.columns.tolist()] if self.pairs else []

    @cached_property
    def interacting(self) -> list[tuple[int, ...]]:
        """Each set of columns that one tree or one pair term reads."""
        return sorted({tuple(np.unique(columns).tolist()) for columns in self.gate_columns} | {*self.pair_columns})

    @cached_property
    def weights(self) -> np.ndarray:
        return polynomial.weights(self.trees)

    @cached_property
    def tree_means(self) -> np.ndarray:
        return np.asarray(np.einsum("tm,tmk->tk", self.gate_means, self.weights))

    @property
    def base(self) -> np.ndarray:
        """The background's mean score (outputs,)."""
        of_trees = np.asarray(self.trees.bias + self.tree_means.sum(axis=0) + self.offset_means.sum(axis=0))
        of_trees = of_trees + sum(self.added_means.values())
        return of_trees + self.pair_explainer.base if self.pair_explainer else of_trees

    def _offsets(self, column: int, rows: Rows) -> np.ndarray:
        c = self.encoder.position[column]
        return np.asarray(
            self.trees.column_offsets(c, rows.slots[c] - self.encoder.vocabulary.starts[c]) - self.offset_means[c]
        )

    def _run(self, function: Callable[..., None], by_gate: np.ndarray, rows: Rows, width: int) -> np.ndarray:
        size, outputs = rows.numbers.shape[1], len(self.trees.bias)
        out = np.empty((size, width, outputs))
        model = self.trees.trees, polynomial.monomials(self.trees.depth), by_gate, self.weights, self.gate_means

        def run(span: tuple[int, int]) -> None:
            x = polynomial.in_blocks(self.encoder.transform(rows.take(slice(*span))))
            blocks = np.zeros((len(x), width, outputs, BLOCK))
            function(*model, x, blocks)
            out[slice(*span)] = blocks.transpose(0, 3, 1, 2).reshape(-1, width, outputs)[: span[1] - span[0]]

        # Each span works the polynomials out afresh, so spans are long. Every thread gets as many of them.
        count = threads() * max(1, math.ceil(size / threads() / 4096))
        in_threads(run, spans(size, max(512, math.ceil(size / count))))
        return out

    @cached_property
    def _credit_table(self) -> one_row.Credits:
        def by_tree() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            terms = polynomial.monomials(self.trees.depth)
            for columns, weights, means in zip(self.gate_columns, self.weights, self.gate_means, strict=True):
                own, players = np.unique(columns, return_inverse=True)
                factors = np.empty((len(weights), len(own), weights.shape[1]))
                _credits(terms, players, weights, means, factors)
                yield own, factors

        return one_row.Credits.of(by_tree())

    def shapley(self, rows: Rows) -> np.ndarray:
        """(n, columns, outputs); with `base` they add up to the score."""
        if rows.numbers.shape[1] == 1 and self.weights.size <= one_row.MOST_CELLS:
            out = np.zeros((1, len(self.encoder.columns), len(self.trees.bias)))
            one_row.add_shapley(
                self._credit_table, openings(self.trees.trees, self.encoder.transform(rows)[:, 0]), out[0]
            )
        else:
            out = self._run(_shapley, self.gate_columns, rows, len(self.encoder.columns))
        starts, slot_starts = self.trees.offset_starts, self.encoder.vocabulary.starts
        _add_offsets(starts, self.trees.offsets, self.offset_means, slot_starts, self._categories, rows.slots, out)
        for column, mean in self.added_means.items():
            out[:, column, 0] = self.encoder.offsets(rows, column) - mean
        if self.pair_explainer:
            self.pair_explainer.add_shapley(rows, out)
        return out

    def dependence(self, columns: list[int], rows: Rows) -> np.ndarray:
        """(n, outputs): the mean score when these columns come from the rows and all others from the background,
        less `base`."""
        out = self._run(_dependence, np.isin(self.gate_columns, columns), rows, 1)[:, 0]
        for column in set(columns).intersection(self.encoder.categories):
            out += self._offsets(column, rows)
        for column in set(columns).intersection(self.added_means):
            out[:, 0] += self.encoder.offsets(rows, column) - self.added_means[column]
        if self.pair_explainer:
            self.pair_explainer.add_dependence(columns, rows, out)
        return out

    def term(self, columns: list[int], rows: Rows) -> np.ndarray:
        """(n, outputs): the base for no columns, one column's effect, or what two do beyond their own effects."""
        if not columns:
            return np.tile(self.base, (rows.numbers.shape[1], 1))
        alone = [self.dependence([column], rows) for column in columns]
        return alone[0] if len(columns) == 1 else self.dependence(columns, rows) - alone[0] - alone[1]
