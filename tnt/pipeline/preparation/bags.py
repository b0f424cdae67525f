"""Fitting a list, text or vector column: its vocabulary and its items' amounts, in one task, on a bounded sample."""

import math
import time
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tnt import tasks
from tnt.errors import SHARED_ROWS
from tnt.features import bags, items, vectors
from tnt.features.bags import Bag
from tnt.features.categories import least_count
from tnt.features.columns import Column
from tnt.features.item_amounts import POWERS, DenseRidge, Examples, Ridge, choose
from tnt.features.projections import Projection
from tnt.features.vocabulary import Vocabulary
from tnt.pipeline.preparation.labels import Labels
from tnt.pipeline.warm.earlier import Earlier
from tnt.runtime import shards
from tnt.runtime.clock import share_until
from tnt.runtime.run import Shared
from tnt.runtime.shards import Shard
from tnt.settings import Settings

_SAMPLE_CELLS = 10_000_000  # Rows and their items, times outputs.
_CELLS_FOR_ALL_FOLDS = 2_000_000  # A larger sample has three folds.
_CELLS_A_SECOND = 300_000  # Under a budget, the sample has no more than this for each second that it is given.
_MOST_AMOUNTS, _MOST_SUMS = 4_000_000, 64
_MOST_EMBEDDED, _MOST_POOLED = 50_000, 64


class FittedBag(NamedTuple):
    bag: Bag
    fold_of_block: np.ndarray
    out_of_fold: np.ndarray  # (folds, items, sums): the amounts that a training row of each fold may see.
    embedded: int  # The teacher has a vector for this many of the most frequent items.
    pooled: int  # It reads this many of a cell's.

    def training_numbers(self, cells: pa.Array, blocks: np.ndarray) -> np.ndarray:
        found, folds = np.empty((1 + self.bag.width, len(cells))), self.fold_of_block[blocks]
        for fold in np.unique(folds):
            found[:, folds == fold] = self.bag.numbers(cells.filter(pa.array(folds == fold)), self.out_of_fold[fold])
        return found

    def ids(self, cells: pa.Array, first: int, width: int) -> np.ndarray:
        """(n, width) ids of each cell's first items that have vectors, counted from `first`, and then zeros."""
        _, rows, ids = bags.find(self.bag.vocabulary, cells)
        rows, ids = rows[ids < self.embedded], ids[ids < self.embedded]
        places, out = np.arange(len(rows)) - np.searchsorted(rows, rows), np.zeros((len(cells), width), np.int32)
        out[rows[places < width], places[places < width]] = first + ids[places < width]
        return out


def _sample(column: int, is_vector: bool, labels: Labels, train: list[Shard], folder: str, deadline: float) -> pa.Table:
    tables, most = [], max(min(_SAMPLE_CELLS, _CELLS_A_SECOND * (deadline - time.time())), _CELLS_A_SECOND)
    room = most // labels.target.outputs
    for shard in train:
        table = shards.read_table(shard.path(folder), [f"x{column}", "block", *labels.columns])
        cells = table[f"x{column}"].combine_chunks()
        counts = vectors.lengths(cells) if is_vector else pc.count_substring(cells, items.SEPARATOR).to_numpy()
        sizes = np.cumsum(2 + counts)
        tables.append(table.slice(0, max(np.searchsorted(sizes, room), 1)))
        if (room := room - sizes[-1]) <= 0:
            break
    return pa.concat_tables(tables).combine_chunks()


def _vocabulary(cells: pa.Array, budget: int, floor: int) -> pa.Table:
    """Items and their counts, the most frequent first. As among categories, those tied at the limit all go."""
    counted = pc.value_counts(items.split(cells)[1])
    table = pa.table(counted.flatten(), ["item", "count"])
    by_count = dict(zip(*np.unique(table["count"].to_numpy(), return_counts=True), strict=True))
    kept = table.filter(pc.field("count") >= least_count(by_count, budget, floor))
    return kept.sort_by([("count", "descending"), ("item", "ascending")])


def fit_bag(
    config: Settings,
    labels: Labels,
    train: list[Shard],
    folder: str,
    budget: int,
    earlier: Shared[Earlier] | None,
    job: tuple[int, Column, float],
) -> FittedBag:
    """`job` has the column's position, the column, and the time by which it should be fitted.

    An update fits what the new rows add to the model's own amounts, and puts new items after its own.
    """
    (column, about, deadline), target, is_vector = job, labels.target, job[1].kind == "vector"
    table = _sample(column, is_vector, labels, train, folder, deadline)
    cells, (weights, truth) = table[f"x{column}"].chunk(0), labels.of(table)
    room = min(budget, _MOST_AMOUNTS // target.outputs)
    known = _vocabulary(cells[:0] if is_vector else cells, room, config.features.fewest_rows)
    old = earlier.get().model.parts.encoder.bag_of[column] if earlier else None
    all_items = dict.fromkeys([*(old.items.to_pylist() if old else ()), *known["item"].to_pylist()])
    vocabulary = pa.array(list(all_items)[: max(budget, len(old.items) if old else 0)], pa.large_string())
    found = bags.find(Vocabulary.of([vocabulary]), cells)
    size = len(vocabulary) if not is_vector else len(old.amounts) if old else int(vectors.lengths(cells).max())
    if target.task.predicts_mean:
        start = labels.prior + labels.context_of(table).get("offset", np.zeros((len(cells), 1)))
        examples = Examples(target.task, found, size, truth, weights, start)
    else:
        examples = Examples(
            tasks.REGRESSION, found, size, target.task.averaged(truth[:, :1]), weights, np.zeros((len(cells), 1))
        )

    outputs = np.array(old.outputs) if old else labels.leading_outputs(_MOST_SUMS)
    before = np.zeros((size, len(outputs)), np.float32)
    if old:
        before[: len(old.amounts)], start = old.amounts, np.broadcast_to(examples.start, examples.labels.shape).copy()
        start[:, outputs] += old.numbers(cells)[1 : 1 + len(outputs)].T
        examples = examples._replace(start=start)

    ridges: Iterable[Ridge] = (Ridge(examples, power) for power in ([old.power] if old else POWERS))
    if is_vector:
        values = vectors.matrix(about.name, cells, size)
        centers = old.centers if isinstance(old, Projection) else np.ma.masked_invalid(values).mean(axis=0).filled(0)
        ridges = [DenseRidge(examples, np.nan_to_num(values - centers))]
    blocks, count = table["block"].to_numpy(), config.features.folds
    ridge, penalty = choose(ridges, blocks >= int(0.75 * count), labels.regularisation_unit, share_until(deadline, 0.5))
    is_small = (size * len(cells) if is_vector else len(found.ids)) * target.outputs <= _CELLS_FOR_ALL_FOLDS
    folds = count if is_small and deadline == math.inf else min(count, 3)
    fold_of_block = np.arange(count) * folds // count
    # A training row never sees its own label. With an order in time, it sees only earlier rows.
    sees = np.less if config.columns.time else np.not_equal
    visible = [sees(fold_of_block[blocks], fold) for fold in range(folds)]
    *out_of_fold, amounts = (before + ridge.amounts(weights * rows, penalty)[:, outputs] for rows in (*visible, True))

    names = tuple(str(target.classes[k]) if target.task.has_output_per_class else "" for k in outputs)
    shared = int(np.cumprod(np.bincount(found.ids, minlength=len(vocabulary)) >= SHARED_ROWS).sum())
    own = (
        column,
        vocabulary,
        amounts,
        ridge.power,
        tuple(outputs.tolist()),
        names,
        max(shared, old.shared if old else 0),
    )
    bag = Projection(*own, about.name, centers) if is_vector else Bag(*own)
    embedded = min(int((known["count"].to_numpy() >= (config.teacher.min_count or 5)).sum()), _MOST_EMBEDDED)
    pooled = int(np.clip(np.quantile(found.sizes, 0.95), 1, _MOST_POOLED))
    return FittedBag(bag, fold_of_block, np.array(out_of_fold), embedded, pooled)
