"""More rows for the student to learn from: the training rows, mixed with made-up ones that the teacher labels."""

import dataclasses
import math
from functools import partial

import numpy as np

from tnt.features.swapping import draw_sources, swapped
from tnt.forest.forest import Forest, packed_leaves
from tnt.pipeline import configuration, pairs, refit, tuning, workers
from tnt.pipeline.embed import binned_leaves
from tnt.pipeline.preparation.encode import Encoded
from tnt.pipeline.teacher import TrainedTeacher
from tnt.runtime import shards
from tnt.runtime.run import Run, Shared
from tnt.runtime.shards import Arrays, Shard

_MOST_ROWS = 100_000  # That are made up. There is at most one for each real row.
_SWAPPED_SHARE = 0.1
# Where the labels alone took this share of the trees allowed, the student has none to spare for made-up rows.
_MOST_TREES_USED = 0.4
_COLUMNS = "features", "bins", "fields", "weight", "label", "soft"


def _count(run: Run, encoded: Encoded, teacher: TrainedTeacher) -> int:
    given, rows = run.settings, encoded.rows("train")
    # A made-up row has no query, sequence or image, and no offset that fits it.
    if encoded.labels.context or given.columns.data_kind:
        return 0
    # Only a bagged forest can give leaves that do not hold the label of the row that was copied.
    if given.models.first and not configuration.is_bagged(given):
        return 0
    if not teacher.blueprint or given.time_budget:
        return 0
    if teacher.blended and len(teacher.blended.trees.leaves) >= _MOST_TREES_USED * teacher.blended.recipe.most_trees:
        return 0
    # Copying what the teacher thinks of pairs would take many more trees, and pair terms hold it better.
    if pairs.are_likely(encoded, configuration.student(given)):
        return 0
    # A small table's refit makes up its own, and a large table has rows enough.
    is_small = rows + encoded.rows("validation") <= refit.MOST_ROWS
    return 0 if is_small else max(min(rows, _MOST_ROWS, workers.LARGE_ROWS - 1 - rows), 0)


def with_made_up_rows(
    run: Run, encoded: Encoded, forest: Forest | None, teacher: TrainedTeacher, folder: str
) -> Encoded | None:
    """The table with other training shards, or None if it would not gain. `forest` is in the user's units."""
    if not (count := _count(run, encoded, teacher)):
        return None
    labels = encoded.labels
    standard = forest and dataclasses.replace(forest, value=(forest.value - labels.center) / labels.scale)
    shared = Shared.write(f"{folder}/_teacher.safetensors", (standard, teacher))
    write = partial(_write, run.work, folder, encoded, shared, count / encoded.rows("train"), run.settings.seed)
    mixed = run.engine.map(write, encoded.split("train"))
    return dataclasses.replace(encoded, shards=[*mixed, *encoded.split("validation")])


def teacher_scores(encoded: Encoded, forest: Forest | None, teacher: TrainedTeacher, rows: Arrays) -> np.ndarray:
    """For rows that are in no shard, in training's units. So is `forest`, which uses their `out_of_bag` trees."""
    from tnt.student.softening import resumed
    from tnt.training.in_memory import scores_of
    from tnt.training.learner import rebuilt

    assert teacher.blueprint
    if forest:
        leaves, usable = binned_leaves(forest, encoded.bins, rows["bins"]), rows["out_of_bag"]
        rows = rows | forest.embedding(leaves, usable) | {"held_out": packed_leaves(leaves, usable)}
    networks = (rebuilt(teacher.blueprint.build_teacher, weights.read()) for weights in teacher.weights)
    scores = teacher.network_share * np.mean([scores_of(network, rows) for network in networks], axis=0)
    if teacher.blended and teacher.network_share < 1:
        start = resumed(teacher.blended.trees, encoded.bins, *encoded.labels.score_units)
        trees = tuning.Plan(teacher.blended.config, start, tuning.no_signs(encoded)).build(encoded)
        scores += (1 - teacher.network_share) * scores_of(trees, rows)
    return np.asarray(scores, np.float32)


def _write(
    work: str,
    folder: str,
    encoded: Encoded,
    shared: Shared[tuple[Forest | None, TrainedTeacher]],
    copies: float,
    seed: int,
    shard: Shard,
) -> Shard:
    (forest, teacher), encoder = shared.get(), encoded.encoding.get().encoder
    real = shards.read(work, shard, [*_COLUMNS, *["items"] * bool(encoder.bags), *["out_of_bag"] * bool(forest)])
    count = math.ceil(copies * shard.rows)
    bases, sources = draw_sources(shard.rows, len(encoder.columns), count, _SWAPPED_SHARE, (seed, shard.number))
    made_up = shards.take(real, bases) | swapped(encoder, real, sources)
    made_up["soft"] = teacher_scores(encoded, forest, teacher, made_up)
    made_up["label"] = encoded.labels.target.task.predictions(made_up["soft"]).astype(np.float32)
    order = np.random.default_rng(seed).permutation(shard.rows + count)  # A shard's first rows must be a random sample.
    shards.write(shard.path(folder), {name: np.concatenate([real[name], made_up[name]])[order] for name in _COLUMNS})
    return shard._replace(rows=len(order), folder=folder)
