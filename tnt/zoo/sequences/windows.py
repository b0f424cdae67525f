"""A long table, with a row for each entity and time, as windows of each entity's last steps."""

import dataclasses
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tnt.data.datasets import Dataset, Featurizer, RowError
from tnt.errors import InputError, shown
from tnt.explain.phrases import value_text
from tnt.features.columns import Column
from tnt.features.encoder import LARGEST
from tnt.features.hashing import hash_rows
from tnt.features.values import bind, canonical
from tnt.kernels.compiled import spans

SUMMARIES = ("last", "first", "mean", "min", "max", "spread", "count")


def uniform(column: Column, values: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Canonical values in a type that still tells their kind, with null for missing."""
    found = column.read(values)
    if not isinstance(found, np.ndarray):
        return pc.if_else(pc.equal(found, ""), None, found)
    if column.kind == "date":
        return pa.array(np.rint(np.nan_to_num(found) * 1e6).astype(np.int64), pa.timestamp("us"), np.isnan(found))
    return pa.array(found, from_pandas=True)


def summarise(windows: np.ndarray) -> np.ndarray:
    """(n, steps, channels), with NaN for missing, to (n, channels, SUMMARIES)."""
    known = ~np.isnan(windows)
    count = known.sum(axis=1)
    places = windows.shape[1] - 1 - known[:, ::-1].argmax(axis=1), known.argmax(axis=1)
    ends = [np.take_along_axis(windows, at[:, None], 1)[:, 0] for at in places]
    with np.errstate(invalid="ignore"):
        mean = windows.sum(axis=1, where=known) / count
        spread = np.sqrt(np.square(windows - mean[:, None]).sum(axis=1, where=known) / count)
    return np.stack([*ends, mean, np.fmin.reduce(windows, 1), np.fmax.reduce(windows, 1), spread, count], axis=-1)


class Ordered(NamedTuple):
    rows: np.ndarray  # by entity, then time
    starts: np.ndarray  # for each of those, where in `rows` its entity begins
    lasts: np.ndarray  # where each entity ends


@dataclass(frozen=True)
class Sequences(Featurizer):
    part_type = "sequences"
    spans_rows = True

    entity: str
    time: Column
    channels: list[Column]  # numbers that change over time
    others: list[Column]  # read from the latest row that has a value
    steps: int
    per: str  # an example for each "entity", or for each "row"

    @property
    def raw(self) -> list[Column]:
        return [Column(self.entity, "category"), self.time, *self.channels, *self.others]

    @property
    def columns(self) -> list[Column]:
        return [*self.others, *(Column(f"{c.name} ({what})", "number") for c in self.channels for what in SUMMARIES)]

    @property
    def signal_bytes(self) -> int:
        return 4 * self.steps * len(self.channels)

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return dataclasses.asdict(self), {}

    @classmethod
    def restored(cls, about: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        channels, others = (list(map(Column.restored, about[name])) for name in ("channels", "others"))
        return cls(about["entity"], Column.restored(about["time"]), channels, others, about["steps"], about["per"])

    @property
    def key_columns(self) -> list[str]:
        return [self.entity] if self.merges_rows else [self.entity, self.time.name]

    @property
    def merges_rows(self) -> bool:
        return self.per == "entity"

    def history(self, table: pa.Table, row: int) -> np.ndarray:
        order, starts, lasts = self.ordered(table)
        at = int(np.flatnonzero(order == row)[0])
        last = lasts[np.searchsorted(lasts, at)] if self.merges_rows else at
        return np.asarray(order[starts[at] : last + 1])

    def places(self, table: pa.Table) -> np.ndarray:
        return hash_rows([canonical(self.entity, table[bind(self.entity, table.column_names)], "category")], [0])

    def row_name(self, table: pa.Table, row: int) -> str:
        (entity,) = canonical(self.entity, table[self.entity].slice(row, 1), "category").tolist()
        (time,) = canonical(self.time.name, table[self.time.name].slice(row, 1), self.time.kind)
        return f"{self.entity} = {shown(entity)}, {self.time.name} = {value_text(self.time, time)}"

    def require_keys(self, table: pa.Table) -> None:
        for column in self.raw[:2]:
            values = uniform(column, table[bind(column.name, table.column_names)])
            for row in np.flatnonzero(values.is_null())[:1].tolist():
                raise RowError(row, f"has no {shown(column.name)}, so no sequence can place it. Fill it in.")

    def ordered(self, table: pa.Table) -> Ordered:
        self.require_keys(table)
        entities = pc.dictionary_encode(canonical(self.entity, table[self.entity], "category")).indices.to_numpy()
        times = np.asarray(canonical(self.time.name, table[self.time.name], self.time.kind))
        rows = np.lexsort((times, entities))
        entities = entities[rows]
        for at in np.flatnonzero((np.diff(entities) == 0) & (np.diff(times[rows]) == 0))[:1]:
            raise InputError(f"Two rows have {self.row_name(table, rows[at])}. Merge them into one.")
        return Ordered(rows, np.searchsorted(entities, entities), np.flatnonzero(np.diff(entities, append=-1)))

    def dataset(self, table: pa.Table) -> Dataset:
        """In the order of their last rows. A short window is padded at its start with missing values."""
        rows, starts, lasts = self.ordered(table)
        values = np.empty((len(rows), len(self.channels)))
        for i, column in enumerate(self.channels):
            found = np.asarray(column.read(table[column.name]))[rows]
            values[:, i] = np.where(np.isin(found, column.special), np.nan, found.clip(-LARGEST, LARGEST))
        others = [uniform(column, table[column.name]).take(rows) for column in self.others]

        def latest(known: np.ndarray) -> np.ndarray:
            """For each place, the last known one up to it, which may lie in an earlier entity."""
            return np.maximum.accumulate(np.where(known, np.arange(len(known)), -1))

        anything = np.any([~np.isnan(values).all(axis=1), *(np.asarray(each.is_valid()) for each in others)], axis=0)
        for at in lasts[latest(anything)[lasts] < starts[lasts]][:1]:
            raise InputError(
                f"The sequence that ends at {self.row_name(table, rows[at])} is empty: none of its rows has a value. "
                "Remove it."
            )
        ends = lasts if self.per == "entity" else np.arange(len(rows))
        ends = ends[np.argsort(rows[ends])]
        signal = np.empty((len(ends), self.steps, len(self.channels)), np.float32)
        summaries = np.empty((len(ends), len(self.channels), len(SUMMARIES)))
        for first, stop in spans(len(ends), max(1, 2**20 // (self.steps * len(self.channels)))):
            places = ends[first:stop, None] - np.arange(self.steps)[::-1]
            windows = np.where((places >= starts[ends[first:stop], None])[..., None], values[places.clip(0)], np.nan)
            signal[first:stop], summaries[first:stop] = windows, summarise(windows)
        taken = [latest(np.asarray(each.is_valid()))[ends] for each in others]
        kept = [each.take(pa.array(at, mask=at < starts[ends])) for each, at in zip(others, taken, strict=True)]
        flat = summaries.reshape(len(ends), len(self.channels) * len(SUMMARIES))
        wide = pa.table([*kept, *np.ascontiguousarray(flat.T)], [column.name for column in self.columns])
        return Dataset(wide, signal.reshape(len(ends), self.steps * len(self.channels)).view(np.uint8), rows[ends])
