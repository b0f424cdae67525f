"""Noticing a row of totals, which reports and spreadsheets put below their data."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tnt.errors import shown
from tnt.features.profile import DistinctCells

_WORD = r"^((grand|sub)[ -]?)?totals?:?$|^sum:?$"
_FEWEST_TERMS = 8  # Among fewer rows, one may be half of the sum by chance.
_ROUNDING = 2e-4


@dataclass
class Totals:
    """Sums of each column. Those of a table's pieces add up."""

    # The sum of the sizes, the two largest, and the rows that hold a number other than zero, less those of other text.
    numbers: dict[str, tuple[float, list[float], int]] = field(default_factory=dict)
    words: dict[str, int] = field(default_factory=dict)  # The rows whose cell says "Total".

    def add_text(self, name: str, distinct: DistinctCells) -> None:
        self.merge(Totals(words={name: distinct.rows(pc.match_substring_regex(distinct.values, _WORD))}))
        numbers, rows = (
            distinct.values.filter(distinct.is_number),
            distinct.counts.filter(distinct.is_number).to_numpy(),
        )
        self._add(name, numbers, rows, distinct.rows(pc.invert(distinct.is_number)))

    def add_numbers(self, name: str, column: pa.Array) -> None:
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            self._add(name, column, np.ones(len(column)), 0)

    def _add(self, name: str, column: pa.Array, rows: np.ndarray, texts: int) -> None:
        """`rows` says how often each number occurs, and `texts` how many cells hold other text."""
        sizes = np.abs(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
        sizes = np.where(sizes < 1e100, sizes, 0)
        largest = np.partition(np.concatenate([[0, 0], sizes, sizes[rows > 1]]), -2)[-2:].tolist()
        self.merge(Totals({name: (float((sizes * rows).sum()), largest, int(rows[sizes > 0].sum()) - texts)}))

    def merge(self, other: "Totals") -> None:
        for name, (total, largest, rows) in other.numbers.items():
            before = self.numbers.get(name, (0.0, [], 0))
            self.numbers[name] = before[0] + total, sorted(before[1] + largest)[-2:], before[2] + rows
        for name, rows in other.words.items():
            self.words[name] = self.words.get(name, 0) + rows

    def warnings(self) -> list[str]:
        fix = "If that is a row of totals, remove it: TNT trains on it as on any other."
        for name, (total, (second, largest), rows) in self.numbers.items():
            # Two copies of one huge value, such as a code for "unknown", would also make up the whole sum.
            if rows >= _FEWEST_TERMS and second < largest and abs(total - 2 * largest) <= _ROUNDING * largest:
                return [f"In column {shown(name)}, one row has {largest:,.10g}, the sum of all the others. {fix}"]
        for name, rows in self.words.items():
            if rows == 1:
                return [f"In column {shown(name)}, one row is called a total. {fix}"]
        return []
