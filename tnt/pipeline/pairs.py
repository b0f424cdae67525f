"""The end of the student stage: adding pair terms to the trees, where validation rows show that they help."""

import math
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tnt.pairs import fitting, svd
from tnt.pairs.candidates import Candidate, within_room
from tnt.pairs.joint import JointTables
from tnt.pairs.rows import Sources
from tnt.pairs.tables import CellSums
from tnt.pipeline import configuration, pair_proposals, pair_rows
from tnt.pipeline.pair_counts import count_cells
from tnt.pipeline.pair_proposals import Proposal
from tnt.pipeline.pair_rows import Store, code_counts, column_of, write_rows
from tnt.pipeline.preparation.encode import Encoded
from tnt.pipeline.prepare import Prepared
from tnt.pipeline.warm import merging
from tnt.plan import Limit, Omission, PairSearch
from tnt.runtime import shards, storage
from tnt.runtime.clock import share_until
from tnt.runtime.engine import Engine
from tnt.runtime.run import Run, Shared
from tnt.runtime.shards import Shard
from tnt.student.trees import ScaledTrees
from tnt.terms.pairs import RANK, PairTerm, PairTerms, merged

_FITTED_CELLS = 3_200_000  # Rows times outputs times candidates, so that all their features fit in a task's memory.
_MOST_COLUMNS = 40
Made = dict[Proposal, Shared[Candidate]]


class FittedPairs(NamedTuple):
    """The model is the trees and the vectors times their factors, plus `shift`, plus the terms.

    Only the terms are in the user's units.
    """

    terms: PairTerms  # Their cells hold only training rows, so validation rows can measure them.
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


def fit_pairs(
    run: Run, prepared: Prepared, trees: ScaledTrees, allowed: Collection[Sources], folder: str
) -> FittedPairs | None:
    """None if the model is to have no pair terms. If any sets of columns are `allowed`, no others are tried.

    An update keeps its model's terms, and adds to each what the new rows show.
    """
    earlier = prepared.encoded.earlier_pairs()
    if not run.plan.pairs:
        return FittedPairs(earlier) if earlier else None
    if not earlier:
        return _search(run, prepared, trees, allowed, folder)
    found = _search(run, prepared, trees, list(map(pair_rows.sources_of, earlier.each())), f"{folder}/more")
    if found is None:
        return FittedPairs(earlier)
    return found._replace(terms=merging.added_pairs(earlier, found.terms, run.plan.pairs.most_cells))


def _columns(run: Run, encoded: Encoded, trees: ScaledTrees) -> list[int]:
    """Categories come first, since a pair of them can matter where neither does alone. Then the most used others."""
    encoder = encoded.encoding.get().encoder
    gates = np.bincount(encoder.feature_columns[trees.feature].ravel(), minlength=len(encoder.columns))
    usable = pair_rows.usable_columns(run, encoded)
    return sorted(usable, key=lambda i: (encoder.columns[i].kind != "category", -gates[i]))[:_MOST_COLUMNS]


@dataclass(frozen=True)
class _Search:
    """Goes to tasks."""

    store: Store
    plan: PairSearch
    edges: dict[int, np.ndarray]  # Of each source that takes part.
    svd_codes: int  # Of each column, the most that get a vector.

    def _rows_for(self, proposal: Proposal) -> int:
        return self.plan.joint_rows if proposal.kind == "joint" else self.plan.factored_rows

    def made(self, engine: Engine, proposals: list[Proposal], parts: list[Shard], deadline: float = math.inf) -> Made:
        """The candidates from these rows. None is begun after the deadline."""
        sets = [each.sets[0] for each in proposals if each.kind == "table"]
        counted = count_cells(engine, self.store, self.plan, parts, sets, deadline)

        def candidate(proposal: Proposal) -> Candidate:
            if proposal.kind == "table":
                return CellSums.joined([each.read() for each in counted[proposal.sets[0]]])
            # The trees have learned their own rows partly by heart, so their errors there would mislead these fits.
            sources = sorted({source for own in proposal.sets for source in own})
            rows = self.store.read_without_trees(shards.heads(parts, self._rows_for(proposal)), sources)
            if proposal.kind == "joint":
                return JointTables.fitted(rows, proposal.sets)
            return svd.factorize(rows, proposal.sets[0], proposal.kind, self.svd_codes)

        def write(job: tuple[int, Proposal]) -> Shared[Candidate] | None:
            if job[1].sets[0] not in counted if job[1].kind == "table" else time.time() > deadline:
                return None
            return Shared.write(f"{self.store.folder}/_candidate-{job[0]}.safetensors", candidate(job[1]))

        found = engine.map(write, list(enumerate(proposals)))
        return {proposal: each for proposal, each in zip(proposals, found, strict=True) if each}

    def fit(
        self, made: Made, singles: Made, validation: list[Shard], taken: set[Sources], most_terms: int
    ) -> fitting.PairFit | None:
        """The features are large, so this runs in a task."""
        rows = self.store.read(validation, list(self.edges))
        features = [each.read().features(rows) for each in made.values()]
        none = np.zeros((*rows.scores.shape, 0))
        alone = np.concatenate([none, *(each.read().features(rows) for each in singles.values())], axis=2)
        return fitting.fit(rows, features, [each.sets for each in made], alone, taken, most_terms, self.plan.least_z)

    def terms(self, job: tuple[Made, dict[Proposal, np.ndarray]]) -> tuple[PairTerms, float]:
        """The candidates times their weights, and the largest share of the rows whose cells a table had no room for."""
        made, weights = job
        found = (piece for each in weights for piece in made[each].read().pieces(self.store.task, weights[each]))
        pieces = within_room(found, self.plan.most_cells)
        terms = (
            PairTerm(
                tuple(map(column_of, each.sources)),
                np.stack([self.edges[source] for source in each.sources]),
                each.keys,
                each.amounts,
                each.vectors,
            )
            for each in pieces
        )
        return PairTerms.joined(merged(terms)), max(each.left_out for each in pieces)

    def limits(self, run: Run, encoded: Encoded, chosen: Collection[Proposal], left_out: float) -> tuple[Limit, ...]:
        plan, rows, found = self.plan, encoded.rows("train"), []
        budget = "time_budget" if run.settings.time_budget else ""
        names = {"table": "Tables of pairs are", "joint": "Weak pairs are", "positives": "An SVD is"}
        for each in {each.kind: each for each in chosen}.values():
            if (used := plan.counted_rows if each.kind == "table" else self._rows_for(each)) < rows:
                what = f"{names.get(each.kind, names['positives'])} made from {used:,} rows."
                found.append(Limit(what, budget, 1 - used / rows))
        if left_out:
            setting = "student.pair_cells" if plan.most_cells == run.settings.student.pair_cells else "model_mb"
            what = f"The tables of pairs lack their least useful cells, since there is room for {plan.most_cells:,}."
            found.append(Limit(what, setting, min(left_out, 1.0)))
        sides = {column for each in chosen if each.kind in svd.MATRICES for column in each.sets[0]}
        if share := max((code_counts(encoded, column)[self.svd_codes :].sum() / rows for column in sides), default=0):
            what = f"An SVD covers a column's {self.svd_codes:,} most frequent values."
            found.append(Limit(what, "model_mb", float(share)))
        return tuple(found)


def _svd_codes(encoded: Encoded, proposals: list[Proposal], room: int) -> int:
    """The most codes of a column for which all these SVDs have no more than `room` numbers."""
    room -= encoded.factors.get().vectors.size if encoded.factors else 0
    sides = [column for each in proposals if each.kind in svd.MATRICES for column in each.sets[0]]
    sizes = np.sort([len(code_counts(encoded, column)) for column in sides])
    # Whatever the smaller columns leave is shared evenly among the larger ones.
    shares = (room // RANK - np.cumsum(sizes) + sizes) // np.arange(len(sizes), 0, -1)
    return int(max(shares.max(initial=0), 0))


def _proposals(
    run: Run, encoded: Encoded, store: Store, sources: list[int], train: list[Shard], allowed: Collection[Sources]
) -> list[Proposal]:
    """What passes the quick tests, which get half of the time."""
    plan, most_terms = run.plan.pairs, configuration.student(run.settings).pair_terms
    assert plan
    encoder, earlier = encoded.encoding.get().encoder, encoded.earlier_pairs()
    sample, halfway = shards.heads(train, plan.screened_rows), share_until(run.plan.timetable.deadline("pairs"), 0.5)
    proposals = pair_proposals.screened(run.engine, store, plan, sample, encoder, sources, allowed, halfway)
    # A term has room for one set of vectors.
    has_vectors = {term.columns for term in earlier.each() if len(term.vectors[0])} if earlier else set()
    proposals = [each for each in proposals if each.kind == "table" or each.sets[0] not in has_vectors][:most_terms]
    if plan.tries_weak_pairs and time.time() < halfway:
        sample, categories = shards.heads(train, plan.joint_rows), [i for i in sources if i in encoder.categories]
        proposals += pair_proposals.joint_fits(run.engine, store, plan, sample, categories, allowed, most_terms)
    return proposals


def _search(
    run: Run, prepared: Prepared, trees: ScaledTrees, allowed: Collection[Sources], folder: str
) -> FittedPairs | None:
    plan, most_terms, engine = run.plan.pairs, configuration.student(run.settings).pair_terms, run.engine
    assert plan
    encoded, earlier = prepared.encoded, prepared.encoded.earlier_pairs()
    columns, deadline = _columns(run, encoded, trees), run.plan.timetable.deadline("pairs")
    edges = pair_rows.edges_of(encoded, columns)
    if plan.reads_whole_numbers:
        edges |= pair_rows.whole_numbers(encoded, columns, prepared.statistics.roles.numeric)
    if len(edges) < 2:
        return None
    store, train = Store.of(run, encoded, folder), shards.heads(encoded.split("train"), plan.counted_rows)
    validation = encoded.split("validation")
    validation = validation if plan.recounts else shards.heads(validation, plan.fitted_rows)
    write_rows(run, encoded, trees, edges, train + validation, folder)

    proposals = _proposals(run, encoded, store, list(edges), train, allowed)
    categories = [column for column in columns if column in encoded.encoding.get().encoder.categories]
    search = _Search(store, plan, edges, _svd_codes(encoded, proposals, plan.most_numbers))
    if not search.svd_codes and any(each.kind in svd.MATRICES for each in proposals):
        run.left_out.append(Omission("the SVDs of pairs", "model_mb leaves no room for their vectors"))
    proposals = [each for each in proposals if search.svd_codes or each.kind not in svd.MATRICES]
    # A table also gains by what its columns do alone, so it must do better than the same fit of single columns.
    singles = Proposal("joint", tuple((column,) for column in categories))
    made = search.made(engine, [singles] * bool(categories) + proposals, train, deadline) if proposals else {}
    alone, found = {singles: made.pop(singles)} if singles in made else {}, None
    held = shards.heads(validation, min(plan.fitted_rows, _FITTED_CELLS // len(store.prior) // max(len(made), 1)))
    taken = set() if earlier else encoded.factored_pairs()
    fit = engine.map(lambda _: search.fit(made, alone, held, taken, most_terms), [None])[0] if made else None
    if is_late := time.time() > deadline:
        run.left_out.append(Omission("some of the search for pair terms", "its time ran out", is_for_time=True))
    if fit:
        scale, weights = encoded.labels.score_units[1], {list(made)[i]: own for i, own in fit.weights.items()}

        def recounted(more: list[Shard]) -> PairTerms:
            """Every choice and weight stays. Only the candidates are made again, with these rows too."""
            again = search.made(engine, list(weights), more + train)
            return engine.map(search.terms, [(again, weights)])[0][0].scaled(scale)

        ((terms, left_out),) = engine.map(search.terms, [(made, weights)])
        limits = search.limits(run, encoded, weights, left_out)
        found = FittedPairs(terms.scaled(scale), float(fit.factors[0]), float(fit.factors[1]), fit.shift, limits=limits)
        if plan.recounts and not is_late:
            caught_up = with_validation = recounted(validation)
            if plan.recounts_test_rows and (test := encoded.split("test")):
                write_rows(run, encoded, trees, edges, test, folder)
                caught_up = recounted(test + validation)
            found = found._replace(recounted=with_validation, caught_up=caught_up)
    storage.remove(folder)
    return found
