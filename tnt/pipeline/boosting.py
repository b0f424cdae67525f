"""Greedy boosting as the stages use it: on the driver or the workers, with settings that suit the table."""

import math
import time
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tnt import settings
from tnt.boosting.coarse import CoarseBins
from tnt.boosting.greedy_splits import Limits
from tnt.boosting.grower import AllReduce, Grower
from tnt.boosting.rounds import Boosted, Recipe, Sample, boost
from tnt.features.encoder import Encoder
from tnt.kernels.compiled import in_threads, threads
from tnt.pipeline import budget, workers
from tnt.pipeline.preparation.encode import Encoded
from tnt.runtime import shards, storage
from tnt.runtime.clock import share_until
from tnt.runtime.run import Run
from tnt.runtime.shards import Arrays, Shard
from tnt.tasks import Task
from tnt.tasks.context import CONTEXT

if TYPE_CHECKING:
    from tnt.runtime.process_group import ProcessGroup

# A cell is one feature of one row. It takes two bytes, since the rows are held by row and by column.
DRIVER_CELLS, _WORKER_CELLS = 100_000_000, 400_000_000
_CELLS_AN_OUTPUT = 14  # A row's labels, scores and terms count as this many.
_ENOUGH_ROWS = 300_000  # Validation needs no more, and many outputs never cut training to fewer.
_TAUGHT_WINDOW_ROWS = 200_000
_LEAST_STARTS = 20  # Under a budget, the workers are started only if this many starts would fit in it.
_TIMED_ROWS, _TREES_AT_USUAL_RATE = 50_000, 300
_CELLS_A_SECOND = 3_000_000  # Under a budget, the sample has no more than this for each second that is left.


class Constraints(NamedTuple):
    """What the user asks of a student's trees."""

    max_columns: int | None
    signs: np.ndarray  # (features,) The direction of each monotone one.
    pairs: tuple[tuple[int, int], ...] = ()  # If there are any, no other two columns may meet.


class Order(NamedTuple):
    """One set of trees to grow."""

    recipe: Recipe
    alpha: float = 0.0  # The teacher's share in the labels.
    constraints: Constraints | None = None


def _sampled(run: Run, encoded: Encoded, split: str, cells: int) -> list[Shard]:
    """All of a split's rows or, past `cells` or another limit, a random sample."""
    features = len(encoded.bins.sizes)
    held = max(
        cells // (features + _CELLS_AN_OUTPUT * encoded.labels.target.outputs), min(cells // features, _ENOUGH_ROWS)
    )
    limits = [held, run.settings.student.sample_rows or math.inf]
    if split != "train":
        limits.append(_TIMED_ROWS // 2 if run.clock.budget else _ENOUGH_ROWS)
    elif run.clock.budget:
        limits.append(max(run.clock.left * _CELLS_A_SECOND / features, _TIMED_ROWS // 2))
    return shards.heads(encoded.split(split), int(min(limits)))


def _read(work: str, encoded: Encoded, sampled: list[Shard], extra: list[str]) -> Arrays:
    columns = ["bins", "label", "weight", *encoded.labels.context, *extra]
    return shards.sample(work, sampled, columns, sum(shard.rows for shard in sampled))


def draw(run: Run, encoded: Encoded, split: str, extra: list[str]) -> Arrays:
    """As many of a split's rows as the driver may hold."""
    return _read(run.work, encoded, _sampled(run, encoded, split, DRIVER_CELLS), extra)


def as_sample(rows: Arrays) -> Sample:
    return Sample(rows["bins"], rows["label"], rows["weight"], {name: rows[name] for name in CONTEXT if name in rows})


def recipes(encoded: Encoded) -> list[Recipe]:
    """One for noisy data and one for clean; validation rows choose."""
    rows = encoded.rows("train")
    unit = encoded.labels.regularisation_unit
    rate = 0.1
    return [
        Recipe(
            depth=4,
            rate=rate,
            most_trees=1000,
            feature_share=0.4,
            l2=unit * min(50, rows / 100),
            min_hessian=unit * min(20, rows / 100),
        ),
        Recipe(
            depth=6,
            rate=rate,
            most_trees=400,
            feature_share=0.6,
            l2=unit * 5,
            min_hessian=unit,
        ),
    ]


def for_labels(suited: Recipe, encoded: Encoded, alpha: float) -> Recipe:
    """Labels that are mostly a teacher's hold little noise. On a large table, a tree then needs fewer rows, and longer
    steps do as well with half of the trees."""
    if alpha < 0.5 or encoded.rows("train") < workers.LARGE_ROWS:
        return suited
    return replace(suited, rate=2 * suited.rate, window_rows=_TAUGHT_WINDOW_ROWS)


def as_set(config: settings.Student, suited: Recipe) -> Recipe:
    """The recipe, changed as far as the user's settings ask."""
    recipe = replace(suited, depth=config.depth or suited.depth)
    if config.max_features_per_tree in (1, 2) and not config.depth:
        recipe = replace(recipe, depth=config.max_features_per_tree + 1, most_trees=1000)
    # If there are few trees, each must take a longer step.
    if config.trees:
        recipe = replace(recipe, most_trees=config.trees, rate=min(max(recipe.rate, 12 / config.trees), 0.7))
    return replace(recipe, rate=1, feature_share=1) if config.trees == 1 else recipe


def with_teacher(task: Task, rows: Arrays, alpha: float) -> Arrays:
    """The rows, with labels in which the teacher's predictions have the share `alpha`.

    A mix of quantiles and labels would have other quantiles, so there the labels stay, and only tuning is taught.
    """
    if not alpha or not (task.predicts_mean or task.has_queries):
        return rows
    predicted = task.predictions(as_sample(rows).in_context(rows["soft"]))
    return rows | {"label": alpha * predicted + (1 - alpha) * rows["label"]}


def grow(
    seed: int,
    encoded: Encoded,
    train: Sample,
    validation: Sample,
    recipe: Recipe,
    constraints: Constraints | None = None,
    task: Task | None = None,
    all_reduce: AllReduce | None = None,
) -> Boosted:
    """`task` gives another loss than that of the table's own."""
    encoder: Encoder = encoded.encoding.get().encoder
    max_columns, signs, pairs = constraints or Constraints(None, np.zeros(len(encoder.features), np.int8))
    limits = Limits(
        recipe.depth,
        float(recipe.l2),
        float(recipe.min_hessian),
        max_columns or 2**recipe.depth,
        encoder.feature_columns,
        signs,
        np.array(pairs, np.int64).reshape(-1, 2),
    )
    if coarse := CoarseBins.where_needed(encoded.bins, encoded.rows("train")):
        train, validation = coarse.of(train), coarse.of(validation)
    grower = Grower(train.bins, (coarse or encoded.bins).sizes, limits, all_reduce)
    trees = boost(task or encoded.labels.target.task, grower, train, validation, recipe, seed)
    return coarse.on_fine_bins(trees) if coarse else trees


def _hurried(recipe: Recipe, encoded: Encoded, train: Sample, deadline: float) -> Recipe:
    """With the deadline and, if a few timed trees show that only few will fit before it, with longer steps."""
    if deadline == math.inf:
        return replace(recipe, deadline=deadline)
    few, fewer = (train.part(slice(rows)) for rows in (_TIMED_ROWS, 100))
    trial = partial(grow, 0, encoded, few, fewer)
    trial(replace(recipe, most_trees=1, deadline=math.inf))  # This loads the kernels.
    started = time.time()
    trial(replace(recipe, most_trees=3, deadline=math.inf))
    trees = (deadline - time.time()) / (
        (time.time() - started) / 3 * min(len(train.bins), recipe.window_rows) / len(few.bins)
    )
    rate = min(recipe.rate * max(_TREES_AT_USUAL_RATE / max(trees, 1), 1) ** 0.7, 0.6)
    return replace(recipe, rate=max(rate, recipe.rate), deadline=deadline)


def _grow_here(
    work: str,
    encoded: Encoded,
    seed: int,
    orders: list[Order],
    deadline: float,
    train: list[Shard],
    validation: list[Shard],
    process_group: "ProcessGroup | None" = None,
) -> list[Boosted]:
    """On the driver or, with a process group, as one of the workers."""
    rank, size = (process_group.rank, process_group.size) if process_group else (0, 1)
    all_reduce = process_group.sum_arrays if process_group and size > 1 else None
    rows = _read(work, encoded, train[rank::size], ["soft"] if any(order.alpha for order in orders) else [])
    held, at_once = as_sample(_read(work, encoded, validation, [])), size == 1 and threads() > 1

    def grown(number: int) -> Boosted:
        recipe, alpha, constraints = orders[number]
        sample = as_sample(with_teacher(encoded.labels.target.task, rows, alpha))
        recipe = _hurried(
            recipe, encoded, sample, deadline if at_once else share_until(deadline, 1 / (len(orders) - number))
        )
        if all_reduce and deadline < math.inf:  # Each worker has timed its own trees, but all must take the same steps.
            recipe = replace(recipe, rate=float(all_reduce(np.array([recipe.rate]))[0]) / size)
        return grow(seed, encoded, sample, held, recipe, constraints, all_reduce=all_reduce)

    found = in_threads(grown, range(len(orders))) if at_once else [grown(number) for number in range(len(orders))]
    return found if rank == 0 else []


def grow_each(run: Run, encoded: Encoded, orders: list[Order], time_share: float) -> list[Boosted]:
    """Rows that the driver cannot hold are shared out among the workers. `time_share` is of a budget's rest."""
    training, deadline = run.settings.training, run.clock.deadline(time_share)
    job = partial(_grow_here, run.work, encoded, run.settings.seed, orders, deadline)
    on_driver, on_workers = (
        _sampled(run, encoded, "train", n) for n in (DRIVER_CELLS, training.workers * _WORKER_CELLS)
    )
    validation = _sampled(run, encoded, "validation", _WORKER_CELLS // 4)
    if on_workers == on_driver or time_share * run.clock.left < _LEAST_STARTS * budget.workers_start(run):
        return job(on_driver, validation)
    folder, training = f"{run.work}/boosting", replace(training, workers=min(training.workers, len(on_workers)))
    grown = workers.run_job(run, partial(job, on_workers, validation), folder, lambda *_: None, training)
    storage.remove(folder)
    return grown


def best(run: Run, encoded: Encoded, time_share: float = 1.0) -> tuple[Recipe, Boosted]:
    """The shape of tree that suits this table, and the trees that it gave."""
    shapes = recipes(encoded)
    grown = grow_each(run, encoded, [Order(recipe) for recipe in shapes], time_share)
    return min(zip(shapes, grown, strict=True), key=lambda pair: pair[1].validation_loss)
