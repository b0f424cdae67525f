"""Telling which columns of whole numbers are ids, such as a user's, and so should be read as categories.

An id's values each have an effect of their own, alone or with another column, and neighbouring values have nothing in
common. So each column is read both ways, as its single values and as ranges of them, and held-out rows say which
foretells the label better. A number must lose clearly, since only a number says anything of a value that is new.
"""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tnt.errors import shown
from tnt.factors.screening import LEAST_Z, product_test, value_means
from tnt.features.columns import Column
from tnt.features.hashing import hash_rows, uniform
from tnt.features.target import Target
from tnt.pairs.rows import held_out, z_score
from tnt.pipeline.planning.facts import VALUES_OF_AN_ID
from tnt.pipeline.planning.rules import screened_rows
from tnt.pipeline.preparation.canonical import input_of, inputs
from tnt.pipeline.preparation.statistics import TableStatistics
from tnt.runtime.engine import Engine
from tnt.runtime.shuffle import Shuffle

_MOST_TESTED, _MOST_PAIRED = 24, 8  # Of the columns with the most values.
_VALUES_TO_SAMPLE_BY = 1000  # With fewer, a sample of single rows has many rows of each, and all of them.
# Single values must explain this many times as much as ranges do. Even an age or an amount has some values that stand
# out. Where its bins keep all values apart, trees find those themselves, so there a category must lead by more.
_LEAD, _CLEAR_LEAD, _VALUES_IN_BINS = 2, 9, 255
_SAMPLED = 13  # A salt.


def _may_be_id(column: Column, values: Any) -> bool:
    reading = column.reading
    if column.kind != "number" or column.role != "input" or column.special:
        return False
    return not (reading.grouped or reading.currency or reading.unit or (values[np.isfinite(values)] % 1).any())


def _ranges(values: np.ndarray) -> np.ndarray:
    """Codes for ranges of the values, which are narrow both where the rows lie thick and where the values do."""
    distinct = np.unique(present := values[np.isfinite(values)])
    steps = np.linspace(0, 1, np.clip(len(distinct) // 25, 6, 16) + 1)
    if not len(present):
        return np.zeros(len(values), np.int64)
    edges = np.union1d(np.quantile(present, steps), np.quantile(distinct, steps))
    return np.asarray(np.searchsorted(edges, values))


def _labels(target: Target, labels: np.ndarray) -> list[np.ndarray]:
    """Each of the three most frequent classes against the rest, or else the ranks, which no outlier can sway."""
    _, places, counts = np.unique(labels, return_inverse=True, return_counts=True)
    if target.task.has_output_per_class:
        found = [(places == each) * 1.0 for each in np.argsort(-counts, kind="stable")[:3]]
    else:
        found = [(counts.cumsum() - counts / 2)[places] / len(labels)]
    return [each - each.mean() for each in found]


def _is_id(table: pa.Table, target: Target, column: int, finer: list[int], partners: list[int]) -> bool:
    """`finer` are the columns with more values. What one of them explains, as a video does its length, is theirs."""
    held = held_out(table["block"].to_numpy())
    if held.all():
        return False
    coded = {i: table[str(i)].combine_chunks().dictionary_encode() for i in {column, *finer, *partners}}
    codes = {i: each.indices.to_numpy().astype(np.int64) for i, each in coded.items()}
    ranges = _ranges(table["value"].to_numpy())

    def alone(own: np.ndarray, values: np.ndarray) -> float:
        return z_score(value_means(own, values, ~held)[held], values[held] - values[held].mean())

    def is_better(by_value: float, by_range: float, times: float) -> bool:
        """The square of a z-score grows as the variance explained."""
        return by_value > LEAST_Z and by_value**2 > times * max(by_range, 0) ** 2

    times = _CLEAR_LEAD if codes[column].max() < _VALUES_IN_BINS else _LEAD
    for labels in _labels(target, table["label"].to_numpy()):
        rest = labels
        for other in finer:
            rest = rest - value_means(codes[other], rest, ~held)
        if is_better(alone(codes[column], rest), alone(ranges, labels), times):
            return True
        for other in partners:
            z = product_test(codes[column], codes[other], labels, held)[0]
            if z > LEAST_Z and is_better(z, product_test(ranges, codes[other], labels, held)[0], _CLEAR_LEAD):
                return True
    return False


def find(
    engine: Engine,
    statistics: TableStatistics,
    kept_as_numbers: Collection[str],
    parts: Sequence[Any],
    read: Callable[[Any], pa.Table],
    folder: str,
) -> list[str]:
    """The names of the ids. `read` gives the canonical training rows of each of `parts`, with their keys and blocks."""
    columns, target, sample = statistics.columns, statistics.target, read(parts[0]).slice(0, 100_000)
    sizes, numbers = dict[int, int](), set[int]()
    for i, (column, values) in enumerate(zip(columns, inputs(sample, len(columns)), strict=True)):
        if _may_be_id(column, values) and column.name not in kept_as_numbers:
            numbers.add(i)
        if i in numbers or column.kind == "category":
            sizes[i] = len(sample[f"x{i}"].unique())
    # Of two columns with as many values, the one that is a category already comes first.
    ranked = sorted((i for i in sizes if sizes[i] >= VALUES_OF_AN_ID), key=lambda i: (-sizes[i], i in numbers))
    ranked, share = ranked[:_MOST_TESTED], screened_rows(statistics.rows) / statistics.rows
    if not (tested := [i for i in ranked if i in numbers]):
        return []

    def tables(part: Any) -> Iterator[pa.Table]:
        table = read(part)
        values = {i: input_of(table, i) for i in ranked}
        hashes = {i: hash_rows([values[i]], [0]) for i in ranked}
        common = table.select(["key", "block", "label"])
        for i, own in hashes.items():
            common = common.append_column(str(i), [own.astype(np.uint32)])
        for place, i in enumerate(tested):
            chances = uniform(hashes[i] if sizes[i] >= _VALUES_TO_SAMPLE_BY else table["key"].to_numpy(), _SAMPLED)
            kept = common.append_column("value", [values[i]]).filter(chances < share)
            yield kept.append_column("place", [np.full(len(kept), place, np.uint32)])

    def test(place: int, table: pa.Table) -> bool:
        column, paired = tested[place], ranked[:_MOST_PAIRED]
        partners = [each for each in paired if each != column] if column in paired else []
        return _is_id(table.sort_by("key"), target, column, ranked[: ranked.index(column)], partners)

    found = Shuffle(engine, len(tested), 1_000_000, folder).run(parts, tables, lambda t: t["place"].to_numpy(), test)
    return [columns[i].name for i in sorted(i for place, i in enumerate(tested) if found.get(place))]


def with_ids(statistics: TableStatistics, names: list[str]) -> TableStatistics:
    if not names:
        return statistics
    note = (
        f"These columns of whole numbers are read as categories, since held-out rows show that their values have "
        f"effects of their own, in no order: {', '.join(map(shown, names))}. To keep one a number, list it in "
        "columns.numeric."
    )
    return dataclasses.replace(
        statistics,
        roles=statistics.roles.with_categories(names),
        columns=[Column(each.name, "category") if each.name in names else each for each in statistics.columns],
        warnings=[*statistics.warnings, note],
    )
