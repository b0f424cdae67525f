"""Cutting a table into periods of its time column, and writing each as files of its own."""

import contextlib
import math
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tnt.data import writers
from tnt.data.files import Files, Piece
from tnt.errors import InputError, shown
from tnt.features.target import label_text
from tnt.features.values import Kind, bind_each, canonical
from tnt.pipeline.preparation.roles import Roles
from tnt.runtime.engine import Engine

_CALENDAR = {"day": "D", "week": "W", "month": "M", "hour": "h"}  # In the order in which they are tried.
_ENOUGH_ROWS = 50
_MONDAY = 3 * 86400  # NumPy's weeks start on a Thursday, as 1970 did.


@dataclass(frozen=True)
class Length:
    """A period's length: a key of `_CALENDAR` for dates, which are in UTC, or a width for numbers."""

    every: str | float

    def numbers(self, times: np.ndarray) -> np.ndarray:
        """Each time's period, as a whole number that rises with it."""
        if isinstance(self.every, str):
            seconds = np.floor(times).astype(np.int64) + _MONDAY * (self.every == "week")
            return seconds.astype("M8[s]").astype(f"M8[{_CALENDAR[self.every]}]").astype(np.int64)
        return np.asarray(np.floor(times / self.every + 1e-9), np.int64)

    def name(self, number: int) -> str | float:
        """Where that period starts."""
        if not isinstance(self.every, str):
            return round(number * self.every, 9)
        start = np.datetime64(number, _CALENDAR[self.every])  # type: ignore[call-overload]
        if self.every == "week":
            start = start - np.timedelta64(3, "D")
        return str(start).replace("T", " ") + ":00" * (self.every == "hour")


def lengths(every: Any, kind: Kind, column: str) -> list[Length]:
    """Those to try, for a time column of this kind."""
    if kind == "date":
        if every not in (None, *_CALENDAR):
            raise InputError(f"--every takes hour, day, week or month for the dates in {shown(column)}, not {every}.")
        return [Length(each) for each in _CALENDAR if every in (None, each)]
    if every is None:
        return [Length(10**power) for power in range(13)]
    with contextlib.suppress(ValueError):
        if 0 < (width := float(every)) < math.inf:
            return [Length(int(width) if width.is_integer() else width)]
    raise InputError(f"--every takes a number above zero for the numbers in {shown(column)}, not {shown(every)}.")


def _times(batch: pa.RecordBatch, column: str, kind: Kind) -> np.ndarray:
    times = np.asarray(canonical(column, batch[column], kind))
    if not np.isfinite(times).all():
        raise InputError(f"Column {shown(column)}, set as columns.time, has missing values. Remove those rows.")
    return times


def last_periods(
    engine: Engine, files: Files, column: str, kind: Kind, tried: list[Length], count: int
) -> tuple[Length, list[int]]:
    """The first length whose periods have enough rows, and the last `count` of those periods that have any."""

    def latest(sizes: Counter[int]) -> Counter[int]:
        return Counter(dict(sorted(sizes.items())[-count - 1 :]))

    def of_piece(piece: Piece) -> list[Counter[int]]:
        found = [Counter[int]() for _ in tried]
        for batch in files.read(piece, [column]):
            times = _times(batch, column, kind)
            for i, length in enumerate(tried):
                numbers, rows = (
                    each[-count - 1 :].tolist() for each in np.unique(length.numbers(times), return_counts=True)
                )
                found[i] = latest(found[i] + Counter(dict(zip(numbers, rows, strict=True))))
        return found

    by_length = zip(*engine.map(of_piece, files.pieces()), strict=True)
    for length, by_piece in zip(tried, by_length, strict=False):
        sizes = latest(sum(by_piece, Counter[int]()))
        if len(sizes) > count and (len(tried) == 1 or np.median([*sizes.values()]) >= _ENOUGH_ROWS):
            return length, list(sizes)[1:]
    raise InputError(
        f"Column {shown(column)} does not span {count} periods of enough rows, with earlier rows to train on. "
        "Lower --periods, or set their length with --every."
    )


class Part(NamedTuple):
    """One file of a period."""

    path: str
    labelled: int


def write_periods(
    engine: Engine, files: Files, roles: Roles, kind: Kind, length: Length, numbers: list[int], folder: str
) -> list[list[Part]]:
    """The files of all rows before the first of these periods, and then those of each period."""
    names, time = bind_each(roles.used, files.schema.names), str(roles.time)

    def write(job: tuple[int, Piece]) -> dict[int, Part]:
        by_place: dict[int, list[pa.RecordBatch]] = {}
        for batch in files.read(job[1], names):
            places = np.searchsorted(numbers, length.numbers(_times(batch, time, kind)), "right")
            for place in np.unique(places).tolist():
                by_place.setdefault(place, []).append(batch.filter(pa.array(places == place)))
        written = {}
        for place, batches in by_place.items():
            rows = writers.write_parquet(path := writers.part_path(f"{folder}/{place}", job[0]), batches)
            written[place] = Part(path, rows - sum(label_text(roles.label, b[roles.label]).null_count for b in batches))
        return written

    written = engine.map(write, list(enumerate(files.pieces())))
    return [[own[place] for own in written if place in own] for place in range(len(numbers) + 1)]
