"""More rows for a small table's student to learn from: real ones, mixed with synthetic ones that the teacher labels."""

import dataclasses
import math
from functools import partial

import numpy as np

from tnt.features.swapping import draw_sources, swapped
from tnt.forest.forest import Forest, packed_leaves
from tnt.pipeline.blend import Blend
from tnt.pipeline.embed import binned_leaves, in_training_units
from tnt.pipeline.preparation.encode import Encoded
from tnt.plan import Distillation
from tnt.runtime import shards
from tnt.runtime.engine import deal
from tnt.runtime.run import Run, Shared
from tnt.runtime.shards import Arrays, Shard

_SWAPPED_SHARE = 0.2  # Of a synthetic row's cells.
_STOPPING_ROWS = 3000


def add_synthetic_rows(
    run: Run, encoded: Encoded, plan: Distillation, teacher: Blend, forest: Forest | None, folder: str
) -> Encoded:
    """The table with other training shards. `forest` is in the user's units.

    The validation rows become training rows, and synthetic ones take their place.
    """
    train, validation = encoded.split("train"), encoded.split("validation")
    real = train + validation
    shared = Shared.write(f"{folder}/_teacher.safetensors", (teacher, forest and in_training_units(forest, encoded)))
    write = partial(
        _write, run.work, folder, encoded, plan, shared, sum(shard.rows for shard in real), run.settings.seed
    )
    written = [shard for parts in run.engine.map(write, deal(real, len(train))) for shard in parts]
    return dataclasses.replace(encoded, shards=written)


def _teacher_scores(encoded: Encoded, teacher: Blend, forest: Forest | None, rows: Arrays) -> np.ndarray:
    """A copy of a training row sees only the trees that left that row out, as the row itself does."""
    if forest:
        leaves, usable = binned_leaves(forest, encoded.bins, rows["bins"]), rows["out_of_bag"]
        rows = rows | forest.embedding(leaves, usable) | {"held_out": packed_leaves(leaves, usable)}
    return teacher.scores(rows)


def _write(
    work: str,
    folder: str,
    encoded: Encoded,
    plan: Distillation,
    shared: Shared[tuple[Blend, Forest | None]],
    all_rows: int,
    seed: int,
    parts: list[Shard],
) -> list[Shard]:
    """These shards' rows, with their share of the synthetic ones, as one training shard and one for stopping."""
    (teacher, forest), encoder, number = shared.get(), encoded.encoding.get().encoder, parts[0].number
    kept = "features", "bins", "fields", "weight", "label", "soft", *encoded.labels.context
    columns = [*kept, *(["items"] if encoder.bags else ()), *(["out_of_bag"] if forest else ())]
    real = shards.concatenate([shards.read(work, shard, columns) for shard in parts])
    size = len(real["weight"])
    # The stored scores are those of the first fold alone.
    real["soft"] = _teacher_scores(encoded, teacher, forest, real)
    count, stopping = (math.ceil(rows * size / all_rows) for rows in (plan.synthetic_rows, _STOPPING_ROWS))
    bases, sources = draw_sources(size, len(encoder.columns), count + stopping, _SWAPPED_SHARE, (seed, number))
    synthetic = shards.take(real, bases) | swapped(encoder, real, sources)
    synthetic["soft"] = _teacher_scores(encoded, teacher, forest, synthetic)
    scores = synthetic["soft"] + synthetic.get("offset", 0)
    synthetic["label"] = encoded.labels.target.task.predictions(scores).astype(np.float32)

    rows = {name: np.concatenate([real[name], synthetic[name]]) for name in kept}
    # A shard's first rows must be a random sample.
    sides = {
        "train": np.random.default_rng(seed).permutation(size + count),
        "validation": size + count + np.arange(stopping),
    }
    written = [Shard(split, number, len(side), folder) for split, side in sides.items() if len(side)]
    for shard in written:
        shards.write(shard.path(folder), shards.take(rows, sides[shard.split]))
    return written
