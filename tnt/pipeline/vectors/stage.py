"""The terms stage. It writes every row's offset: the user's own, plus the scores of the terms that are fixed by now."""

from dataclasses import replace
from functools import partial

import numpy as np

from tnt.factors import storing
from tnt.model.fitted_trees import taken_apart
from tnt.pipeline import configuration
from tnt.pipeline.preparation.encode import Encoded
from tnt.pipeline.prepare import Prepared
from tnt.pipeline.vectors import search, updating
from tnt.pipeline.warm import carried_over, merging, pair_vectors
from tnt.pipeline.warm.earlier import Earlier
from tnt.runtime import shards, storage
from tnt.runtime.progress import Update
from tnt.runtime.run import Run, Shared
from tnt.runtime.shards import Shard
from tnt.terms.base import Term, of_kind
from tnt.terms.factors import Factors
from tnt.terms.pairs import PairTerms


def fit_terms(run: Run, prepared: Prepared) -> Prepared:
    """The same rows, with the terms that the teacher and the student are to start from."""
    encoded, earlier, config = prepared.encoded, prepared.earlier, configuration.student(run.settings)
    has_earlier_terms = earlier and taken_apart(earlier.model.parts.predictor)[1]
    if not (run.plan.vectors or has_earlier_terms or "offset" in encoded.labels.context):
        return prepared
    depends_on = (
        run.plan.vectors,
        run.plan.pairs,
        config.pair_terms,
        config.pairs,
        sorted(config.monotone),
        config.alpha,
    )
    compute = partial(_carry_over, run, encoded, earlier) if earlier else partial(_search, run, encoded)
    return replace(prepared, encoded=run.stage("terms", depends_on, compute))


def _write_offsets(run: Run, encoded: Encoded, terms: list[Term], folder: str) -> Encoded:
    shared, labels = Shared.write(f"{folder}/_terms.safetensors", terms), encoded.labels

    def write(shard: Shard) -> None:
        encoding = encoded.encoding.get()
        table, rows = encoding.read(shard)
        scores = np.zeros((len(table), labels.target.outputs if shared.get() else 1))
        for term in shared.get():
            term.add_scores(encoding.encoder, rows, scores)
        offsets = scores / labels.score_units[1] + labels.context_of(table).get("offset", 0)
        shards.write(shard.path(folder), {"offset": offsets.astype(np.float32)})

    run.engine.map(write, encoded.shards)
    return encoded.with_offsets()


def _search(run: Run, encoded: Encoded, folder: str, update: Update) -> Encoded:
    if "offset" in encoded.labels.context:
        _write_offsets(run, encoded, [], folder)
    edges = search.candidate_edges(run, encoded) if run.plan.vectors else {}
    if len(edges) < 2:
        return encoded
    encoded, found = search.find_stars(run, encoded, edges, folder, update)
    storage.remove(f"{folder}/rows")
    if not found:
        return encoded
    stars, recounted, _ = map(list, zip(*found, strict=True))
    scale, plan = encoded.labels.score_units[1], run.plan.vectors
    encoded = replace(
        encoded, factors=Shared.write(f"{folder}/_factors.safetensors", storing.as_term(stars, edges, scale))
    )
    if not (plan and plan.recounts):
        return encoded
    term = storing.as_term(recounted, edges, scale)
    return replace(encoded, recounted_factors=Shared.write(f"{folder}/_recounted.safetensors", term))


def _carry_over(run: Run, encoded: Encoded, earlier: Earlier, folder: str, _: Update) -> Encoded:
    """An update keeps its model's terms, and lets their vectors learn from the new rows."""
    parts, encoder, scale = earlier.model.parts, encoded.encoding.get().encoder, encoded.labels.score_units[1]
    terms, trees = taken_apart(parts.predictor)[1], carried_over.moved_trees(run, encoded, earlier)
    pairs, factors = of_kind(terms, PairTerms), of_kind(terms, Factors)
    pairs = pairs and merging.moved_pairs(pairs, encoder, merging.slot_maps(parts.encoder, encoder))
    stars = updating.earlier_stars(encoded, earlier, factors) if factors else []
    edges = dict(zip(factors.columns.tolist(), factors.edges, strict=True)) if factors else {}
    moved = [storing.as_term(stars, edges, scale)] if stars else []

    encoded = _write_offsets(run, encoded, [*moved, *filter(None, [pairs])], folder)
    if pairs and run.plan.pairs and len(pairs.vectors):
        pairs = pair_vectors.refined(run, encoded, earlier, pairs, trees, folder)
        _write_offsets(run, encoded, [*moved, pairs], folder)
    if pairs:
        encoded = replace(encoded, fixed_pairs=Shared.write(f"{folder}/_pairs.safetensors", pairs))
    if stars:
        stars = [
            updating.updated(run, encoded, trees, star, edges, folder) if run.plan.vectors else star for star in stars
        ]
        term = storing.as_term(stars, edges, scale)
        encoded = replace(encoded, factors=Shared.write(f"{folder}/_factors.safetensors", term))
    storage.remove(f"{folder}/rows")
    return encoded
