"""Second-order boosting as the first stage, on the forest's histograms.

A Newton step is a least-squares fit of gradient / hessian with the hessians as weights, so the forest's own choice of
split serves as it is. Several classes share a tree, and the largest of their hessians.
"""

import pickle
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tnt import links, settings, shards, storage
from tnt.features.categories import FIXED_POINT, fixed
from tnt.shards import Arrays, Shard
from tnt.stages.encode import Encoded
from tnt.stages.engine import Engine, deal
from tnt.stages.forest import Reader, by_level, fits_one_task
from tnt.stages.progress import Update
from tnt.stages.run import Shared
from tnt.trees import histograms, sampling
from tnt.trees.forest import Forest
from tnt.trees.growth import Growth
from tnt.trees.whole import Binned, grow_tree

_COLUMNS = ["key", "bins", "label", "weight"]


@dataclass(frozen=True)
class _Booster(Reader):
    task: str
    config: settings.Forest
    prior: np.ndarray
    folder: str
    tree: int = 0

    def rows(self, parts: list[Shard]) -> tuple[Arrays, np.ndarray]:
        """The rows with coarse bins, and their scores before this tree."""
        rows = shards.concatenate([shards.read(self.work, shard, _COLUMNS) for shard in parts])
        rows |= {"key": rows["key"].astype(np.uint64), "bins": histograms.recode(rows["bins"], self.merged)}
        if self.tree:
            return rows, shards.read_file(parts[0].path(f"{self.folder}/{self.tree - 1}"))["score"]
        return rows, np.tile(self.prior, (len(rows["key"]), 1))

    def binned(self, rows: Arrays, scores: np.ndarray) -> Binned:
        predicted, weights = links.predictions(self.task, scores), rows["weight"].astype(float)
        residuals, hessians = rows["label"] - predicted, np.ones(len(scores))
        if self.task != "regression":  # times four, so that a row in doubt counts as one row
            residuals, hessians = 4 * residuals, np.maximum(4 * (predicted * (1 - predicted)).max(axis=1), 0.01)
        terms = fixed(weights[:, None] * np.column_stack([hessians, residuals, (residuals**2).sum(axis=1) / hessians]))
        bag = sampling.bag_of(rows["key"], self.tree)[:, None] if self.config.bootstrap else 1
        return Binned(rows["key"], rows["bins"], terms * bag)

    def one(self, shard: Shard) -> Binned:
        return self.binned(*self.rows([shard]))

    def steps(self, growth: Growth) -> np.ndarray:
        """(nodes, outputs)."""
        sums = growth.sums[0] / FIXED_POINT
        return np.asarray(self.config.learning_rate * sums[:, 1:-1] / (sums[:, :1] + self.config.strength + 1e-9))

    def advanced(self, growth: Growth, rows: Arrays, scores: np.ndarray) -> np.ndarray:
        routes = histograms.steps_of(growth.routes, self.config.bins)
        return np.asarray(scores + self.steps(growth)[histograms.leaves_of(routes, growth.depth, rows["bins"])[:, 0]])

    def write_scores(self, growth: Growth, shard: Shard) -> None:
        shards.write(shard.path(f"{self.folder}/{self.tree}"), {"score": self.advanced(growth, *self.rows([shard]))})


def _in_one_task(booster: _Booster, start: Growth, train: list[Shard]) -> list[Growth]:
    rows, scores = booster.rows(train)
    grown = [start.of_tree(tree) for tree in range(booster.config.trees)]
    for tree, growth in enumerate(grown):
        grow_tree(growth, replace(booster, tree=tree).binned(rows, scores))
        scores = booster.advanced(growth, rows, scores)
    return grown


def _across_tasks(engine: Engine, booster: _Booster, start: Growth, train: list[Shard], update: Update) -> list[Growth]:
    """A job for each level of each tree, and one more a tree to move the rows' scores on."""
    folder, count = booster.folder, booster.config.trees
    checkpoint, hands = f"{folder}/_grown.pickle", deal(train, engine.slots)
    grown: list[Growth] = pickle.loads(storage.read(checkpoint)) if storage.exists(checkpoint) else []
    for tree in range(len(grown), count):
        update(tree / count, f"tree {tree + 1} of {count}")
        reader = replace(booster, tree=tree)
        grown.append(by_level(engine, reader, hands, start.of_tree(tree), f"{folder}/{tree}", lambda *_: None))
        engine.map(partial(reader.write_scores, grown[-1]), train)
        Shared.write(checkpoint, grown)
        storage.remove(f"{folder}/{tree - 1}")
    return grown


def grow(
    engine: Engine, work: str, encoded: Encoded, config: settings.Forest, seed: int, folder: str, update: Update
) -> Forest:
    """A leaf holds the prior plus its step times the number of trees, so that the trees' mean is the score."""
    labels, train = encoded.labels, encoded.split("train")
    merged, edges = encoded.bins.coarsen(config.bins)
    outputs, prior = labels.target.outputs, links.raw_scores(labels.target.task, labels.mean[None])[0]
    booster = _Booster(work, merged, True, False, labels.target.task, config, prior, folder)
    start = Growth(replace(config, trees=1, bootstrap=False), seed, len(merged), outputs, outputs + 2)
    if fits_one_task(start, encoded.rows("train"), 3 * (outputs + 2)):
        (grown,) = engine.map(partial(_in_one_task, booster, start), [train])
    else:
        grown = _across_tasks(engine, booster, start, train, update)
    trees = [replace(each.finish(edges), value=prior + len(grown) * booster.steps(each)[None]) for each in grown]
    return Forest.joined(trees, config.group_size)
