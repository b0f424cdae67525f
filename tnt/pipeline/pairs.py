"""The end of the student stage: adding pair terms to the trees, where validation rows show that they help."""

import dataclasses
import itertools
import time
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from tnt.features.encoder import Encoder
from tnt.pairs import fitting, screening, svd, tables
from tnt.pairs.fitting import Candidate
from tnt.pairs.screening import Proposal
from tnt.pipeline import configuration
from tnt.pipeline.boosting import Pairs
from tnt.pipeline.pair_rows import Samples, Store, code_counts, edges_of, usable_columns, write_rows
from tnt.pipeline.preparation.encode import Encoded
from tnt.pipeline.prepare import Prepared
from tnt.pipeline.warm import merging
from tnt.plan import Limit, Omission
from tnt.runtime import shards, storage
from tnt.runtime.clock import share_until
from tnt.runtime.engine import Engine, deal
from tnt.runtime.run import Run, Shared
from tnt.runtime.shards import Shard
from tnt.student.trees import ScaledTrees
from tnt.terms.pairs import RANK, PairTerm, PairTerms

_FEWEST_WEAK_PAIRS = 6
_FITTED_CELLS = 3_200_000  # Rows times pairs, so that the features of many pairs fit in a task's memory.
_MOST_COLUMNS, _MOST_FACTORED_COLUMNS = 40, 12


class FittedPairs(NamedTuple):
    """The model is the trees and the vectors times their factors, plus `shift`, plus the terms.

    Only the terms are in the user's units.
    """

    terms: PairTerms  # They hold only training rows, so validation rows can measure them.
    tree_factor: float = 1.0
    vector_factor: float = 1.0
    shift: np.ndarray | float = 0.0
    recounted: PairTerms | None = None  # The same terms, which hold the validation rows too.
    caught_up: PairTerms | None = None  # The same again, with all the rows that the run is to catch up on.
    limits: tuple[Limit, ...] = ()

    def adjusted(self, trees: ScaledTrees) -> ScaledTrees:
        factor = self.tree_factor
        amounts = None if trees.amounts is None else factor * trees.amounts
        return trees._replace(leaves=factor * trees.leaves, bias=factor * trees.bias + self.shift, amounts=amounts)


def fit_pairs(run: Run, prepared: Prepared, trees: ScaledTrees, allowed: Pairs, folder: str) -> FittedPairs | None:
    """None if the model is to have no pair terms. If any pairs are `allowed`, no others are tried.

    An update keeps its model's terms, and adds to each what the new rows show.
    """
    encoded, earlier = prepared.encoded, prepared.encoded.earlier_pairs()
    if not run.plan.pairs:
        return FittedPairs(earlier) if earlier else None
    if not earlier:
        return _search(run, encoded, trees, allowed, folder)
    found = _search(run, encoded, trees, tuple(term.columns for term in earlier.each()), f"{folder}/more")
    if found is None:
        return FittedPairs(earlier)
    return found._replace(terms=merging.added_pairs(earlier, found.terms, run.plan.pairs.most_cells))


def _columns(run: Run, encoded: Encoded, trees: ScaledTrees) -> list[int]:
    """Categories come first, since a pair of them can matter where neither does alone. Then the most used others."""
    encoder = encoded.encoding.get().encoder
    gates = np.bincount(encoder.feature_columns[trees.feature].ravel(), minlength=len(encoder.columns))
    ranked = sorted(usable_columns(run, encoded), key=lambda i: (encoder.columns[i].kind != "category", -gates[i]))
    return ranked[:_MOST_COLUMNS]


def _pairs_of(columns: list[int], allowed: Pairs) -> list[tuple[int, int]]:
    """Those of the first columns come first, in case a deadline or a limit ends the list."""
    pairs = [(min(a, b), max(a, b)) for i, b in enumerate(columns) for a in columns[:i]]
    return [pair for pair in pairs if pair in allowed or not allowed]


@dataclass(frozen=True)
class _Search:
    """Goes to tasks."""

    store: Store
    samples: Samples
    edges: dict[int, np.ndarray]  # Of each column that takes part, the most used first.
    most_cells: int
    deadline: float  # No pair is begun after it.

    def from_prior(self, encoded: Encoded) -> "_Search":
        """Its terms are fitted without the trees' scores, and are blended with those afterwards."""
        return dataclasses.replace(self, store=dataclasses.replace(self.store, prior=encoded.labels.prior))

    def propose(self, engine: Engine, encoder: Encoder, allowed: Pairs) -> list[Proposal]:
        """The pairs that pass a test, the clearest first."""
        columns, deadline = list(self.edges), share_until(self.deadline, 0.5)
        sizes = {column: len(encoder.vocabulary.values(encoder.position[column])) for column in encoder.categories}
        factored = set(sorted(columns, key=lambda column: -sizes.get(column, 0))[:_MOST_FACTORED_COLUMNS])

        def screen(pairs: list[tuple[int, int]]) -> list[Proposal]:
            return screening.screen(self.store.read(self.samples.fitted, columns), pairs, factored, deadline)

        found = engine.map(screen, deal(_pairs_of(columns, allowed), engine.slots))
        return sorted(itertools.chain(*found), key=lambda each: (-each.z, each.columns))

    def _candidate(self, counted: list[Shard], proposal: Proposal, proposals: int, fitted_rows: int) -> Candidate:
        pair, rows = proposal.columns, self.store.read(counted, list(proposal.columns))
        table = tables.count(rows, pair, fitted_rows, self.most_cells // proposals)
        vectors = svd.factorize(rows, pair, proposal.matrix, fitted_rows) if proposal.matrix else None
        return Candidate(pair, np.stack([self.edges[column] for column in pair]), table, vectors)

    def attempt(self, engine: Engine, proposals: list[Proposal], are_weak: bool = False) -> "_Attempt | None":
        """One task counts and factorizes each pair. Their features are large, so a task weighs them, not the driver."""
        if not proposals or time.time() > self.deadline:
            return None
        fitted = shards.heads(self.samples.fitted, _FITTED_CELLS // len(proposals))

        def describe(proposal: Proposal) -> Shared[Candidate] | None:
            if time.time() > self.deadline:
                return None
            rows = sum(shard.rows for shard in fitted)
            candidate = self._candidate(self.samples.counted, proposal, len(proposals), rows)
            return Shared.write("{}/_{}-{}.safetensors".format(self.store.folder, *proposal.columns), candidate)

        def combine(candidates: list[Shared[Candidate]]) -> fitting.PairFit | None:
            train, validation = self.store.read(fitted, []), self.store.read(self.samples.validation, list(self.edges))
            return fitting.fit(train, validation, [each.read() for each in candidates], are_weak)

        described = [each for each in engine.map(describe, proposals) if each]
        fit = engine.map(combine, [described])[0] if described else None
        return fit and _Attempt(self, proposals, fit)

    def recounted(
        self, engine: Engine, proposals: list[Proposal], fit: fitting.PairFit, more: list[Shard]
    ) -> list[PairTerm]:
        """Every choice and weight stays. Only the tables and vectors are made again, with these rows too."""
        by_pair, counted = {each.columns: each for each in proposals}, self.samples.counted + more

        def term(chosen: tuple[Proposal, np.ndarray]) -> PairTerm:
            proposal, weights = chosen
            return self._candidate(counted, proposal, len(proposals), 0).term(self.store.task, weights)

        return engine.map(term, [(by_pair[a.columns], b) for a, b in zip(fit.terms, fit.weights, strict=True)])


class _Attempt(NamedTuple):
    search: _Search
    proposals: list[Proposal]
    fit: fitting.PairFit


def _with_weak_pairs(
    engine: Engine, search: _Search, encoded: Encoded, passed: list[Proposal], allowed: Pairs, most_terms: int
) -> _Attempt | None:
    """Many pairs of categories may each matter too little to pass a test, and yet help together."""
    categories = [column for column in search.edges if column in encoded.encoding.get().encoder.categories]
    others = [pair for pair in _pairs_of(categories, allowed) if pair not in {each.columns for each in passed}]
    if len(others) < _FEWEST_WEAK_PAIRS or len(passed) >= most_terms:
        return None
    search = search.from_prior(encoded)
    weak = search.attempt(engine, [*passed, *map(Proposal, others)][:most_terms], are_weak=True)
    # They would also gain by what single columns do, so they must beat each column paired with itself.
    singles = weak and search.attempt(engine, [Proposal((column, column)) for column in categories], are_weak=True)
    if weak and singles and not fitting.is_clearly_lower(weak.fit.losses, singles.fit.losses, least_z=1):
        return None
    return weak


def _within_room(encoded: Encoded, proposals: list[Proposal], room: int) -> list[Proposal]:
    """The clearest pairs get an SVD, as long as the model has room for so many numbers."""
    found, room = [], room - (encoded.factors.get().vectors.size if encoded.factors else 0)
    for each in proposals:
        if each.matrix:
            room -= RANK * sum(min(len(code_counts(encoded, column)), svd.MOST_CODES) for column in each.columns)
        found.append(each if room >= 0 else each._replace(matrix=None))
    return found


def _limits(run: Run, encoded: Encoded, fit: fitting.PairFit) -> tuple[Limit, ...]:
    plan, rows, found = run.plan.pairs, encoded.rows("train"), []
    assert plan
    if plan.counted_rows < rows:
        what = f"The tables of pairs are counted on {plan.counted_rows:,} rows."
        found.append(Limit(what, "time_budget" if run.settings.time_budget else "", 1 - plan.counted_rows / rows))
    if fit.left_out:
        setting = "student.pair_cells" if plan.most_cells == run.settings.student.pair_cells else "model_mb"
        what = f"The tables of pairs lack their rarest cells, since there is room for {plan.most_cells:,}."
        found.append(Limit(what, setting, fit.left_out))
    sides = {column for term in fit.terms if len(term.vectors[0]) for column in term.columns}
    if share := max((code_counts(encoded, column)[svd.MOST_CODES :].sum() / rows for column in sides), default=0):
        found.append(Limit(f"An SVD covers a column's {svd.MOST_CODES:,} most frequent values.", "", float(share)))
    return tuple(found)


def _search(run: Run, encoded: Encoded, trees: ScaledTrees, allowed: Pairs, folder: str) -> FittedPairs | None:
    plan, config, engine = run.plan.pairs, configuration.student(run.settings), run.engine
    assert plan
    edges = edges_of(encoded, _columns(run, encoded, trees))
    if len(edges) < 2:
        return None
    store = Store.of(run, encoded, folder)
    search = _Search(store, Samples.of(encoded, plan), edges, plan.most_cells, run.plan.timetable.deadline("pairs"))
    write_rows(run, encoded, trees, edges, search.samples.counted + search.samples.validation, folder)
    # A pair that has both vectors and a table counts once.
    factored = encoded.factored_pairs()
    passed = search.propose(engine, encoded.encoding.get().encoder, allowed)
    others = [each for each in passed if each.columns not in factored][config.pair_terms - len(factored) :]
    passed = [each for each in passed if each not in others]
    passed = _within_room(encoded, passed, plan.most_numbers)
    if earlier := encoded.earlier_pairs():  # A term has room for one set of vectors.
        has_vectors = {term.columns for term in earlier.each() if len(term.vectors[0])}
        passed = [each._replace(matrix=None) if each.columns in has_vectors else each for each in passed]
    attempts = [search.attempt(engine, passed)]
    # Where an SVD helps, the trees have learned a poor copy of it by heart, and their errors on those rows mislead.
    if any(each.matrix for each in passed) and not earlier:
        attempts.append(search.from_prior(encoded).attempt(engine, passed))
    if plan.tries_weak_pairs:
        attempts.append(_with_weak_pairs(engine, search, encoded, passed, allowed, config.pair_terms))
    best, found = max(filter(None, attempts), key=lambda each: each.fit.gain, default=None), None
    if is_late := time.time() > search.deadline:
        run.left_out.append(Omission("some of the search for pair terms", "its time ran out", is_for_time=True))
    if best:
        scale, (tree_factor, vector_factor) = encoded.labels.score_units[1], best.fit.factors.tolist()
        found = FittedPairs(PairTerms.joined(best.fit.terms).scaled(scale), tree_factor, vector_factor, best.fit.shift)
        found = found._replace(limits=_limits(run, encoded, best.fit))
        if plan.recounts and not is_late:
            recount, test = partial(best.search.recounted, engine, best.proposals, best.fit), encoded.split("test")
            recounted = caught_up = PairTerms.joined(recount(search.samples.validation)).scaled(scale)
            if plan.recounts_test_rows and test:
                write_rows(run, encoded, trees, edges, test, folder)
                caught_up = PairTerms.joined(recount(search.samples.validation + test)).scaled(scale)
            found = found._replace(recounted=recounted, caught_up=caught_up)
    storage.remove(folder)
    return found
