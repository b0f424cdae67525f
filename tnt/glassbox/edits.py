"""Editing a glass box. An edit takes parts out of the terms, and puts trees and amounts in.

A curve or a map is what `Model.terms` gives against the rows of the edit, which become the new background.
"""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from tnt import registry
from tnt.errors import InputError, InputWarning, shown
from tnt.explain import phrases
from tnt.explain.explainer import Explainer
from tnt.explain.perturbation import probes
from tnt.features.encoder import LARGEST, Encoder, Rows
from tnt.features.values import bind
from tnt.soft_trees import algebra
from tnt.soft_trees.algebra import Node, scaled
from tnt.terms import curves
from tnt.terms.addends import Columns
from tnt.terms.amounts import Amounts
from tnt.terms.base import Term, of_kind
from tnt.terms.codes import number_feature
from tnt.terms.expressions import Gated
from tnt.terms.trees import TreeSum

_BACKGROUND_ROWS, _MOST_KNOTS, _DEEPEST = 5000, 200, 7


def isotonic(levels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The nearest levels that never fall, by pooling adjacent violators."""
    pools: list[tuple[float, float, int]] = []  # Each has its mean, its weight and its length.
    for level, weight in zip(levels.tolist(), weights.tolist(), strict=True):
        length = 1
        while pools and pools[-1][0] > level:
            mean, theirs, more = pools.pop()
            level, weight, length = (mean * theirs + level * weight) / (theirs + weight), theirs + weight, length + more
        pools.append((level, weight, length))
    return np.repeat([pool[0] for pool in pools], [pool[2] for pool in pools])


@dataclass(frozen=True)
class Editor:
    """Each edit gives a new editor."""

    explainer: Explainer  # It has the model as it now is.
    rows: Rows
    weights: np.ndarray
    edits: tuple[str, ...] = ()  # What has been done, in words.

    @classmethod
    def of(cls, explainer: Explainer, rows: Rows, weights: np.ndarray) -> "Editor":
        sample = np.random.default_rng(0).permutation(len(weights))[:_BACKGROUND_ROWS]
        return cls(explainer, rows.take(sample), weights[sample] + 1e-12).of_terms(explainer.bias, explainer.terms)

    @property
    def _encoder(self) -> Encoder:
        return self.explainer.encoder

    def of_terms(self, bias: np.ndarray, terms: tuple[Term, ...]) -> "Editor":
        return replace(self, explainer=Explainer.against(bias, terms, self._encoder, self.rows, self.weights))

    def _shifted(self, by: np.ndarray) -> "Editor":
        return self.of_terms(self.explainer.bias + by, self.explainer.terms)

    def _recorded(self, text: str) -> "Editor":
        return replace(self, edits=(*self.edits, text))

    def _changed(
        self, dropped: Collection[Columns], nodes: list[Node], by_slot: Sequence[tuple[int, np.ndarray]] = ()
    ) -> "Editor":
        """Without these sets of columns, and with these trees and these amounts for category columns' slots."""
        if max(map(algebra.depth_of, nodes), default=0) > _DEEPEST:
            raise InputError(f"This edit needs trees deeper than {_DEEPEST}. Train with a lower student.depth.")
        kept = tuple(filter(None, (term.without(self._encoder, dropped) for term in self.explainer.terms)))
        earlier, amounts = of_kind(kept, TreeSum), of_kind(kept, Amounts)
        assert earlier and amounts
        nodes = [*curves.as_nodes(Gated(earlier.trees), self._encoder), *nodes]
        trees, constant = algebra.packed(nodes, len(self.explainer.bias))
        for column, added in by_slot:
            amounts = amounts.plus(self._encoder.position[column], added)
        by_kind = {term.kind: term for term in (*kept, TreeSum(trees), amounts)}
        return self.of_terms(self.explainer.bias + constant, tuple(by_kind.values()))

    def _columns(self, names: list[str]) -> Columns:
        known = self._encoder.names
        columns = tuple(sorted({known.index(bind(str(name), known, "The edit's column")) for name in names}))
        if columns not in self.explainer.curves_and_maps or len(columns) != len(names):
            raise InputError(
                f"The model has no term for {' and '.join(map(shown, names))}. `model.terms()` lists its terms."
            )
        if columns[0] in self._encoder.offset_columns:
            raise InputError(f"Column {shown(names[0])} is an exposure or an offset, which cannot be edited.")
        return columns

    def _curve_as_nodes(self, column: int, only_of_pairs: bool = False) -> list[Node]:
        """A number's curve, or the part of it that comes from its pairs, up to a constant."""
        addends = [each for each in self.explainer.addends if column in each.columns]
        addends = [each for each in addends if len(each.columns) == 2] if only_of_pairs else addends
        return [node for each in addends for node in curves.as_nodes(each.alone[column], self._encoder)]

    def _curve_at(self, column: int, values: np.ndarray) -> np.ndarray:
        return self.explainer.term([column], probes(self._encoder, {column: values}))

    def _ordinary_values(self, column: int) -> tuple[np.ndarray, np.ndarray]:
        values = self.rows.numbers[self._encoder.position[column]]
        is_ordinary = (np.abs(values) < LARGEST) & ~np.isin(values, self._encoder.columns[column].special)
        return values[is_ordinary], self.weights[is_ordinary]

    def add(self, term: Term) -> "Editor":
        """A term of a kind that the model does not have yet."""
        if term.kind not in registry.TERMS:
            raise InputError(f"A term of the kind {shown(term.kind)} could not be loaded. Add it to registry.TERMS.")
        if any(term.kind == each.kind for each in self.explainer.terms):
            raise InputError(f"The model has a term of the kind {shown(term.kind)} already, and can have only one.")
        return self.of_terms(self.explainer.bias, (*self.explainer.terms, term))._recorded(f"Added {term.describe()}")

    def drop(self, names: list[str]) -> "Editor":
        """A pair's map, or a column's curve with all of its maps. The mean score stays."""
        columns, encoder = self._columns(names), self._encoder
        dropped = [each for each in self.explainer.addends if set(columns) <= set(each.columns)]
        nodes, by_slot = [], []
        # What a pair does through a column that stays becomes a part of that column's curve.
        for column, alone in (each for addend in dropped for each in addend.alone.items()):
            if (column,) == columns:
                continue
            if column in encoder.categories:
                slots = np.arange(np.diff(encoder.vocabulary.starts)[encoder.position[column]])
                by_slot.append((column, alone.values(encoder, probes(encoder, {column: slots}))))
            else:
                nodes += curves.as_nodes(alone, encoder)
        editor = self._changed({each.columns for each in dropped}, nodes, by_slot)
        text = f"Dropped {'the pair ' * (len(columns) == 2)}{' and '.join(encoder.names[i] for i in columns)}"
        return editor._shifted(self.explainer.base - editor.explainer.base)._recorded(text)

    def flatten(self, name: str, low: Any, high: Any) -> "Editor":
        """From `low` to `high`, both included, the curve takes its mean there. No other row's score changes."""
        (column,), encoder = self._columns([name]), self._encoder
        about, outputs = encoder.columns[column], len(self.explainer.bias)
        if not about.is_ordered:
            raise InputError(f"Only a number or a date has a range to flatten, and {shown(name)} is a {about.kind}.")
        ends = [about.read(pa.array([None if end is None else str(end)], pa.string()))[0] for end in (low, high)]
        first, last = np.clip(np.where(np.isnan(ends), [-LARGEST, LARGEST], ends), -LARGEST, LARGEST).tolist()
        values, weights = self._ordinary_values(column)
        inside = (values >= first) & (values <= last)
        if not inside.any():
            raise InputError(
                f"No row has {shown(name)} from {low} to {high}. Give the lower end first, within the data."
            )
        feature = encoder.features.index(number_feature(encoder, column))
        in_range = [algebra.within(node, feature, first, last) for node in self._curve_as_nodes(column)]
        curve = Gated(algebra.packed(in_range, outputs)[0])
        levels = curve.values(encoder, probes(encoder, {column: values[inside]}))
        # Inside the range, the correction is the curve's mean there less the curve.
        correction = curves.as_nodes(curve * -1.0 + np.average(levels, axis=0, weights=weights[inside]), encoder)
        added: list[Node] = [curves.above(feature, first, node, outputs, inclusive=True) for node in correction]
        added += [curves.above(feature, last, scaled(node, -1), outputs) for node in correction if last < LARGEST]
        bounds = [(word, end) for word, end in (("from", first), ("up to", last)) if abs(end) < LARGEST]
        words = "".join(f" {word} {phrases.value_text(about, end)}" for word, end in bounds)
        return self._changed((), added)._recorded(f"Flattened {about.name}{words}")

    def make_monotone(self, name: str, direction: int, summary: dict[str, Any]) -> "Editor":
        """The curve becomes the nearest one that only rises (1) or falls (-1). Missing and special values stay."""
        (column,), encoder = self._columns([name]), self._encoder
        about = encoder.columns[column]
        if direction not in (-1, 1):
            raise InputError(
                f"The direction of {shown(name)} must be 1 for rising or -1 for falling, not {shown(direction)}."
            )
        if about.kind != "number" or len(self.explainer.bias) > 1 or not len(self._ordinary_values(column)[0]):
            raise InputError(f"Column {shown(name)} cannot be made monotone: that takes numbers, and one output.")
        values, weights = self._ordinary_values(column)
        quantiles = np.quantile(values, np.linspace(0, 1, _MOST_KNOTS), method="lower")
        knots = np.setdiff1d(np.union1d(quantiles, summary["columns"][column]["grid"]), about.special)
        masses = np.bincount(np.searchsorted(knots, values), weights, len(knots)) + 1e-6 * weights.sum()
        levels = direction * isotonic(direction * self._curve_at(column, knots)[:, 0], masses)[:, None]
        apart = self._curve_at(column, np.array([*about.special, np.nan]))
        shared = [scaled(node, -1) for node in self._curve_as_nodes(column, only_of_pairs=True)]
        editor = self._changed({(column,)}, [*shared, *curves.curve(encoder, column, knots, levels, apart)])
        if shared:
            text = f"The curve of {shown(name)} is now monotone, but its pairs may not be. Drop them for a guarantee."
            warnings.warn(text, InputWarning, stacklevel=3)
        # What was taken out was the curve only up to a constant. A row that lacks the value must score as it did.
        before, after = (each.explainer.base + each._curve_at(column, np.array([np.nan]))[0] for each in (self, editor))
        return editor._shifted(before - after)._recorded(f"Made {about.name} {'rise' if direction > 0 else 'fall'}")
