"""What an update's teacher takes from the earlier model, moved to the merged vocabulary.

The earlier model stands in for the rows that it was trained on. It joins the blend twice: as it is, and with its trees
on the merged encodings. Where its network was kept, that learns from the new rows, and joins the blend too.
"""

import dataclasses

import numpy as np

from tnt import registry
from tnt.model.fitted_trees import taken_apart
from tnt.pipeline import units
from tnt.pipeline.networks import Untrained
from tnt.pipeline.preparation.canonical import inputs
from tnt.pipeline.preparation.encode import Encoded
from tnt.pipeline.warm import merging
from tnt.pipeline.warm.earlier import Earlier
from tnt.pipeline.warm.new_values import with_new_values
from tnt.runtime import shards
from tnt.runtime.run import Run, Shared
from tnt.runtime.shards import Shard
from tnt.student.trees import ScaledTrees


def _slot_maps(encoded: Encoded, earlier: Earlier) -> list[np.ndarray]:
    return merging.slot_maps(earlier.model.parts.encoder, encoded.encoding.get().encoder)


def write_scores(run: Run, encoded: Encoded, earlier: Earlier, folder: str) -> None:
    """Write the earlier trees' scores on their own encodings. Pair terms are not in them, but in the rows' offsets."""
    parts, rate = earlier.model.parts, run.settings.negative_rate
    shared = Shared.write(f"{folder}/_trees.safetensors", (parts.encoder, taken_apart(parts.predictor)[0].additive()))

    def write(shard: Shard) -> None:
        encoder, trees = shared.get()
        table = shards.read_table(shard.path(encoded.encoding.get().rows_folder))
        scores = trees.scores(encoder, encoder.rows(inputs(table, len(encoder.columns)))) - np.log(rate)
        shards.write(shard.path(folder), {"given": encoded.labels.standard(scores).astype(np.float32)})

    run.engine.map(write, encoded.shards)


def moved_trees(run: Run, encoded: Encoded, earlier: Earlier) -> ScaledTrees:
    found, starts = units.in_training_units(encoded, run.settings.negative_rate, earlier.model.parts.predictor)
    assert found.amounts is not None
    amounts = merging.moved_table(found.amounts, starts, _slot_maps(encoded, earlier), encoded.field_starts)
    return found._replace(amounts=amounts)


def trees(run: Run, encoded: Encoded, earlier: Earlier) -> ScaledTrees:
    """The trees that the student goes on from."""
    return with_new_values(run, encoded, earlier, moved_trees(run, encoded, earlier))


def network(encoded: Encoded, earlier: Earlier, folder: str) -> Untrained:
    assert earlier.teacher
    kept = registry.load(registry.PARTS["predictor"]["network"].code).restored(
        *earlier.teacher, earlier.model.parts.forest
    )
    before, maps = kept.blueprint.inputs, _slot_maps(encoded, earlier)
    weights = {name.removeprefix("teachers.0."): array for name, array in kept.weights.items()}
    for name in weights:
        if name.endswith("categories.weight"):
            weights[name] = merging.moved_table(weights[name], before.field_starts, maps, encoded.field_starts)
    now = dataclasses.replace(before, task=encoded.labels.target.task, field_starts=encoded.field_starts)
    blueprint = dataclasses.replace(
        kept.blueprint, inputs=now, config=dataclasses.replace(kept.blueprint.config, members=1)
    )
    return Untrained(blueprint, {"": Shared.write(f"{folder}/_earlier.safetensors", weights)})
