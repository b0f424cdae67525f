"""The century that a year of two digits is read into, for a column whose training rows had no such year."""

import dataclasses
from datetime import date
from typing import Any

from tnt.features.columns import Column
from tnt.features.encoder import Encoder

_SECONDS_A_YEAR = 365.2425 * 86400


def last_year(seconds: list[float]) -> int | None:
    """The end of the hundred years around the dates that training saw."""
    if not seconds:
        return None
    first, last = (int(1970 + each // _SECONDS_A_YEAR) for each in (min(seconds), max(seconds)))
    return min(max((first + last) // 2 + 50, last, 100), date.max.year)


def with_year_ranges(encoder: Encoder, summary: dict[str, Any]) -> Encoder:
    def completed(column: Column, about: dict[str, Any]) -> Column:
        if column.kind != "date" or column.reading.last_year:
            return column
        reading = dataclasses.replace(column.reading, last_year=last_year(about["grid"]))
        return dataclasses.replace(column, reading=reading)

    return dataclasses.replace(encoder, columns=list(map(completed, encoder.columns, summary["columns"])))
