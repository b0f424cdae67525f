"""Deciding each text column's reading from all of its training rows."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import pyarrow as pa

from tnt import settings
from tnt.errors import InputError, masked, shown
from tnt.features.spelling import dates, numbers
from tnt.features.spelling.dates import DateClues
from tnt.features.spelling.numbers import OTHER_MARK, NumberClues
from tnt.features.spelling.reading import Reading
from tnt.features.values import Kind, filled_cells, is_text, plain

_MOST_STRAYS = 3  # With more kinds of other cell than this, a column holds neither numbers nor dates.
_MANY_VALUES = 25  # With fewer, cells such as "$10" or "1,2" may well be the names of categories.
_FIRST_LOOK = 64


def _first(cells: Iterable[str], count: int) -> set[str]:
    return set(sorted(cells)[:count])


@dataclass
class Clues:
    """What a text column's cells show. Clues of pieces add up to the same decision however the table is cut."""

    numbers: NumberClues = field(default_factory=NumberClues)
    dates: DateClues = field(default_factory=DateClues)
    values: set[str] = field(default_factory=set)
    not_numbers: set[str] = field(default_factory=set)
    not_dates: set[str] = field(default_factory=set)

    @property
    def is_other_text(self) -> bool:
        return min(len(self.not_numbers), len(self.not_dates)) > _MOST_STRAYS

    def add(self, text: pa.Array, date_format: str | None) -> None:
        cells = filled_cells(text)
        # A column of a few words is never ruled out, and each try has a cost of its own, however few its cells.
        if not self.has_many_values and len(cells) < _MANY_VALUES and self.values.issuperset(cells.to_pylist()):
            return
        self.values = _first({*self.values, *cells[:_MANY_VALUES].to_pylist()}, _MANY_VALUES)
        # A few cells usually rule a kind out, and the rest then need not be tried as that kind.
        for part in filter(len, (cells[:_FIRST_LOOK], cells[_FIRST_LOOK:])):
            if len(self.not_numbers) <= _MOST_STRAYS:
                self.not_numbers.update(self.numbers.add(part)[: _MOST_STRAYS + 1].to_pylist())
            if len(self.not_dates) <= _MOST_STRAYS:
                self.not_dates.update(self.dates.add(part, date_format)[: _MOST_STRAYS + 1])

    def merge(self, other: "Clues") -> None:
        self.numbers.merge(other.numbers)
        self.dates.merge(other.dates)
        self.values = _first(self.values | other.values, _MANY_VALUES)
        self.not_numbers = _first(self.not_numbers | other.not_numbers, _MOST_STRAYS + 1)
        self.not_dates = _first(self.not_dates | other.not_dates, _MOST_STRAYS + 1)

    @property
    def has_many_values(self) -> bool:
        return len(self.values) >= _MANY_VALUES

    @property
    def kind(self) -> Kind:
        """Among many values a few strays are let through, so that the rule for types can refuse them by name."""
        strays = _MOST_STRAYS if self.has_many_values else 0
        has_one_measure = len(self.numbers.currencies) <= 1 and (self.numbers.unit or not self.numbers.has_units)
        if len(self.not_numbers) <= strays and has_one_measure:
            return "number"
        return "date" if len(self.not_dates) <= strays else "category"


def gather(batches: Iterable[pa.RecordBatch], date_format: str | None) -> dict[str, Clues]:
    """The clues of each text column. Reading stops once no column can hold numbers or dates."""
    found: dict[str, Clues] = {}
    for batch in batches:
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            if is_text(column.type) and not found.setdefault(name, Clues()).is_other_text:
                found[name].add(plain(column), date_format)
        if all(clues.is_other_text for clues in found.values()):
            break
    return found


@dataclass(frozen=True)
class Respelling:
    """How the text of one table's column is rewritten to plain numbers or ISO dates."""

    kind: Kind
    reading: Reading
    is_plain: bool  # Then there is nothing to rewrite.

    @classmethod
    def of(cls, kind: Kind, reading: Reading, clues: Clues) -> "Respelling":
        if kind == "date":
            return cls(kind, reading, clues.dates.is_plain)
        has_thousands = reading.decimal == "," and bool(clues.numbers.ambiguous)
        return cls(kind, reading, clues.numbers.is_plain and not has_thousands)

    def __call__(self, column: pa.Array) -> pa.Array:
        if self.is_plain or not is_text(column.type):
            return column
        if self.kind == "date":
            return dates.rewrite(plain(column), self.reading)
        return numbers.rewrite(plain(column), self.reading.decimal or ".", self.reading.unit)


@dataclass
class ReadingLearner:
    """Decides the readings of one training table."""

    clues: dict[str, Clues]
    config: settings.Input
    # The kinds that the table's format has no type for. Where it has one, text is more likely meant as text.
    untyped: tuple[Kind, ...]
    semicolons: bool
    needed: set[str]  # Columns whose role rules categories out.
    warnings: list[str] = field(default_factory=list)

    def respellings(self) -> dict[str, Respelling]:
        """For the columns that hold numbers or dates."""
        found = {}
        for name, clues in self.clues.items():
            if clues.kind != "category" and (respelling := self._respelling(name, clues)):
                found[name] = respelling
        return found

    def _respelling(self, name: str, clues: Clues) -> Respelling | None:
        is_number = clues.kind == "number"
        is_plain = (clues.numbers if is_number else clues.dates).is_plain
        is_expected = clues.kind in self.untyped and not (clues.numbers.currencies or clues.numbers.with_unit)
        is_asked = self.config.decimal if is_number else self.config.date_format
        is_sure = is_plain or is_expected or name in self.needed
        if not (is_sure or is_asked or clues.has_many_values):
            return None
        try:
            reading = self._of_numbers(name, clues.numbers) if is_number else self._of_dates(name, clues.dates)
        except InputError:
            if is_sure:
                raise
            self.warnings.append(
                f"Column {shown(name)} has cells such as {masked(min(clues.values))} that can be read in two ways. "
                f"Set input.{'decimal' if is_number else 'date_format'}. Until then it is read as categories."
            )
            return None
        return Respelling.of(clues.kind, reading, clues)

    @cached_property
    def _all_numbers(self) -> NumberClues:
        """The clues of all number columns together."""
        together = NumberClues()
        for each in self.clues.values():
            if each.kind == "number":
                together.merge(each.numbers)
        return together

    def _of_numbers(self, name: str, clues: NumberClues) -> Reading:
        neighbours = self._all_numbers.proofs
        nothing_saved = Reading(inferred=True)
        decimal = self.config.decimal or clues.decimal(name, nothing_saved, neighbours, self.semicolons)
        if len(clues.proofs) > 1:
            self._warn_of_change(name, clues.proofs)
        # Thousands marks in one column show how the table's other columns would write a thousand.
        alike = self._all_numbers if len(neighbours) == 1 else clues
        has_groups = decimal is not None and OTHER_MARK[decimal] in alike.marks
        return Reading(
            decimal, has_groups or bool(self.config.decimal), min(clues.currencies, default=None), clues.unit
        )

    def _of_dates(self, name: str, clues: DateClues) -> Reading:
        if clues.is_plain:
            return Reading()
        day_first, last_year = dates.order_of(self.config.date_format), self.config.last_year
        if day_first is None:
            day_first = clues.day_first(name, None)
        if len(clues.proofs) > 1:
            self._warn_of_change(name, clues.proofs)
        if clues.short_years and last_year is None:
            last_year = clues.last_year()
            self.warnings.append(
                f"Column {shown(name)} has years of two digits, which are read as {last_year - 99} to {last_year}. "
                "To move that range, set input.last_year."
            )
        return Reading(day_first=day_first, date_format=self.config.date_format, last_year=last_year)

    def _warn_of_change(self, name: str, proofs: dict[str, str]) -> None:
        both = " and ".join(dict.fromkeys(map(masked, sorted(proofs.values()))))
        self.warnings.append(f"The spelling of column {shown(name)} changes, among cells such as {both}.")
