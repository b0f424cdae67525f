"""Merging an update's rows into its model's vectors. Each value's saved belief is the prior for its new rows."""

from functools import partial

import numpy as np

from tnt.factors import storing, sweeps
from tnt.factors.star import Star
from tnt.features.vocabulary import FIRST_VALUE, UNSEEN
from tnt.pipeline import pair_rows
from tnt.pipeline.pair_rows import Store
from tnt.pipeline.preparation.encode import Encoded
from tnt.pipeline.vectors.buckets import Buckets, run_sweeps
from tnt.pipeline.warm import merging
from tnt.pipeline.warm.earlier import Earlier
from tnt.runtime import shards
from tnt.runtime.engine import Engine
from tnt.runtime.run import Run
from tnt.student.trees import ScaledTrees
from tnt.terms.factors import Factors

_SWEEPS = 4


def earlier_stars(encoded: Encoded, earlier: Earlier, term: Factors) -> list[Star]:
    """For the merged vocabulary, and after this update's fading."""
    encoder = encoded.encoding.get().encoder
    maps = merging.slot_maps(earlier.model.parts.encoder, encoder)
    for slots in maps:  # A value for which the vocabulary has no room any more must not pass for the unseen one.
        slots[FIRST_VALUE:][slots[FIRST_VALUE:] == UNSEEN] = -1
    found = []
    for star in storing.as_stars(term, encoded.labels.score_units[1]):
        sizes = [len(pair_rows.code_counts(encoded, column)) for column in star.columns]
        own = [
            maps[encoder.position[column]] if column in encoder.categories else np.arange(size)
            for column, size in zip(star.columns, sizes, strict=True)
        ]
        found.append(storing.carried_over(star, own, sizes, earlier.fading))
    return found


def _merged(engine: Engine, buckets: Buckets, earlier: Star) -> Star:
    star, priors = earlier, [earlier.side(side) for side in range(len(earlier.columns))]
    for _ in range(_SWEEPS):
        star = sweeps.swept(star, partial(buckets.solve, engine), priors)
    return star


def updated(
    run: Run, encoded: Encoded, trees: ScaledTrees, star: Star, edges: dict[int, np.ndarray], folder: str
) -> Star:
    """The rows' offsets in `folder` hold the earlier star's scores, which give way to those of the result."""
    plan, store = run.plan.vectors, Store.of(run, encoded, f"{folder}/rows")
    assert plan
    edges = {column: edges[column] for column in star.columns}
    pair_rows.write_rows(run, encoded, trees, edges, encoded.shards, store.folder, star)
    # In catching up, the rows that later stop the tuning count here too, and get their scores out of fold.
    train = [shard for shard in encoded.shards if shard.split == "train"]
    star = star.with_noise_of(store.read(shards.heads(train, plan.checked_rows), []))
    # The counts are those of all rows so far, and say nothing of how many of the new ones a value has.
    unknown = {column: np.ones(size) for column, size in zip(star.columns, np.diff(star.starts), strict=True)}
    buckets = Buckets.write(run.engine, store, train, unknown, plan.bucket_rows)
    merged = run_sweeps(run.engine, plan, partial(_merged, buckets=buckets, earlier=star))
    priors = [star.side(side) for side in range(len(star.columns))]
    buckets.add_to_offsets(run.engine, merged, priors, 1.0, encoded.shards, folder)
    return merged
