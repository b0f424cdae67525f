"""Finding stars, one after another, each on what quick trees and the earlier stars leave unexplained."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tnt.factors import screening, sweeps
from tnt.factors.star import Star
from tnt.features.vocabulary import FIRST_VALUE
from tnt.pairs import fitting
from tnt.pairs.rows import ScoredRows
from tnt.pipeline import configuration, pair_rows
from tnt.pipeline.boosting import Booster, Constraints
from tnt.pipeline.pair_rows import ROWS_AT_ONCE, Store
from tnt.pipeline.planning.facts import VALUES_OF_AN_ID
from tnt.pipeline.preparation.encode import Encoded
from tnt.pipeline.vectors.buckets import Buckets, run_sweeps
from tnt.plan import Limit, Omission
from tnt.runtime import shards
from tnt.runtime.clock import share_until
from tnt.runtime.engine import Engine
from tnt.runtime.progress import Update
from tnt.runtime.run import Run, Shared
from tnt.runtime.shards import Shard
from tnt.runtime.shuffle import Shuffle
from tnt.student import softening
from tnt.student.trees import ScaledTrees

_MOST_COLUMNS, _MOST_PARTNERS = 12, 4
_FEWEST_CODES = 12  # A table of cells serves a column with fewer values as well.
_FEWEST_SAMPLED_VALUES = 200
_FADINGS = 0.85, 0.65, 0.4
_GAIN_TO_GO_ON = 0.005  # A further star is sought only after one that took this share off the loss.


class Found(NamedTuple):
    star: Star  # It holds only training rows, so validation rows can measure it.
    recounted: Star  # The same, with the validation rows too if the plan asks for that.
    leaves_more: bool  # Whether it is worth looking for a further star.


def _quick_trees(run: Run, encoded: Encoded, without: tuple[int, ...] = ()) -> ScaledTrees:
    """A few greedy trees, which do not see the mean labels of the columns that they are `without`."""
    plan, features = run.plan.vectors, encoded.encoding.get().encoder.features
    assert plan
    hidden = tuple(i for i, each in enumerate(features) if each.kind == "mean" and each.column in without)
    deadline = share_until(run.plan.timetable.deadline("vectors"), 0.15)
    free = Constraints.none(encoded)
    booster = Booster(run.work, encoded, run.settings.seed, plan.boosted_rows, free, deadline=deadline, hidden=hidden)
    return softening.sharp(booster.grow(run, (plan.trees,))[0], encoded.bins)


def _sampled_shares(counts: np.ndarray, rows: int) -> np.ndarray:
    """The share of each code's rows that a sample by value keeps: those of the most frequent values, which say most."""
    capped = np.minimum(counts, rows / _FEWEST_SAMPLED_VALUES)
    capped[:FIRST_VALUE] = 0
    return np.asarray(capped / np.maximum(counts, 1) * (capped.cumsum() <= rows), np.float32)


def _screen(
    engine: Engine, store: Store, train: list[Shard], counts: dict[int, np.ndarray], rows: int, deadline: float
) -> list[screening.Evidence]:
    """`counts` has the columns with the most values first. Each id is tested with every column after it."""
    columns = list(counts)
    hubs = [column for column in columns[:-1] if len(counts[column]) >= VALUES_OF_AN_ID]
    shared = Shared.write(f"{store.folder}/_shares.safetensors", [_sampled_shares(counts[hub], rows) for hub in hubs])

    def tables(shard: Shard) -> Iterator[pa.Table]:
        table = store.table(shard, columns)
        for place, (hub, shares) in enumerate(zip(hubs, shared.get(), strict=True)):
            kept = table.filter(table["chance"].to_numpy() < shares[table[str(hub)].to_numpy()])
            yield kept.append_column("hub", [np.full(len(kept), place, np.uint32)])

    def test(place: int, table: pa.Table) -> list[screening.Evidence]:
        sample = store.rows(pair_rows.as_arrays(pair_rows.in_order(table)), columns)
        return screening.screen(sample, hubs[place], columns[place + 1 :]) if time.time() < deadline else []

    if not hubs:
        return []
    shuffle = Shuffle(engine, len(hubs), ROWS_AT_ONCE, f"{store.folder}/_between")
    found = shuffle.run(train, tables, lambda table: table["hub"].to_numpy(), test)
    return [each for evidence in found.values() for each in evidence]


def _fit(
    engine: Engine, buckets: Buckets, star: Star, validation: ScoredRows, recounts: bool, deadline: float
) -> tuple[Star, Star, float]:
    """The star from the training rows, the one to save, and the fading that validation rows chose."""
    star = sweeps.fitted(star, partial(buckets.solve, engine), validation, deadline)

    def swept_twice(rows: Buckets) -> Star:
        return sweeps.swept(sweeps.swept(star, partial(rows.solve, engine)), partial(rows.solve, engine))

    for fading in _FADINGS if buckets.store.is_ordered else ():
        faded = replace(buckets, fading=fading)
        if (
            time.time() > deadline
            or (tried := swept_twice(faded)).losses(validation).sum() >= star.losses(validation).sum()
        ):
            break
        star, buckets = tried, faded
    return star, swept_twice(replace(buckets, uses_validation_rows=True)) if recounts else star, buckets.fading


def _next_star(
    run: Run,
    encoded: Encoded,
    store: Store,
    edges: dict[int, np.ndarray],
    most_partners: int,
    room: int,
    folder: str,
    limits: list[Limit],
) -> Found | None:
    """If it helps, its score is added to the rows' offsets. `room` is how many numbers its vectors may have, and
    `limits` gains an entry if that is too few."""
    plan, engine, train = run.plan.vectors, run.engine, encoded.split("train")
    assert plan
    deadline, held = (
        run.plan.timetable.deadline("vectors"),
        shards.heads(encoded.split("validation"), plan.checked_rows),
    )
    counts = {column: pair_rows.code_counts(encoded, column) for column in edges}
    pair_rows.write_rows(run, encoded, _quick_trees(run, encoded), edges, train + held, store.folder)
    evidence = _screen(engine, store, train, counts, plan.screened_rows, share_until(deadline, 0.3))
    if not evidence or time.time() > deadline:
        return None
    before = store.read(held, [])
    columns, direction = screening.best_star(evidence, most_partners)
    sizes = [len(counts[column]) for column in columns]
    rank = min(plan.rank, room // sum(sizes) - 2)
    limit = Limit(f"Vectors for {sum(sizes):,} values have room for {max(rank, 0)} numbers each.", "model_mb", 1)
    if rank < 1:
        limits.append(limit)
        return None

    # A mean label is a noisy copy of a value's bias, so the star's own biases take its place.
    edges, counts = ({column: each[column] for column in columns} for each in (edges, counts))
    pair_rows.write_rows(run, encoded, _quick_trees(run, encoded, columns), edges, encoded.shards, store.folder)
    learned = train + encoded.split("validation") if plan.recounts else train
    buckets, validation = (
        Buckets.write(engine, store, learned, counts, plan.bucket_rows),
        store.read(held, list(columns)),
    )
    start = sweeps.started(columns, sizes, direction, rank, validation, run.settings.seed)
    fit = partial(_fit, buckets=buckets, star=start, validation=validation, recounts=plan.recounts, deadline=deadline)
    star, recounted, fading = run_sweeps(engine, plan, fit)

    (_, _, factor, *_), losses = fitting.calibrated(validation, star.scores(validation.codes))
    without = fitting.calibrated(before, np.zeros_like(before.scores))[1]
    if not star.rank or factor <= 0 or not fitting.is_clearly_lower(losses, without):
        return None
    limits += [limit] * (star.rank == rank < plan.rank)  # It has not bound if the rows bear out fewer dimensions.
    replace(buckets, fading=fading).add_to_offsets(engine, star, None, factor, encoded.shards, folder)
    scaled = (replace(each, direction=factor * direction) for each in (star, recounted))
    # With several classes, the same columns may have a further star in another direction.
    has_others = len(evidence) >= len(columns) or store.task.has_output_per_class
    return Found(next(scaled), next(scaled), has_others and 1 - losses.sum() / without.sum() > _GAIN_TO_GO_ON)


def candidate_edges(run: Run, encoded: Encoded) -> dict[int, np.ndarray]:
    """The columns that may take part, those with the most values first."""
    edges = pair_rows.edges_of(encoded, pair_rows.usable_columns(run, encoded))
    sizes = {
        column: np.isfinite(own).sum() or len(pair_rows.code_counts(encoded, column)) for column, own in edges.items()
    }
    ranked = sorted((column for column in edges if sizes[column] >= _FEWEST_CODES), key=lambda column: -sizes[column])
    return {column: edges[column] for column in ranked[:_MOST_COLUMNS]}


def find_stars(
    run: Run, encoded: Encoded, edges: dict[int, np.ndarray], folder: str, update: Update
) -> tuple[Encoded, list[Found]]:
    """The rows' offsets in `folder` then hold the stars' scores, and the table that comes back reads them."""
    plan, config, found = run.plan.vectors, configuration.student(run.settings), list[Found]()
    assert plan
    store, limits = Store.of(run, encoded, f"{folder}/rows"), list(encoded.limits)
    pairs_left, room = min(config.pair_terms, config.pairs or config.pair_terms), plan.most_numbers
    while len(found) < plan.most_stars and pairs_left and (not found or found[-1].leaves_more):
        update(len(found) / plan.most_stars, "looking for pairs of ids")
        if not (more := _next_star(run, encoded, store, edges, min(pairs_left, _MOST_PARTNERS), room, folder, limits)):
            break
        found.append(more)
        encoded, pairs_left = encoded.with_offsets(), pairs_left - len(more.star.columns) + 1
        room -= int(more.star.starts[-1]) * (2 + plan.rank)
    if time.time() > run.plan.timetable.deadline("vectors"):
        run.left_out.append(Omission("some of the search for vectors", "its time ran out", is_for_time=True))
    return replace(encoded, limits=tuple(limits)), found
