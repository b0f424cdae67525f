"""The embed stage: writing each row's leaves, for the teacher to read."""

from dataclasses import replace

import numpy as np

from tnt import settings
from tnt.features.bins import MISSING_BIN, Bins
from tnt.forest import histograms, sampling
from tnt.forest.forest import Forest, packed_leaves
from tnt.pipeline.preparation.encode import Encoded
from tnt.runtime import shards
from tnt.runtime.run import Run, Shared
from tnt.runtime.shards import Shard


def embed(run: Run, encoded: Encoded, forest: Forest, config: settings.Forest, folder: str) -> None:
    steps = histograms.steps_of(forest.routes(encoded.bins.edges), MISSING_BIN + 1)
    shared, work = Shared.write(f"{folder}/_forest.safetensors", (forest, steps)), run.work

    def write(shard: Shard) -> None:
        (trees, steps), rows = shared.get(), shards.read(work, shard, ["key", "bins"])
        keys, leaves = rows["key"].astype(np.uint64), histograms.leaves_of(steps, config.deepest, rows["bins"])
        # Without bagging every tree has seen every training row, and there is none to prefer.
        bagged = shard.split == "train" and config.bootstrap
        usable = sampling.bags(keys, len(steps)) == 0 if bagged else leaves >= 0
        write_leaves(folder, shard, rows["key"], trees, leaves, usable)

    run.engine.map(write, encoded.shards)


def write_leaves(
    folder: str, shard: Shard, keys: np.ndarray, forest: Forest, leaves: np.ndarray, usable: np.ndarray
) -> None:
    shards.write(shard.path(folder), {"key": keys, "out_of_bag": usable} | forest.embedding(leaves, usable))
    shards.write(shard.path(f"{folder}/_packed"), {"held_out": packed_leaves(leaves, usable)})


def in_training_units(forest: Forest, encoded: Encoded) -> Forest:
    return replace(forest, value=(forest.value - encoded.labels.center) / encoded.labels.scale)


def binned_leaves(forest: Forest, bins: Bins, rows: np.ndarray) -> np.ndarray:
    """The leaves (n, trees) of rows (n, features) that are known only by their bins."""
    # Every threshold is a bin's upper edge, so that edge goes the same way as the values in its bin.
    edges = np.pad(bins.edges, ((0, 0), (0, 1)), constant_values=np.nan)
    return forest.leaves(np.take_along_axis(edges, rows.T, axis=1))
