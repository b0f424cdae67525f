"""From raw columns to the features that gates test. Every feature comes from exactly one raw column."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tnt.errors import SHARED_ROWS
from tnt.features.aliases import Aliases
from tnt.features.bags import Bag
from tnt.features.columns import Column
from tnt.features.values import Canonical, bind_all
from tnt.features.vocabulary import FIRST_VALUE, MISSING, UNSEEN, Vocabulary
from tnt.kernels.compiled import in_threads, kernel

CALENDAR = ("month", "day", "weekday", "hour")
FEATURE_KINDS = ("value", "missing", "special", *CALENDAR, "count", "mean")
_BAG_KINDS = ("size", "sum")  # The kernel reads these as it does a value.
_VALUE, _MISSING, _SPECIAL, _MONTH = range(4)
_COUNT = FEATURE_KINDS.index("count")
# Infinities are clipped to this, so that a gate's arithmetic stays finite.
LARGEST = 1e30
FeatureSources = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Feature:
    column: int
    kind: str
    # This says which special code is meant, which column of the encodings table, or which of a bag's numbers.
    part: int = 0


class Rows(NamedTuple):
    """Rows ready for the kernels, one array row for each column."""

    # float64. A list or text column has its cells' sizes here. The sums of all such columns follow the last column.
    numbers: np.ndarray  # (all other columns + sums, n)
    slots: np.ndarray  # (category columns, n) int32

    def take(self, rows: slice | np.ndarray) -> "Rows":
        return Rows(*(np.ascontiguousarray(part[:, rows]) for part in self))


def calendar(seconds: Any) -> tuple[Any, Any, Any, Any]:
    """Month (1-12), day (1-31), weekday (Monday is 0) and hour in UTC.

    It uses only + - * //, so that exporters can run it on their own expressions. Years start in March here,
    which puts the leap day last, and the calendar repeats every 146,097 days.
    """
    days = seconds // 86400
    in_era = days + 719468 - (days + 719468) // 146097 * 146097
    year = (in_era - in_era // 1460 + in_era // 36524 - in_era // 146096) // 365
    in_year = in_era - (year * 365 + year // 4 - year // 100)
    month = (in_year * 5 + 2) // 153
    day = in_year - (month * 153 + 2) // 5 + 1
    return month + 3 - (month + 2) // 12 * 12, day, days + 3 - (days + 3) // 7 * 7, seconds // 3600 - days * 24


_calendar = kernel(calendar)


@kernel
def expand(
    sources: FeatureSources, numbers: np.ndarray, slots: np.ndarray, start: int, size: int, out: np.ndarray
) -> None:
    """Write the features of `size` rows from `start` into `out` (features, at least size)."""
    steps, special_starts, special, encodings = sources
    for feature in range(len(steps)):
        kind, source, part = steps[feature, 0], steps[feature, 1], steps[feature, 2]
        if kind >= _COUNT:
            for i in range(size):
                out[feature, i] = encodings[slots[source, start + i], part]
            continue
        for i in range(size):
            value = numbers[source, start + i]
            if kind == _VALUE:
                value = LARGEST if value > LARGEST else -LARGEST if value < -LARGEST else value
                for code in range(special_starts[source], special_starts[source + 1]):
                    value = np.nan if value == special[code] else value
            elif kind == _MISSING:
                value = 1.0 if np.isnan(value) else 0.0
            elif kind == _SPECIAL:
                value = 1.0 if value == special[special_starts[source] + part] else 0.0
            elif not np.isnan(value):
                value = _calendar(value)[kind - _MONTH]
            out[feature, i] = value


@kernel
def _fields(slots: np.ndarray, slot_starts: np.ndarray, starts: np.ndarray) -> np.ndarray:
    out = np.empty(slots.shape[::-1], np.int32)
    for row in range(len(out)):
        for column in range(len(slots)):
            field = starts[column] + slots[column, row] - slot_starts[column]
            out[row, column] = field if field < starts[column + 1] else starts[column] + UNSEEN
    return out


def possible_features(columns: list[Column], means: int, bags: tuple[Bag, ...] = ()) -> list[Feature]:
    features, sums = [], {bag.column: bag.width for bag in bags}
    for i, column in enumerate(columns):
        if column.kind == "category":
            features += [Feature(i, "count"), *(Feature(i, "mean", 1 + k) for k in range(means))]
        elif column.is_bag:
            features += [Feature(i, "size"), *(Feature(i, "sum", 1 + k) for k in range(sums[i]))]
        elif column.role == "input":
            features += [Feature(i, "value"), Feature(i, "missing")]
            features += [Feature(i, "special", k) for k in range(len(column.special))]
            features += [Feature(i, part) for part in CALENDAR if column.kind == "date"]
    return features


@dataclass(frozen=True)
class Encoder:
    columns: list[Column]
    features: list[Feature]
    vocabulary: Vocabulary
    encodings: np.ndarray  # (slots, 1 + means) float32: log(1 + count), then mean labels
    bags: tuple[Bag, ...] = ()  # One for each list, text or vector column.
    rows_a_count: float = 1.0  # An update scales its counts to those of the first training, so one is this many rows.

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def categories(self) -> list[int]:
        return [i for i, column in enumerate(self.columns) if column.kind == "category"]

    @cached_property
    def numbers(self) -> list[int]:
        return [i for i, column in enumerate(self.columns) if column.kind != "category"]

    @cached_property
    def position(self) -> dict[int, int]:
        """Each column's row in `Rows.numbers` or `Rows.slots`."""
        return {column: i for group in (self.categories, self.numbers) for i, column in enumerate(group)}

    @cached_property
    def bag_of(self) -> dict[int, Bag]:
        return {bag.column: bag for bag in self.bags}

    @cached_property
    def number_owners(self) -> list[int]:
        """The column that each row of `Rows.numbers` comes from."""
        return [*self.numbers, *(bag.column for bag in self.bags for _ in range(bag.width))]

    @cached_property
    def number_rows(self) -> dict[int, list[int]]:
        """The inverse of `number_owners`."""
        found: dict[int, list[int]] = {}
        for row, column in enumerate(self.number_owners):
            found.setdefault(column, []).append(row)
        return found

    @cached_property
    def offset_columns(self) -> list[int]:
        """Those of the exposure and the offset."""
        return [i for i, column in enumerate(self.columns) if column.role != "input"]

    def values_with(self, position: int, rows: float) -> int:
        """How many of a category column's first values each had that many training rows."""
        logs = self.encodings[self.vocabulary.starts[position] + FIRST_VALUE : self.vocabulary.starts[position + 1], 0]
        return int(np.cumprod(np.expm1(logs.astype(float)) * self.rows_a_count >= rows - 0.01).sum())

    def first_rare_slot(self, position: int) -> int:
        """Within a category column, the slot from which values have too few rows to be named in what is shared."""
        return FIRST_VALUE + self.values_with(position, SHARED_ROWS)

    def first_values(self, counts: dict[int, int]) -> "Encoder":
        """With only so many of the first values or items of each of these columns. The others are then unseen."""
        starts, values = self.vocabulary.starts, []
        for position, column in enumerate(self.categories):
            values.append(self.vocabulary.values(position)[: counts.get(column)])
        kept = [
            self.encodings[start : start + FIRST_VALUE + len(own)] for start, own in zip(starts, values, strict=False)
        ]
        return replace(
            self,
            vocabulary=Vocabulary.of(values),
            encodings=np.concatenate([self.encodings[:0], *kept]),
            bags=tuple(bag.first(counts.get(bag.column, len(bag.items))) for bag in self.bags),
        )

    def offsets(self, rows: Rows, column: int) -> np.ndarray:
        """(n,) What one of the `offset_columns` adds to the score."""
        return self.columns[column].offsets(rows.numbers[self.position[column]])

    def with_offsets(self, scores: np.ndarray, rows: Rows) -> np.ndarray:
        for column in self.offset_columns:
            scores = scores + self.offsets(rows, column)[:, None]
        return scores

    @cached_property
    def sources(self) -> np.ndarray:
        """(columns, 2), for kernels: whether each is a category, and its `position`."""
        return np.array(
            [(column.kind == "category", self.position[i]) for i, column in enumerate(self.columns)], np.int64
        )

    @cached_property
    def feature_columns(self) -> np.ndarray:
        return np.array([feature.column for feature in self.features], np.int64)

    @cached_property
    def feature_sources(self) -> FeatureSources:
        steps = [
            (_VALUE, self.number_rows[f.column][f.part], 0)
            if f.kind in _BAG_KINDS
            else (FEATURE_KINDS.index(f.kind), self.position[f.column], f.part)
            for f in self.features
        ]
        special = [self.columns[i].special for i in self.number_owners]
        return (
            np.array(steps, np.int64).reshape(-1, 3),
            np.cumsum([0, *map(len, special)]),
            np.array([code for codes in special for code in codes], np.float64),
            self.encodings,
        )

    @cached_property
    def aliases(self) -> list[Aliases]:
        return [Aliases(self.vocabulary, position) for position in range(len(self.categories))]

    def read(self, table: pa.Table, only: Sequence[int] | None = None) -> Rows:
        """Bind raw columns by name; others are ignored. With `only`, all columns but those are taken as missing."""
        wanted = range(len(self.columns)) if only is None else only
        bound = bind_all([self.names[i] for i in wanted], table.column_names)
        raw = {i: table[name] for i, name in zip(wanted, bound, strict=True)}
        rows = self._empty_rows(table.num_rows) if only is None else self.missing_rows(table.num_rows)
        return self._fill(rows, wanted, lambda i: self.columns[i].read(raw[i]))

    def missing_rows(self, size: int) -> Rows:
        slots = np.repeat(self.vocabulary.starts[:-1, None] + MISSING, size, axis=1).astype(np.int32)
        return Rows(np.full((len(self.number_owners), size), np.nan), slots)

    def rows(self, columns: list[Canonical]) -> Rows:
        return self._fill(self._empty_rows(len(columns[0])), range(len(self.columns)), columns.__getitem__)

    def some_rows(self, size: int, columns: dict[int, Canonical]) -> Rows:
        """All columns but these are taken as missing."""
        return self._fill(self.missing_rows(size), list(columns), columns.__getitem__)

    def _empty_rows(self, size: int) -> Rows:
        return Rows(np.empty((len(self.number_owners), size)), np.empty((len(self.categories), size), np.int32))

    def _fill(self, rows: Rows, wanted: Sequence[int], values: Any) -> Rows:
        """Write `values(i)` into `rows`, for each wanted column i."""
        position, aliases = self.position, self.aliases

        def fill(columns: Sequence[int]) -> None:
            for i in columns:
                if self.columns[i].kind == "category":
                    self._find(aliases[position[i]], position[i], values(i), rows.slots[position[i]])
                elif self.columns[i].is_bag:
                    rows.numbers[self.number_rows[i]] = self.bag_of[i].numbers(values(i))
                else:
                    rows.numbers[position[i]] = values(i)

        parts = 8 if rows.numbers.shape[1] > 2000 else 1
        in_threads(fill, [wanted[first::parts] for first in range(parts)])
        return rows

    def _find(self, aliases: Aliases, position: int, text: pa.Array, slots: np.ndarray) -> None:
        """Write the slot of each cell of one category column. A dictionary's values are each looked up once."""
        if isinstance(text, pa.DictionaryArray):
            distinct = np.empty(len(text.dictionary), np.int32)
            self._find(aliases, position, text.dictionary.cast(pa.large_string()), distinct)
            slots[:] = distinct[text.indices.to_numpy()]
        else:
            self.vocabulary.find(position, text, slots)
            aliases.resolve(text, slots)

    def fields(self, rows: Rows, starts: np.ndarray) -> np.ndarray:
        """(n, category columns) ids, from `starts[c]` on for column c. A value too rare for its own is unseen."""
        return _fields(rows.slots, self.vocabulary.starts, np.asarray(starts, np.int64))

    def transform(self, rows: Rows) -> np.ndarray:
        """Features (features, n), float64, NaN for missing."""
        out = np.empty((len(self.features), rows.numbers.shape[1]))
        expand(self.feature_sources, *rows, 0, out.shape[1], out)
        return out
