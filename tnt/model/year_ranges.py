"""Readings for columns that saved none, worked out from the summary of their training rows."""

import dataclasses
from datetime import date
from typing import Any

from tnt.features.columns import Column
from tnt.features.encoder import Encoder
from tnt.features.spelling.reading import Reading

_SECONDS_A_YEAR = 365.2425 * 86400


def _last_year(seconds: list[float]) -> int | None:
    """The end of the hundred years around the dates that training saw."""
    if not seconds:
        return None
    first, last = (int(1970 + each // _SECONDS_A_YEAR) for each in (min(seconds), max(seconds)))
    return min(max((first + last) // 2 + 50, last, 100), date.max.year)


def with_year_ranges(encoder: Encoder, summary: dict[str, Any]) -> Encoder:
    """A column that had no year of two digits in training may have one in scoring."""

    def completed(column: Column, about: dict[str, Any]) -> Column:
        if column.kind != "date" or column.reading.last_year:
            return column
        reading = dataclasses.replace(column.reading, last_year=_last_year(about["grid"]))
        return dataclasses.replace(column, reading=reading)

    return dataclasses.replace(encoder, columns=list(map(completed, encoder.columns, summary["columns"])))


def inferred(column: Column, about: dict[str, Any] | None = None) -> Column:
    """A column of format 1. `about` is its summary, which the raw columns of a sequence lack."""
    plain = Column(column.name, column.kind, column.special)
    # If training missed a code that came as float32, its trees have learned that value as an ordinary number.
    seen = {*about.get("grid", ()), *about.get("edges", ())} if about else set()
    missed = about is None or bool(seen & set(plain.rounded_codes(is_float32=True)))
    return dataclasses.replace(plain, reading=Reading(inferred=True, exact_codes=missed))


def upgraded(encoder: Encoder, summary: dict[str, Any]) -> Encoder:
    columns = list(map(inferred, encoder.columns, summary["columns"]))
    return with_year_ranges(dataclasses.replace(encoder, columns=columns), summary)
