"""Editing a glass box. The result is soft trees again, so it is scored, explained and exported as any other is.

A term is what `Model.terms` gives against the rows that the edit is made with, which become the new background.
"""

import dataclasses
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tnt.errors import InputError, InputWarning, shown
from tnt.explain import phrases, summary
from tnt.explain.explainer import Explainer
from tnt.explain.pair_terms import ExplainedTerm
from tnt.features.encoder import LARGEST, Rows
from tnt.features.values import bind
from tnt.model import curves, effects, tree_algebra
from tnt.model.fitted_trees import FittedTrees
from tnt.model.parts import Parts
from tnt.model.tree_algebra import Node, marginal, nested, scaled
from tnt.terms.codes import MISSING_CODE
from tnt.terms.pairs import PairTerms

_BACKGROUND_ROWS, _MOST_KNOTS, _DEEPEST = 5000, 200, 7


@dataclass(frozen=True)
class Editor:
    """Each edit gives a new editor."""

    parts: Parts
    rows: Rows
    weights: np.ndarray

    @classmethod
    def of(cls, parts: Parts, rows: Rows, weights: np.ndarray) -> "Editor":
        explainer = parts.glass_box("can be edited")
        sample = np.random.default_rng(0).permutation(len(weights))[:_BACKGROUND_ROWS]
        return cls(parts, rows.take(sample), weights[sample] + 1e-12)._with(explainer.trees, explainer.pairs)

    @property
    def _explainer(self) -> Explainer:
        return self.parts.exact_explainer()

    def _with(self, trees: FittedTrees, pairs: PairTerms | None) -> "Editor":
        explainer = Explainer.against(trees, pairs, self.parts.encoder, self.rows, self.weights)
        predictor = trees.additive(pairs)
        return dataclasses.replace(
            self, parts=dataclasses.replace(self.parts, predictor=predictor, explainer=explainer)
        )

    def _replacing(self, removed: list[int], added: list[Node], like: FittedTrees | None = None) -> FittedTrees:
        trees = self._explainer.trees
        kept = [nested(trees, tree) for tree in sorted(set(range(len(trees.leaves))) - set(removed))]
        if max(map(tree_algebra.depth_of, added), default=0) > _DEEPEST:
            raise InputError(f"This edit needs trees deeper than {_DEEPEST}. Train with a lower student.depth.")
        return tree_algebra.packed([*kept, *added], like or trees)

    def _recorded(self, text: str) -> "Editor":
        about = self.parts.summary | {"edits": [*self.parts.summary.get("edits", ()), text]}
        return dataclasses.replace(self, parts=dataclasses.replace(self.parts, summary=about))

    def finished(self) -> Parts:
        parts = self.parts
        scores = summary.score_of(parts.task, parts.scores(self.rows))
        about = summary.of_background(self._explainer, self.rows, self.weights, "of the editor's") | summary.of_scores(
            scores
        )
        return dataclasses.replace(parts, summary=parts.summary | about)

    def _term(self, names: list[str]) -> tuple[int, ...]:
        known = self.parts.encoder.names
        columns = tuple(sorted({known.index(bind(str(name), known, "The edit's column")) for name in names}))
        if columns not in effects.term_columns(self.parts) or len(columns) != len(names):
            raise InputError(
                f"The model has no term for {' and '.join(map(shown, names))}. `model.terms()` lists its terms."
            )
        if columns[0] in self.parts.encoder.offset_columns:
            raise InputError(f"Column {shown(names[0])} is an exposure or an offset, which cannot be edited.")
        return columns

    def _trees_on(self, column: int) -> tuple[list[int], list[int]]:
        """Those that read only this column, and those that read it and another."""
        reads = self._explainer.gate_columns == column
        return np.flatnonzero(reads.all(axis=1)).tolist(), np.flatnonzero(
            reads.any(axis=1) & ~reads.all(axis=1)
        ).tolist()

    def _pair_terms(self) -> list[ExplainedTerm]:
        return self._explainer.pair_explainer.terms if self._explainer.pair_explainer else []

    def _staircase(self, term: ExplainedTerm, side: int) -> list[Node]:
        """What a pair term does through one of its columns alone, which is a number or a date."""
        column, edges = term.term.columns[side], term.term.edges[side][np.isfinite(term.term.edges[side])]
        apart = np.append(np.searchsorted(edges, self.parts.encoder.columns[column].special), MISSING_CODE)
        levels = term.alone(side, np.arange(len(edges) + 1))
        return curves.curve(self.parts.encoder, column, edges, levels, term.alone(side, apart))

    def _shared_curve(self, column: int) -> list[Node]:
        """The part of a number's curve that comes from its pairs, up to a constant."""
        nodes = [node for tree in self._trees_on(column)[1] for node in marginal(self._explainer, tree, column)]
        for each in (each for each in self._pair_terms() if column in each.term.columns):
            nodes += self._staircase(each, each.term.columns.index(column))
        return nodes

    def _without_pairs(self, pairs: set[tuple[int, ...]]) -> "Editor":
        """What such a pair does through each of its columns alone stays, as part of that column's curve."""
        explainer, encoder = self._explainer, self.parts.encoder
        removed, added = [], list[Node]()
        for tree, own in enumerate(explainer.gate_columns):
            if (columns := tuple(np.unique(own).tolist())) in pairs:
                removed.append(tree)
                added += [*marginal(explainer, tree, columns[0]), *marginal(explainer, tree, columns[1])]
                added.append(-explainer.tree_means[tree])
        offsets = np.split(explainer.trees.offsets, explainer.trees.offset_starts[1:-1])
        for each in (each for each in self._pair_terms() if each.term.columns in pairs):
            added.append(-each.mean)
            for side, column in enumerate(each.term.columns):
                if column not in encoder.categories:
                    added += self._staircase(each, side)
                    continue
                position = encoder.position[column]
                slots = np.arange(np.diff(encoder.vocabulary.starts)[position])
                own = np.pad(offsets[position], [(0, len(slots) - len(offsets[position])), (0, 0)])
                offsets[position] = own + each.alone(side, slots)
        starts = np.cumsum([0, *map(len, offsets[: len(encoder.categories)])])
        like = explainer.trees._replace(offset_starts=starts, offsets=np.concatenate(offsets))
        kept = [each.term for each in self._pair_terms() if each.term.columns not in pairs]
        return self._with(self._replacing(removed, added, like), PairTerms.joined(kept) if kept else None)

    def _without_curve(self, column: int) -> "Editor":
        explainer, own = self._explainer, self._trees_on(column)[0]
        added, offsets = list[Node](explainer.tree_means[own]), explainer.trees.offsets.copy()
        if column in self.parts.encoder.categories:
            position = self.parts.encoder.position[column]
            offsets[slice(*explainer.trees.offset_starts[position : position + 2])] = 0
            added.append(explainer.offset_means[position])
        return self._with(self._replacing(own, added, explainer.trees._replace(offsets=offsets)), explainer.pairs)

    def drop(self, names: list[str]) -> "Editor":
        """A pair's map, or a column's curve with all of its maps. The mean score stays."""
        columns = self._term(names)
        pairs = {each for each in self._explainer.interacting if len(set(each)) == 2 and set(columns) <= set(each)}
        editor = self._without_pairs(pairs)
        editor = editor._without_curve(columns[0]) if len(columns) == 1 else editor
        trees = editor._explainer.trees  # A map's own mean is zero only if its columns are independent.
        editor = editor._with(
            trees._replace(bias=trees.bias + self._explainer.base - editor._explainer.base), editor._explainer.pairs
        )
        dropped = " and ".join(self.parts.encoder.names[i] for i in columns)
        return editor._recorded(f"Dropped {'the pair ' * (len(columns) == 2)}{dropped}")

    def _curve_at(self, column: int, values: np.ndarray) -> np.ndarray:
        return self._explainer.term([column], effects.probes(self.parts.encoder, {column: values}))

    def _ordinary_values(self, column: int) -> tuple[np.ndarray, np.ndarray]:
        values = self.rows.numbers[self.parts.encoder.position[column]]
        is_ordinary = (np.abs(values) < LARGEST) & ~np.isin(values, self.parts.encoder.columns[column].special)
        return values[is_ordinary], self.weights[is_ordinary]

    def flatten(self, name: str, low: Any, high: Any) -> "Editor":
        """From `low` to `high`, both included, the curve takes its mean there. No other row's score changes."""
        (column,), explainer = self._term([name]), self._explainer
        about, outputs = self.parts.encoder.columns[column], len(explainer.base)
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
        nodes = [*(nested(explainer.trees, tree) for tree in self._trees_on(column)[0]), *self._shared_curve(column)]
        feature, blank = (
            curves.value_feature(self.parts.encoder, column),
            tree_algebra.without_constants(explainer.trees),
        )
        # Inside the range, the correction is the curve's mean there less the curve.
        opposite = tree_algebra.packed(
            [scaled(tree_algebra.within(node, feature, first, last), -1) for node in nodes], blank
        )
        probes = effects.probes(self.parts.encoder, {column: values[inside]})
        mean = np.average(opposite.additive().scores(self.parts.encoder, probes), axis=0, weights=weights[inside])
        correction = [opposite.bias - mean, *(nested(opposite, tree) for tree in range(len(opposite.leaves)))]
        added: list[Node] = [curves.above(feature, first, node, outputs, inclusive=True) for node in correction]
        added += [curves.above(feature, last, scaled(node, -1), outputs) for node in correction if last < LARGEST]
        words = (
            f" {word} {phrases.value_text(about, end)}"
            for word, end in (("from", first), ("up to", last))
            if abs(end) < LARGEST
        )
        return self._with(self._replacing([], added), explainer.pairs)._recorded(
            f"Flattened {about.name}{''.join(words)}"
        )

    def make_monotone(self, name: str, direction: int) -> "Editor":
        """The curve becomes the nearest one that only rises (1) or falls (-1). Missing and special values stay."""
        (column,), explainer, encoder = self._term([name]), self._explainer, self.parts.encoder
        about, (values, weights) = encoder.columns[column], self._ordinary_values(column)
        if direction not in (-1, 1):
            raise InputError(
                f"The direction of {shown(name)} must be 1 for rising or -1 for falling, not {shown(direction)}."
            )
        if about.kind != "number" or len(explainer.base) > 1 or not len(values):
            raise InputError(f"Column {shown(name)} cannot be made monotone: that takes numbers, and one output.")
        knots = np.union1d(
            np.quantile(values, np.linspace(0, 1, _MOST_KNOTS), method="lower"),
            self.parts.summary["columns"][column]["grid"],
        )
        knots = np.setdiff1d(knots, about.special)
        masses = np.bincount(np.searchsorted(knots, values), weights, len(knots)) + 1e-6 * weights.sum()
        levels = direction * curves.isotonic(direction * self._curve_at(column, knots)[:, 0], masses)[:, None]
        apart = self._curve_at(column, np.array([*about.special, np.nan]))
        (own, _), shared = self._trees_on(column), [scaled(node, -1) for node in self._shared_curve(column)]
        trees = self._replacing(own, [*shared, *curves.curve(encoder, column, knots, levels, apart)])
        # What was taken out was the curve only up to a constant. A row that lacks the value must score as it did.
        lacking = effects.probes(encoder, {column: np.array([np.nan])})
        trees = trees._replace(
            bias=trees.bias
            + (explainer.trees.additive().scores(encoder, lacking) - trees.additive().scores(encoder, lacking))[0, 0]
        )
        if shared:
            text = f"The curve of {shown(name)} is now monotone, but its pairs may not be. Drop them for a guarantee."
            warnings.warn(text, InputWarning, stacklevel=3)
        return self._with(trees, explainer.pairs)._recorded(f"Made {about.name} {'rise' if direction > 0 else 'fall'}")
