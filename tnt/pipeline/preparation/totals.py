"""Noticing a row of totals, which reports and spreadsheets put below their data."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tnt.errors import shown
from tnt.features.profile import DistinctCells

_WORD = r"^((grand|sub)[ -]?)?totals?:?$|^sum:?$"
_FEWEST_TERMS = 8  # Among fewer rows, one may be half of the sum by chance.
_ROUNDING = 2e-4


class _Numbers(NamedTuple):
    total: float = 0.0
    terms: int = 0  # The rows that hold a number other than zero, less those of other text.
    largest: float = 0.0  # The value that is farthest from zero.
    row: int = 0  # Where it is.
    second: float = 0.0  # The size of the next one.

    def then(self, other: "_Numbers", start: int) -> "_Numbers":
        lesser, greater = sorted((other._replace(row=other.row + start), self), key=lambda each: abs(each.largest))
        second = max(greater.second, abs(lesser.largest))
        return _Numbers(self.total + other.total, self.terms + other.terms, greater.largest, greater.row, second)

    @property
    def has_total(self) -> bool:
        # Two copies of one huge value, such as a code for "unknown", would also make up the whole sum.
        is_alone = self.terms >= _FEWEST_TERMS and self.second < abs(self.largest)
        return is_alone and abs(self.total - 2 * self.largest) <= _ROUNDING * abs(self.largest)


class Suspect(NamedTuple):
    row: int  # Counted from 0.
    signs: list[str]  # Each completes "it".


@dataclass
class Totals:
    """Sums of each column. Those of a table's pieces add up, in the order of the pieces."""

    rows: int = 0
    numbers: dict[str, _Numbers] = field(default_factory=dict)
    words: dict[str, tuple[int, int]] = field(default_factory=dict)  # How many cells say "Total", and the last's row.
    in_a_piece: Suspect | None = None  # Each file of a folder may have totals of its own.

    def add_text(self, name: str, cells: pa.Array, distinct: DistinctCells) -> None:
        """The methods that add take the columns of one batch, which must be all that this has seen."""
        is_word = pc.match_substring_regex(distinct.values, _WORD)
        if count := distinct.rows(is_word):
            self.words[name] = count, pc.index(cells, distinct.cells.filter(is_word)[0]).as_py()
        values, counts = distinct.values.filter(distinct.is_number), distinct.counts.filter(distinct.is_number)
        found = _of(values, counts.to_numpy(), distinct.rows(pc.invert(distinct.is_number)))
        row = pc.index(cells, distinct.cells.filter(distinct.is_number)[found.row]).as_py() if found.largest else 0
        self.numbers[name] = found._replace(row=row)

    def add_numbers(self, name: str, column: pa.Array) -> None:
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
            self.numbers[name] = _of(column, np.ones(len(column)), 0)

    def merge(self, other: "Totals") -> None:
        """`other` is of the rows that follow."""
        for name, numbers in other.numbers.items():
            self.numbers[name] = self.numbers.get(name, _Numbers()).then(numbers, self.rows)
        for name, (count, row) in other.words.items():
            self.words[name] = self.words.get(name, (0, 0))[0] + count, self.rows + row
        if other.in_a_piece and not self.in_a_piece:
            self.in_a_piece = other.in_a_piece._replace(row=self.rows + other.in_a_piece.row)
        self.rows += other.rows

    def end_piece(self) -> None:
        # A piece may end anywhere, and a word that it has once may be common in the table. So one sign is too few.
        self.in_a_piece = next((each for each in self._suspects() if len(each.signs) > 1), None)

    def _suspects(self) -> list[Suspect]:
        signs = defaultdict(list)
        for name, numbers in self.numbers.items():
            if numbers.has_total:
                signs[numbers.row].append(f"has the sum of all other rows in column {shown(name)}")
        for name, (count, row) in self.words.items():
            if count == 1:
                signs[row].append(f"is called a total in column {shown(name)}")
        return [Suspect(*each) for each in signs.items()]

    def found(self) -> Suspect | None:
        """A row of totals. One sign is enough for the first or the last row, and any other needs two."""
        sure = (each for each in self._suspects() if len(each.signs) > 1 or each.row in (0, self.rows - 1))
        return next(sure, self.in_a_piece)

    def warnings(self) -> list[str]:
        return [f"One row {each.signs[0]}. If it is a row of totals, remove it." for each in self._suspects()[:1]]


def _of(column: pa.Array, rows: np.ndarray, texts: int) -> _Numbers:
    """`rows` says how often each number occurs, and `texts` how many cells hold other text."""
    values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    values = np.append(np.where(np.abs(values) < 1e100, values, 0), 0)
    sizes, rows = np.abs(values), np.append(rows, 2)
    at = int(sizes.argmax())
    second = sizes[at] if rows[at] > 1 else np.delete(sizes, at).max()
    return _Numbers(float(values @ rows), int(rows[sizes > 0].sum()) - texts, float(values[at]), at, float(second))
