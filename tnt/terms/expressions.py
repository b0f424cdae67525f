"""The few operations in which a term writes itself down. NumPy and every export can work each of them out.

An expression has some numbers for each row: one for each output, or a vector's entries. Where expressions meet, one
that has a single number stands for as many copies of it as the other has.
"""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from tnt.features.encoder import LARGEST, Encoder, Rows
from tnt.soft_trees import scoring
from tnt.soft_trees.scoring import SoftTrees
from tnt.terms.codes import cell_keys, column_codes, lookup, number_row


class Expression:
    """Expressions, numbers and arrays of numbers can be joined by +, - and *, with an expression on the left."""

    def columns(self, encoder: Encoder) -> set[int]:
        """The raw columns that it reads, as positions in `encoder.columns`."""
        raise NotImplementedError

    def values(self, encoder: Encoder, rows: Rows) -> np.ndarray:
        """(n, width), or (1, width) if it reads no column."""
        raise NotImplementedError

    def __add__(self, other: "Expression | np.ndarray | float") -> "Expression":
        return Sum((self, _as_expression(other)))

    def __sub__(self, other: "Expression | np.ndarray | float") -> "Expression":
        return self + other * -1.0

    def __mul__(self, other: "Expression | np.ndarray | float") -> "Expression":
        return Product((self, _as_expression(other)))


@dataclass(frozen=True, eq=False)
class Constant(Expression):
    numbers: np.ndarray  # (width,)

    def columns(self, encoder: Encoder) -> set[int]:
        return set()

    def values(self, encoder: Encoder, rows: Rows) -> np.ndarray:
        return self.numbers[None]


def _as_expression(value: Expression | np.ndarray | float) -> Expression:
    return value if isinstance(value, Expression) else Constant(np.array(value, float, ndmin=1))


@dataclass(frozen=True, eq=False)
class Number(Expression):
    """A number, a date's seconds since 1970, or the first sum of a list, text or vector column. It is within ±1e30."""

    column: int
    missing: float = 0.0  # This stands in for a missing value and for a special code.

    def columns(self, encoder: Encoder) -> set[int]:
        return {self.column}

    def values(self, encoder: Encoder, rows: Rows) -> np.ndarray:
        raw = rows.numbers[number_row(encoder, self.column)]
        is_missing = np.isnan(raw) | np.isin(raw, encoder.columns[self.column].special)
        return np.where(is_missing, self.missing, raw.clip(-LARGEST, LARGEST))[:, None]


@dataclass(frozen=True, eq=False)
class Offset(Expression):
    """An offset column's value, or an exposure's logarithm."""

    column: int

    def columns(self, encoder: Encoder) -> set[int]:
        return {self.column}

    def values(self, encoder: Encoder, rows: Rows) -> np.ndarray:
        return encoder.offsets(rows, self.column)[:, None]


class Code(NamedTuple):
    """A column as a whole number, by the rule in `tnt.terms.codes`."""

    column: int
    edges: np.ndarray = np.empty(0)  # Up to `EDGES`, rising. A category needs none.


@dataclass(frozen=True, eq=False)
class LookUp(Expression):
    """The row of `table` at the key of one to three codes. It is zeros if the key is absent."""

    codes: tuple[Code, ...]
    keys: np.ndarray  # (cells,) int64, sorted. The key of one code is that code, and others come from `cell_keys`.
    table: np.ndarray  # (cells, width)

    @classmethod
    def by_position(cls, code: Code, table: np.ndarray) -> "LookUp":
        """Row i of the table is for code i."""
        return cls((code,), np.arange(len(table)), table)

    def columns(self, encoder: Encoder) -> set[int]:
        return {code.column for code in self.codes}

    def values(self, encoder: Encoder, rows: Rows) -> np.ndarray:
        return lookup(self.keys, self.table, cell_keys([column_codes(encoder, rows, *code) for code in self.codes]))


@dataclass(frozen=True, eq=False)
class Gated(Expression):
    """The sum of soft trees' leaves, each weighted by the gates on the way to it."""

    trees: SoftTrees

    def columns(self, encoder: Encoder) -> set[int]:
        return set(encoder.feature_columns[self.trees.feature].ravel().tolist())

    def values(self, encoder: Encoder, rows: Rows) -> np.ndarray:
        out = np.zeros((rows.numbers.shape[1], self.trees.leaves.shape[2]))
        scoring.add_scores(self.trees, encoder, rows, out)
        return out


@dataclass(frozen=True, eq=False)
class Operation(Expression):
    operands: tuple[Expression, ...]

    def columns(self, encoder: Encoder) -> set[int]:
        return {column for operand in self.operands for column in operand.columns(encoder)}


class Sum(Operation):
    def values(self, encoder: Encoder, rows: Rows) -> np.ndarray:
        return np.asarray(reduce(np.add, (operand.values(encoder, rows) for operand in self.operands)))


class Product(Operation):
    def values(self, encoder: Encoder, rows: Rows) -> np.ndarray:
        return np.asarray(reduce(np.multiply, (operand.values(encoder, rows) for operand in self.operands)))


class Dot(Operation):
    """One number for each row: the sum of the entries of the operands' product."""

    def values(self, encoder: Encoder, rows: Rows) -> np.ndarray:
        return np.asarray(Product(self.operands).values(encoder, rows).sum(axis=1, keepdims=True))
