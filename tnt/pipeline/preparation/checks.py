"""What a careful person would notice in a table before training on it."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tnt.errors import SHARED_ROWS, shown
from tnt.features.columns import Column
from tnt.features.items import words
from tnt.features.profile import WITH_UNIT
from tnt.features.target import Target
from tnt.features.values import Canonical, count_true, loose_spelling
from tnt.pipeline.preparation.canonical import inputs
from tnt.pipeline.preparation.statistics import TableStatistics

# A column needs this many different values before one of them can stand out.
_FEWEST_TO_JUDGE = 10
IMPORTED_FOREST_WARNING = (
    "The imported forest cannot say which rows it was trained on. Any of them among these flatter its leaves, and the "
    "metrics of every stage. Train TNT on later rows, or at least give new ones with --test."
)
_LEAK_SHARE = 0.9  # of the label's variance


def describe_task(statistics: TableStatistics) -> str:
    target, size = statistics.target, f"{statistics.rows:,} rows, {len(statistics.columns):,} input columns."
    if statistics.roles.teacher == target.name:
        kind = "probabilities" if target.classes else "plain numbers"
        return f"Task: follow {shown(target.name)} as {kind}. {size}"
    text = f"Task: {target.task}. Label {shown(target.name)}, {size}"
    if target.task.has_positive_class:
        positives = sum(rows for value, rows in statistics.labels.items() if target.index(value) == 1)
        share = positives / statistics.rows
        return f"{text} The positive class is {shown(target.classes[1])}: {positives:,} rows, {share:.2%}."
    return f"{text} {len(target.classes)} classes." if target.classes else text


def data_warnings(statistics: TableStatistics, table: pa.Table, given_task: str | None) -> list[str]:
    """`table` is a sample of canonical rows, and `given_task` the setting `task`."""
    values, labels = inputs(table, len(statistics.columns)), statistics.target.matrix(table["label"].to_numpy())
    warnings = [] if given_task else _about_counts(statistics.target, table["label"].to_numpy())
    for column, data in zip(statistics.columns, values, strict=True):
        if column.is_bag or column.role != "input":
            continue
        about = partial(_about_numbers, column) if isinstance(data, np.ndarray) else _about_categories
        found = about(data, statistics.rows)
        if _explained_share(data, labels) > _LEAK_SHARE:
            found.append("predicts the label almost alone. If it is known only afterwards, list it in columns.ignore.")
        warnings += [f"Column {shown(column.name)} {text}" for text in found]
    if rare := sum(rows < 5 for rows in statistics.labels.values()):
        warnings.append(f"Classes with under 5 rows are neither validated nor tested, and the label has {rare:,}.")
    return warnings


def _about_counts(target: Target, encoded: np.ndarray) -> list[str]:
    """Counts are whole, start near zero and thin out toward the top, or else vary about as much as their mean."""
    if target.task.has_positive_class or any(type(each) is not int for each in target.classes):
        return []
    values = np.array(target.classes, float)[encoded.astype(int)] if target.classes else encoded
    if values.min() < 0 or (values % 1).any() or not values.std():
        return []
    distinct, rows = np.unique(values, return_counts=True)
    skew = np.mean(((values - values.mean()) / values.std()) ** 3)
    thins_out = distinct[0] <= 1 and skew > 0.2 and rows[-1] < len(values) / (2 * len(distinct))
    if not (
        thins_out or (len(distinct) > _FEWEST_TO_JUDGE and rows[-1] < 5 and 0.7 < values.var() / values.mean() < 1.5)
    ):
        return []
    return [
        f"Label {shown(target.name)} looks like counts, but is read as {target.task}. "
        f"If it is counts, set task=poisson. If not, set task={target.task}."
    ]


_ID_LIKE = "looks like an id: nearly every value is different. Set it as columns.id, or list it in columns.ignore."
_AMOUNT = rf"{WITH_UNIT}|^-?\d{{1,3}}([.,]\d{{3}})+$"


def _are_sentences(cells: list[str]) -> bool:
    """An id has several words too, such as the parts of a UUID, but is ASCII without spaces."""
    return bool(np.mean([len(words(cell)) >= 3 and (" " in cell or not cell.isascii()) for cell in cells]) > 0.5)


def _seldom_repeats(distinct: int, sampled: int, rows: int, share: float) -> bool:
    """Whether under this share of all the rows repeat a value. A sample shows fewer repeats, by its share."""
    return distinct > 50 and (1 - distinct / sampled) * max(0.8 * rows / sampled, 1) < share


def _about_categories(text: pa.Array, rows: int) -> list[str]:
    distinct = text.filter(pc.not_equal(text, "")).unique()
    if count_true(pc.match_substring_regex(distinct, _AMOUNT)) > len(distinct) / 2:
        return []  # Amounts differ from row to row as ids do, and their column has had its own warning.
    if len(distinct) > max(0.5 * len(text), 50) and _are_sentences(distinct[:200].to_pylist()):
        return ["has long text that seldom repeats, so as a category it says little. List it in columns.text."]
    if _seldom_repeats(len(distinct), len(text), rows, 0.1):
        return [_ID_LIKE]
    seen: dict[str, str] = {}
    for value in sorted(distinct.to_pylist()) if len(distinct) <= 1000 else ():
        twin = seen.setdefault(loose_spelling(value), value)
        if twin != value:
            is_shared = min(count_true(pc.equal(text, each)) for each in (twin, value)) >= SHARED_ROWS
            both = f"both {shown(twin)} and {shown(value)}" if is_shared else "values that differ only in case or marks"
            return [f"has {both}, which count as different categories."]
    return []


def _about_numbers(column: Column, data: np.ndarray, rows: int) -> list[str]:
    values, counts = np.unique(data[np.isfinite(data) & ~np.isin(data, column.special)], return_counts=True)
    if not len(values):
        return ["has no values, and is not used."]
    if column.kind == "date":
        return []
    is_amount = column.reading.currency or column.reading.grouped
    if _seldom_repeats(len(values), len(data), rows, 0.03) and (values == np.round(values)).all() and not is_amount:
        return [_ID_LIKE]
    likely = _likely_codes(values, counts)
    if len(likely):
        shared = likely[counts[np.searchsorted(values, likely)] >= SHARED_ROWS]
        listed = ", ".join(f"{value:g}" for value in shared) or "a few far beyond the rest"
        return [f"has values that look like special codes: {listed}. If they are, list them in columns.special."]
    return []


def _likely_codes(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Repeated values that lie far beyond the rest. `values` are sorted and distinct.

    A value that is spelled as codes are (96 to 99, 999, -1, -999) need only lie outside the rest. Any other, such as
    a sensor's -200, must be the least or the greatest, and far more frequent than its neighbours.
    """
    is_code = np.isin(np.abs(values), [96, 97, 98, 99, 998, 999, 9998, 9999, 99999, 999999]) | (values == -1)
    if len(values) > _FEWEST_TO_JUDGE:
        for end, near in ((0, slice(1, 6)), (-1, slice(-6, -1))):
            is_code[end] |= values[end] != 0 and counts[end] >= max(5, 3 * counts[near].max())
    rest = values[~is_code]
    if len(rest) < 3:
        return values[:0]
    span = rest[-1] - rest[0]
    apart = (values > rest[-1] + span) | (values < rest[0] - span / 2) | ((values < 0) & (rest[0] >= 0))
    return np.asarray(values[is_code & apart & (counts > 1)])


def _explained_share(data: Canonical, labels: np.ndarray) -> float:
    """How much of the label's variance a row's neighbours in this column explain, the row itself left out."""
    if isinstance(data, np.ndarray):
        ordered = np.sort(data)
        groups = np.searchsorted(ordered, data) * min(64, len(data) // 10 + 1) // len(data)
        if len(np.unique(ordered)) <= 64:
            groups = np.searchsorted(np.unique(ordered), data)
    else:
        groups = data.dictionary_encode().indices.to_numpy()
    centered, others = labels - labels.mean(axis=0), np.maximum(np.bincount(groups)[groups] - 1, 1)
    errors = sum(((y - (np.bincount(groups, y)[groups] - y) / others) ** 2).sum() for y in centered.T)
    return float(1 - errors / max((centered**2).sum(), 1e-300)) if centered.any() else 0.0
