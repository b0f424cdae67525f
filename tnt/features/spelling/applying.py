"""Reading new rows as training read its own."""

import contextlib
import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from tnt import settings
from tnt.errors import InputError, shown
from tnt.features.columns import Column
from tnt.features.spelling import dates, numbers
from tnt.features.spelling.dates import DateClues
from tnt.features.spelling.learning import Clues, Respelling
from tnt.features.spelling.numbers import THREE_DECIMALS, NumberClues
from tnt.features.spelling.reading import AmbiguousError, Reading
from tnt.features.values import count_true, filled_cells, is_text, plain, to_numbers, to_timestamps

Texts = dict[str, pa.Array]


class Speller:
    """Turns the text of number and date columns into numbers and timestamps, for the batches of one file in order.

    An ambiguous cell is read by the `input.*` settings, or else by its column's saved reading, or else as the rest of
    the file proves. If the file contradicts the saved reading, it is refused. So a cell never has two meanings.
    """

    def __init__(
        self,
        columns: Iterable[Column],
        config: settings.Input,
        semicolons: bool = False,
        read_again: Callable[[list[str]], Iterable[pa.Table]] | None = None,
    ) -> None:
        """`read_again` gives the named columns of the whole file. Without it, the batches are all there is."""
        self._columns = {column.name: column for column in columns if column.is_ordered}
        self._saved = {name: column.reading for name, column in self._columns.items()}
        self._config, self._semicolons, self._read_again = config, semicolons, read_again
        self._number_clues: dict[str, NumberClues] = defaultdict(NumberClues)
        # A cell that proves each decimal mark, by that mark and by whether the cell's column had it in training.
        self._proofs: dict[tuple[str, bool], str] = {}
        self._date_clues: dict[str, DateClues] = defaultdict(DateClues)
        self._all_plain = True  # Whether every number so far was spelled plainly, so that no clues were gathered.
        self._batches = 0
        self._has_all_clues = False

    def __call__(self, table: pa.Table) -> pa.Table:
        texts = {name: plain(table[name]) for name in self._columns if _holds_text(table[name].type)}
        if not texts:
            return table
        number_texts = {name: text for name, text in texts.items() if self._columns[name].kind == "number"}
        typed = self._numbers(number_texts)
        typed |= {name: self._dates(name, text) for name, text in texts.items() if name not in number_texts}
        self._batches += 1
        return pa.table([typed.get(name, table[name]) for name in table.column_names], table.column_names)

    def respellings(self, clues: Mapping[str, Clues]) -> dict[str, Respelling]:
        """In place of calls on its batches, for a table whose clues have all been gathered by other means."""
        kinds = {name: self._columns[name].kind for name in clues}
        self._number_clues |= {name: clues[name].numbers for name in clues if kinds[name] == "number"}
        self._date_clues |= {name: clues[name].dates for name in clues if kinds[name] == "date"}
        for name in self._number_clues:
            self._note_proofs(name)
        return {
            name: Respelling.of(
                kind, (self._number_reading if kind == "number" else self._date_reading)(name), clues[name]
            )
            for name, kind in kinds.items()
        }

    def _number_reading(self, name: str) -> Reading:
        return Reading(self._decimal(name), unit=self._saved[name].unit)

    def _numbers(self, texts: Texts) -> Texts:
        if self._all_plain and not any(self._has_doubtful_point(name, text) for name, text in texts.items()):
            with contextlib.suppress(InputError):
                return {name: pa.array(to_numbers(name, text)) for name, text in texts.items()}
        if self._all_plain and self._batches:
            # Earlier batches have been read with decimal points, and later ones must not be read otherwise.
            self._saved |= {name: dataclasses.replace(self._saved[name], inferred=False) for name in texts}
            self._look_ahead()
        self._all_plain = False
        self._gather(texts)
        rewritten = {
            name: numbers.rewrite(text, self._decimal(name), self._saved[name].unit) for name, text in texts.items()
        }
        return {name: pa.array(to_numbers(name, text)) for name, text in rewritten.items()}

    def _has_doubtful_point(self, name: str, text: pa.Array) -> bool:
        decimal = self._config.decimal or self._saved[name].decimal or ("," if self._semicolons else ".")
        return decimal == "," and count_true(pc.match_substring_regex(text, THREE_DECIMALS)) > 0

    def _decimal(self, name: str) -> str:
        saved, clues = self._saved[name], self._number_clues[name]
        for symbol, cell in clues.currencies.items():
            if saved.currency not in (None, symbol) or len(clues.currencies) > 1:
                other = saved.currency or max(clues.currencies)
                raise InputError(f"Column {shown(name)} has {shown(cell)}, but is in {other}. Convert that amount.")
        for unit in sorted(clues.units.keys() - {"", saved.unit}) if saved.unit else ():
            raise InputError(
                f"Column {shown(name)} has {shown(clues.units[unit])}, but is in {saved.unit}. Convert it."
            )
        if self._config.decimal:
            return self._config.decimal
        try:
            decimal = clues.decimal(name, saved, self._neighbours(saved), self._semicolons)
        except AmbiguousError:
            if not self._look_ahead():
                raise
            return self._decimal(name)
        if clues.ambiguous:  # The rest of the file is held to this reading.
            self._saved[name] = dataclasses.replace(saved, decimal=decimal, grouped=True)
        return decimal or "."

    def _neighbours(self, saved: Reading) -> dict[str, str]:
        """The other columns' proofs. One that differed from this column in training too says nothing about it."""
        return {
            mark: cell
            for (mark, is_as_trained), cell in self._proofs.items()
            if saved.decimal in (None, mark) or not is_as_trained
        }

    def _note_proofs(self, name: str) -> None:
        for mark, cell in self._number_clues[name].proofs.items():
            self._proofs[mark, self._columns[name].reading.decimal == mark] = cell

    def _dates(self, name: str, text: pa.Array) -> pa.Array:
        with contextlib.suppress(InputError):
            return to_timestamps(name, text)
        self._gather({name: text})
        return to_timestamps(name, dates.rewrite(text, self._date_reading(name)))

    def _date_reading(self, name: str) -> Reading:
        saved, config = self._saved[name], self._config
        day_first = dates.order_of(config.date_format)
        return Reading(
            day_first=self._day_first(name) if day_first is None else day_first,
            date_format=config.date_format or saved.date_format,
            last_year=config.last_year or saved.last_year,
        )

    def _day_first(self, name: str) -> bool | None:
        try:
            return self._date_clues[name].day_first(name, self._saved[name].day_first)
        except AmbiguousError:
            if not self._look_ahead():
                raise
            return self._day_first(name)

    def _gather(self, texts: Mapping[str, pa.Array]) -> None:
        for name, text in () if self._has_all_clues else texts.items():
            if self._columns[name].kind == "number":
                self._number_clues[name].add(filled_cells(text))
                self._note_proofs(name)
            else:
                self._date_clues[name].add(filled_cells(text), self._config.date_format or self._unordered_format(name))

    def _unordered_format(self, name: str) -> str | None:
        """The saved format, unless it would hide the cells that show the order of day and month."""
        saved = self._saved[name].date_format
        return saved if dates.order_of(saved) is None else None

    def _look_ahead(self) -> bool:
        """Gather the clues of the whole file. Returns whether that could add any."""
        if self._has_all_clues or self._read_again is None:
            return False
        names = list(self._columns)
        for batch in self._read_again(names):
            columns = zip(names, batch.columns, strict=True)
            self._gather({name: plain(column) for name, column in columns if _holds_text(column.type)})
        self._has_all_clues = True
        return True


def _holds_text(dtype: pa.DataType) -> bool:
    return is_text(dtype.value_type if pa.types.is_dictionary(dtype) else dtype) and not pa.types.is_null(dtype)
