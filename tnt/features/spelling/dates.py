"""Dates that are not written as ISO 8601."""

import contextlib
import re
from dataclasses import dataclass, field
from datetime import date, datetime, time
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tnt.errors import InputError, shown
from tnt.features.spelling.reading import AmbiguousError, Reading, keep_first
from tnt.features.values import DATE

DAY_FIRST, MONTH_FIRST, CERTAIN = "day first", "month first", "certain"
POSIX_LAST_YEAR = 2068
_DAY_FORMATS = {
    DAY_FIRST: ("%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y"),
    MONTH_FIRST: ("%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y"),
    CERTAIN: (
        *("%d.%m.%Y", "%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d"),
        *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"),
    ),
}
_TIME_FORMATS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p")
_DAY_AND_TIME = re.compile(
    r"(\d{1,4}[/.-]\d{1,2}[/.-]\d{1,4}|\d{1,2}[ -][a-z]{3,9}[ -]\d{2,4}|[a-z]{3,9} \d{1,2}, \d{4})(?:,? +(.+))?", re.I
)


class Moment(NamedTuple):
    value: datetime
    has_short_year: bool

    def iso(self, last_year: int) -> str:
        year = _full_year(self.value.year, last_year) if self.has_short_year else self.value.year
        return f"{year:04d}{self.value.isoformat()[4:]}"


def _full_year(year: int, last_year: int) -> int:
    return last_year - (last_year - year) % 100


def _first_fit(text: str, formats: tuple[str, ...]) -> Moment | None:
    for each in formats:
        with contextlib.suppress(ValueError):
            return Moment(datetime.strptime(text, each), "%y" in each)
    return None


# A column has far fewer days, and times of day, than it has cells.
@lru_cache(2**16)
def _days(text: str) -> dict[str, Moment]:
    found = {order: day for order, formats in _DAY_FORMATS.items() if (day := _first_fit(text, formats))}
    return {CERTAIN: found[DAY_FIRST]} if len(found) == 2 and len(set(found.values())) == 1 else found


@lru_cache(2**17)
def _time_of_day(text: str) -> time | None:
    found = _first_fit(text, _TIME_FORMATS)
    return found.value.time() if found else None


def meanings(cell: str, date_format: str | None = None) -> dict[str, Moment]:
    """The moments that a cell may stand for, by the order of day and month that each takes. There are two at most."""
    if date_format and (given := _first_fit(cell, (date_format,))):
        return {CERTAIN: given}
    if not (parts := _DAY_AND_TIME.fullmatch(cell)):
        return {}
    days = _days(parts[1])
    if not parts[2]:
        return days
    if (clock := _time_of_day(parts[2])) is None:
        return {}
    return {order: Moment(datetime.combine(day.value, clock), day.has_short_year) for order, day in days.items()}


def rewrite(text: pa.Array, reading: Reading) -> pa.Array:
    """Spell dates as ISO 8601, and leave other cells alone."""

    def as_iso(cell: str) -> str:
        found = meanings(cell.strip(), reading.date_format)
        preferred = found.get(MONTH_FIRST if reading.day_first is False else DAY_FIRST)
        chosen = preferred or next(iter(found.values()), None)
        return chosen.iso(reading.last_year or POSIX_LAST_YEAR) if chosen else cell

    coded = text.dictionary_encode()
    return pa.array(map(as_iso, coded.dictionary.to_pylist()), text.type).take(coded.indices)


def order_of(date_format: str | None) -> bool | None:
    """Whether a format has the day first. It is None for one that starts with the year, or lacks day or month."""
    found = re.match(r"[^%]*%(d.*%m|m.*%d)", date_format or "")
    return found[1][0] == "d" if found else None


@dataclass
class DateClues:
    """What a column's cells show of its spelling, with one cell as the example of each. Clues of pieces add up."""

    proofs: dict[str, str] = field(default_factory=dict)  # By the only order that the cell allows.
    ambiguous: dict[str, str] = field(default_factory=dict)
    short_years: set[int] = field(default_factory=set)
    is_plain: bool = True

    def add(self, cells: pa.Array, date_format: str | None) -> list[str]:
        """Take in cells that are trimmed and not missing. Returns those that are no dates."""
        others = []
        for cell in cells.filter(pc.invert(pc.match_substring_regex(cells, DATE, ignore_case=True))).to_pylist():
            found = meanings(cell, date_format)
            if not found:
                others.append(cell)
                continue
            self.is_plain = False
            order, moment = next(iter(found.items()))
            if order != CERTAIN:
                keep_first(self.ambiguous if len(found) > 1 else self.proofs, {order: cell})
            if moment.has_short_year:
                self.short_years.add(moment.value.year % 100)
        return others

    def merge(self, other: "DateClues") -> None:
        keep_first(self.proofs, other.proofs)
        keep_first(self.ambiguous, other.ambiguous)
        self.short_years |= other.short_years
        self.is_plain &= other.is_plain

    def day_first(self, name: str, saved: bool | None) -> bool | None:
        """The order for this column's ambiguous cells. A table that contradicts the saved order is refused."""
        proven = DAY_FIRST in self.proofs if len(self.proofs) == 1 else None
        if not self.ambiguous:
            return proven
        cell = min(self.ambiguous.values())
        doubt = f"Column {shown(name)} has dates such as {shown(cell)}, which may have the day or the month first."
        mark, year = "/" if "/" in cell else "-", "%y" if self.short_years else "%Y"
        fix = f"input.date_format to '%d{mark}%m{mark}{year}' or '%m{mark}%d{mark}{year}'."
        if len(self.proofs) > 1:
            both = " and ".join(map(shown, sorted(self.proofs.values())))
            raise InputError(f"{doubt} Its spelling changes: it has both {both}. Spell them alike, or set {fix}")
        if saved is None and proven is None:
            raise AmbiguousError(f"{doubt} Set {fix}")
        if saved is not None and proven is not None and saved != proven:
            raise InputError(
                f"{doubt} Training had the {DAY_FIRST if saved else MONTH_FIRST}, but this table has "
                f"{shown(min(self.proofs.values()))}. Set {fix}"
            )
        return proven if saved is None else saved

    def last_year(self) -> int:
        """The end of the hundred years in which the years of two digits lie closest together.

        Of equally good ends, it is the nearest to ten years from now: births lie in the past, and expiry dates soon.
        """
        now = date.today().year

        def spread(last_year: int) -> int:
            years = [_full_year(year, last_year) for year in self.short_years]
            return max(years) - min(years)

        return min(range(now, now + 50), key=lambda last_year: (spread(last_year), abs(last_year - now - 10)))
