"""Telling copies of a row from rows that are equal by chance.

Copies come from a join, a repeated load or oversampling. They must share a split, a fold and a bag, or a model is
measured on rows that it has learned by heart. Rows that are equal by chance must not: new rows will be equal to them
too, and keeping them together would hide from every test row all that is known of its like.

No single row shows which it is, but the table does. Where chance makes equal rows, it also makes rows that differ in
just one cell, and from those the number of equal ones can be foretold.
"""

from dataclasses import dataclass

import numpy as np

# A row that occurs this often, and makes up this share of the table, is a common case and not a copy.
_COMMON_ROWS, _COMMON_SHARE = 10, 0.05
# A table has few possible rows if it has under this many different ones, or has each so many times on average.
_FEWEST_DIFFERENT, _MOST_REPEATS = 10, 30
# One neighbour stands for no more equal rows than this, however seldom its cell differs.
_LARGEST_ODDS = 4


@dataclass(frozen=True)
class Repeats:
    """Which of a table's equal rows are so by chance."""

    all_by_chance: bool
    common: np.ndarray  # The keys of rows that are equal by chance even if the others are copies.

    @property
    def are_all_copies(self) -> bool:
        return not (self.all_by_chance or len(self.common))

    def by_chance(self, keys: np.ndarray) -> np.ndarray:
        return np.isin(keys, self.common) | self.all_by_chance


def _rows_alike(hashes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """For each hash, the sum of the counts of all that are equal to it."""
    groups = np.unique(hashes, return_inverse=True)[1]
    return np.asarray(np.bincount(groups, counts)[groups])


def expected_equals(cells: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """How many rows chance would make equal to each different row, (rows,).

    `cells` (columns, rows) holds a hash of each cell, and `counts` (rows,) how often each row occurs. There are two
    estimates, and each falls short where columns depend on each other, so the greater one counts. The first takes all
    columns as independent. The second takes only one as independent of the rest, and starts from the rows that differ
    in that column alone.
    """
    rows, whole = counts.sum(), cells.sum(axis=0)
    independent, by_neighbours = np.full(len(counts), float(rows)), np.zeros(len(counts))
    for column in cells:
        share = _rows_alike(column, counts) / rows
        neighbours = _rows_alike(whole - column, counts) - counts
        odds = np.minimum(share / np.maximum(1 - share, 1 / rows), _LARGEST_ODDS)
        independent, by_neighbours = independent * share, np.maximum(by_neighbours, neighbours * odds)
    return np.asarray(np.maximum(independent, by_neighbours))


def judge(keys: np.ndarray, cells: np.ndarray) -> Repeats:
    """From a random sample of rows. Equal rows have equal `keys` (n,), and `cells` (columns, n) hashes their cells."""
    different, first, counts = np.unique(keys, return_index=True, return_counts=True)
    is_common = counts >= max(_COMMON_ROWS, _COMMON_SHARE * len(keys))
    if len(different) < max(_FEWEST_DIFFERENT, len(keys) / _MOST_REPEATS):
        return Repeats(True, different[is_common])
    has_equal = -np.expm1(-expected_equals(cells[:, first], counts))
    foretold, found = (counts[~is_common] @ each[~is_common] for each in (has_equal, counts > 1))
    # The one that is added makes a sample without any repeats count as no evidence of chance.
    return Repeats(bool(2 * foretold >= found + 1), different[is_common])
