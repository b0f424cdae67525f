"""The step of an update in which the earlier pair terms' vectors learn from the new rows."""

import numpy as np

from tnt.pairs import refining
from tnt.pairs.fitting import is_clearly_lower
from tnt.pipeline.pair_rows import Store, write_rows
from tnt.pipeline.preparation.encode import Encoded
from tnt.pipeline.warm import merging
from tnt.pipeline.warm.earlier import Earlier
from tnt.runtime import shards, storage
from tnt.runtime.run import Run, Shared
from tnt.student.trees import ScaledTrees
from tnt.terms.pairs import RANK, PairTerms


def _earlier_counts(encoded: Encoded, earlier: Earlier, column: int, codes: np.ndarray) -> np.ndarray:
    """How many of the earlier rows, after fading, had each code. `codes` are those of the new rows."""
    before, now = earlier.model.parts.encoder, encoded.encoding.get().encoder
    if column not in now.categories:  # A model keeps no counts of a number's ranges, so the new rows' shares stand in.
        return np.bincount(codes) * earlier.fading * earlier.rows / len(codes)
    position = now.position[column]
    slots, counts = merging.slot_maps(before, now)[position], merging.earlier_counts(earlier, position)
    return np.bincount(slots, earlier.fading * counts)


def refined(
    run: Run, encoded: Encoded, earlier: Earlier, pairs: PairTerms, trees: ScaledTrees, folder: str
) -> PairTerms:
    """The rows' offsets hold the scores of `pairs`."""
    plan = run.plan.pairs
    assert plan
    samples = [
        shards.heads(encoded.split("train"), plan.factored_rows),
        shards.heads(encoded.split("validation"), plan.fitted_rows),
    ]
    terms, scale, scratch = pairs.each(), encoded.labels.score_units[1], f"{folder}/pair_rows"
    factored = [i for i, term in enumerate(terms) if len(term.vectors[0])]
    edges = {column: own for i in factored for column, own in zip(terms[i].columns, terms[i].edges, strict=True)}
    write_rows(run, encoded, trees, edges, samples[0] + samples[1], scratch)
    most_codes = plan.most_numbers // (2 * RANK * len(factored))

    def in_turn(store: Store) -> PairTerms:
        """Each term starts from the scores that the one before it left, so that no two learn the same thing."""
        train, held = (store.read(parts, list(edges)) for parts in samples)
        found = list(terms)
        for i in factored:
            columns, before = terms[i].columns, (terms[i].vectors[0] / scale, terms[i].vectors[1])
            counts = [_earlier_counts(encoded, shared.get(), column, train.codes[column]) for column in columns]
            after = refining.refined(train, columns, before, counts, most_codes)
            moved = refining.with_vectors(held, columns, before, after)
            # A small update has too few validation rows to prove a gain, so only a clear loss stops it.
            if not is_clearly_lower(held.losses, moved.losses):
                train, held = refining.with_vectors(train, columns, before, after), moved
                found[i] = terms[i]._replace(vectors=(after[0] * scale, after[1]))
        return PairTerms.joined(found)

    shared = Shared.write(f"{scratch}/_earlier.safetensors", earlier)
    (pairs,) = run.engine.map(in_turn, [Store.of(run, encoded, scratch)])
    storage.remove(scratch)
    return pairs
