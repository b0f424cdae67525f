"""The end of the student stage: adding pair terms to the trees, where validation rows show that they help."""

import dataclasses
import itertools
import time
from functools import partial
from typing import NamedTuple

import numpy as np

from tnt import settings
from tnt.features.encoder import Encoder
from tnt.model.additive import Additive
from tnt.model.fitted_trees import FittedTrees
from tnt.pairs import factors, fitting, screening, tables
from tnt.pairs.fitting import Candidate
from tnt.pairs.screening import Proposal
from tnt.pipeline import configuration
from tnt.pipeline.pair_rows import Samples, Store, write_rows
from tnt.pipeline.preparation.encode import Encoded
from tnt.pipeline.preparation.labels import Labels
from tnt.runtime import shards, storage
from tnt.runtime.clock import share_until
from tnt.runtime.engine import Engine, deal
from tnt.runtime.run import Run, Shared
from tnt.runtime.shards import Shard
from tnt.terms.codes import EDGES
from tnt.terms.pairs import PairTerm, PairTerms

_FEWEST_ROWS = 1000  # With fewer training rows, the validation rows cannot tell a pair's effect from noise.
_DOMINANT_GAIN = 0.05  # The share of the validation loss that the terms must remove to be tried without the trees.
_FEWEST_WEAK_PAIRS = 6
_FITTED_CELLS = 3_200_000  # Rows times pairs, so that the features of many pairs fit in a task's memory.
_MOST_OUTPUTS = 12
_MOST_COLUMNS, _MOST_FACTORED_COLUMNS = 40, 12
Pairs = tuple[tuple[int, int], ...]


class Paired(NamedTuple):
    chosen: Additive  # Its terms hold only training rows, so validation rows can measure it.
    recounted: Additive | None  # The same terms, which hold the validation rows too.


class _Attempt(NamedTuple):
    fit: fitting.Fit
    store: Store
    proposals: list[Proposal]


def _columns(encoder: Encoder, trees: FittedTrees, excluded: set[int]) -> list[int]:
    """Categories come first, since a pair of them can matter where neither does alone. Then the most used numbers."""
    gates = np.bincount(encoder.feature_columns[trees.feature].ravel(), minlength=len(encoder.columns))
    usable = [
        i for i, each in enumerate(encoder.columns) if each.role == "input" and not (i in excluded or each.is_bag)
    ]
    usable.sort(key=lambda column: (encoder.columns[column].kind != "category", -gates[column]))
    return usable[:_MOST_COLUMNS]


def _edges(encoded: Encoded, columns: list[int]) -> dict[int, np.ndarray]:
    """A number's edges are those of its bins, merged until few are left."""
    features, merged = encoded.encoding.get().encoder.features, encoded.bins.coarsen(EDGES + 2)[1]
    own = {feature.column: merged[i, :EDGES] for i, feature in enumerate(features) if feature.kind == "value"}
    for term in earlier.each() if (earlier := encoded.earlier_pairs()) else ():
        own |= dict(zip(term.columns, term.edges, strict=True))
    return {column: own.get(column, np.full(EDGES, np.inf)) for column in columns}


def _large_categories(encoded: Encoded) -> int:
    return int((np.diff(encoded.field_starts) >= 50).sum())


def _are_possible(encoded: Encoded, config: settings.Student) -> bool:
    """Terms are built from mean residuals, so quantiles have none."""
    target = encoded.labels.target
    suits_task = target.outputs <= _MOST_OUTPUTS and (target.task.predicts_mean or target.task.has_queries)
    return bool(config.pair_terms) and suits_task and encoded.rows("train") >= _FEWEST_ROWS


def are_likely(encoded: Encoded, config: settings.Student) -> bool:
    """Whether the table is of the kind that pair terms help most, which has a few categories of many values."""
    return _are_possible(encoded, config) and 2 <= _large_categories(encoded) <= _MOST_FACTORED_COLUMNS


def pair_time_share(encoded: Encoded, config: settings.Student) -> float:
    """The share of a budget that the student keeps for its pair terms."""
    if not _are_possible(encoded, config):
        return 0.0
    return 0.55 if are_likely(encoded, config) else 0.1 if _large_categories(encoded) < 2 else 0.15


def add_pair_terms(
    run: Run,
    encoded: Encoded,
    trees: FittedTrees,
    config: settings.Student,
    folder: str,
    allowed: Pairs = (),
    recount: bool = False,
) -> Paired | None:
    """None if no pair of columns helps. `trees` and the result are in the user's units.

    If any pairs are `allowed`, no others are tried.
    """
    encoder, target = encoded.encoding.get().encoder, encoded.labels.target
    # A pair's amounts follow no order, so they could undo a monotone column's.
    columns = _columns(encoder, trees, set(configuration.monotone_columns(config, encoder.columns, target)))
    if not _are_possible(encoded, config) or len(columns) < 2:
        return None
    if run.clock.left < (6 if run.engine.is_distributed else 0.5):
        run.clock.left_out.append("the search for pair terms")
        return None
    samples = Samples.of(encoded, run.clock)
    store, edges = Store(folder, target.task, run.settings.columns.time is not None), _edges(encoded, columns)
    write_rows(run, encoded, trees, config, edges, samples.counted + samples.validation, folder)
    proposals = _propose(run.engine, store, samples, encoder, columns, allowed)[: config.pair_terms]
    if earlier := encoded.earlier_pairs():  # A term has room for one set of vectors.
        has_vectors = {term.columns for term in earlier.each() if len(term.vectors[0])}
        proposals = [each._replace(matrix=None) if each.columns in has_vectors else each for each in proposals]
    best, paired = _best_attempt(run.engine, store, samples, encoded, proposals, edges, config, allowed), None
    if is_late := time.time() > samples.deadline:
        run.clock.left_out.append("some of the search for pair terms")
    if best:
        chosen = _in_users_units(trees, best.fit, encoded.labels)
        # If not even the training rows were all counted, a few more would add nothing.
        is_worthwhile = recount and not is_late and samples.counted == encoded.split("train")
        again = _recounted(run.engine, samples, edges, config.pair_cells, best) if is_worthwhile else None
        paired = Paired(chosen, again and _in_users_units(trees, again, encoded.labels))
    storage.remove(folder)
    return paired


def _best_attempt(
    engine: Engine,
    store: Store,
    samples: Samples,
    encoded: Encoded,
    proposals: list[Proposal],
    edges: dict[int, np.ndarray],
    config: settings.Student,
    allowed: Pairs,
) -> _Attempt | None:
    """Up to three attempts, of which the validation rows choose one. `edges` has the columns, the most used first."""
    attempt = partial(_fit, engine, samples, edges, config.pair_cells)
    fits = [attempt(store, proposals, False) if proposals else None]
    # The other attempts start from the prior, not from the trees, and are blended with the trees afterwards.
    afresh = dataclasses.replace(store, prior=encoded.labels.prior)
    if fits[0] and fits[0].fit.gain > _DOMINANT_GAIN:
        # The trees will have spent themselves on a poor copy of such pairs, which terms that start from them must undo.
        fits.append(attempt(afresh, proposals, False))
    # Many pairs may each matter too little to pass a test, and yet help together.
    encoder, proposed = encoded.encoding.get().encoder, {each.columns for each in proposals}
    categories = [column for column in edges if column in encoder.categories]
    by_use = [(min(a, b), max(a, b)) for i, b in enumerate(categories) for a in categories[:i]]
    others = [Proposal(pair, 0.0, None) for pair in by_use if pair not in proposed and (pair in allowed or not allowed)]
    if len(others) >= _FEWEST_WEAK_PAIRS and len(proposals) < config.pair_terms:
        weak = attempt(afresh, [*proposals, *others][: config.pair_terms], True)
        # They would also gain by what single columns do, so they must beat each column paired with itself.
        singles = weak and attempt(afresh, [Proposal((column, column), 0.0, None) for column in categories], True)
        if weak and (not singles or fitting.is_clearly_lower(weak.fit.losses, singles.fit.losses, least_z=1)):
            fits.append(weak)
    return max(filter(None, fits), key=lambda each: each.fit.gain, default=None)


def _propose(
    engine: Engine, store: Store, samples: Samples, encoder: Encoder, columns: list[int], allowed: Pairs
) -> list[Proposal]:
    """The pairs of these columns that pass a test, the clearest first."""
    sizes = {column: len(encoder.vocabulary.values(encoder.position[column])) for column in encoder.categories}
    factored = set(sorted(columns, key=lambda column: -sizes.get(column, 0))[:_MOST_FACTORED_COLUMNS])
    # The most promising columns come first, in case a deadline ends the search.
    by_use = [(min(a, b), max(a, b)) for i, b in enumerate(columns) for a in columns[:i]]
    shares = deal([pair for pair in by_use if pair in allowed or not allowed], engine.slots)
    deadline = share_until(samples.deadline, 0.5)
    found = engine.map(
        lambda pairs: screening.screen(store.read(samples.fitted, columns), pairs, factored, deadline), shares
    )
    return sorted(itertools.chain(*found), key=lambda each: (-each.z, each.columns))


def _fit(
    engine: Engine,
    samples: Samples,
    edges: dict[int, np.ndarray],
    cells: int,
    store: Store,
    proposals: list[Proposal],
    are_weak: bool,
) -> _Attempt | None:
    """One task counts and factorizes each pair. Their features are large, so a task weighs them too, not the driver."""
    if time.time() > samples.deadline:
        return None
    fitted = shards.heads(samples.fitted, _FITTED_CELLS // len(proposals))
    fitted_rows = sum(shard.rows for shard in fitted)

    def describe(proposal: Proposal) -> Shared[Candidate] | None:
        if time.time() > samples.deadline:
            return None
        candidate = _candidate(store, samples.counted, edges, cells // len(proposals), proposal, fitted_rows)
        return Shared.write("{}/_{}-{}.safetensors".format(store.folder, *proposal.columns), candidate)

    def combine(candidates: list[Shared[Candidate]]) -> fitting.Fit | None:
        train, validation = store.read(fitted, []), store.read(samples.validation, list(edges))
        return fitting.fit(train, validation, [each.read() for each in candidates], are_weak)

    described = [each for each in engine.map(describe, proposals) if each]
    fit = engine.map(combine, [described])[0] if described else None
    return fit and _Attempt(fit, store, proposals)


def _candidate(
    store: Store, counted: list[Shard], edges: dict[int, np.ndarray], cells: int, proposal: Proposal, fitted_rows: int
) -> Candidate:
    pair, rows = proposal.columns, store.read(counted, list(proposal.columns))
    table = tables.count(rows, pair, fitted_rows, cells)
    vectors = factors.factorize(rows, pair, proposal.matrix, fitted_rows) if proposal.matrix else None
    return Candidate(pair, np.stack([edges[column] for column in pair]), table, vectors)


def _recounted(
    engine: Engine, samples: Samples, edges: dict[int, np.ndarray], cells: int, attempt: _Attempt
) -> fitting.Fit:
    """Every choice and weight stays. Only the tables and vectors are made again, with the validation rows too."""
    (fit, store, proposals), counted = attempt, samples.counted + samples.validation
    by_pair = {each.columns: each for each in proposals}

    def term(chosen: tuple[Proposal, np.ndarray]) -> PairTerm:
        proposal, weights = chosen
        return _candidate(store, counted, edges, cells // len(proposals), proposal, 0).term(store.task, weights)

    chosen = [(by_pair[each.columns], weights) for each, weights in zip(fit.terms, fit.weights, strict=True)]
    return fit._replace(terms=engine.map(term, chosen))


def _in_users_units(trees: FittedTrees, fit: fitting.Fit, labels: Labels) -> Additive:
    factor, (center, scale) = fit.tree_factor, labels.score_units
    bias = factor * (trees.bias - center) + fit.shift * scale + center
    terms = [
        term._replace(amounts=term.amounts * scale, vectors=(term.vectors[0] * scale, term.vectors[1]))
        for term in fit.terms
    ]
    scaled = trees._replace(leaves=factor * trees.leaves, offsets=factor * trees.offsets, bias=bias)
    return scaled.additive(PairTerms.joined(terms))
