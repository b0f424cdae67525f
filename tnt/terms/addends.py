"""An addend of up to three columns against a background, which is all that its Shapley values and dependence take."""

import itertools
import math
from collections.abc import Callable, Mapping
from functools import reduce
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from tnt.features.encoder import Encoder
from tnt.terms.expressions import Constant, Expression, Operation, Sum

Columns = tuple[int, ...]  # Positions in `encoder.columns`, rising.
MeanOf = Callable[[Expression], np.ndarray]  # Gives an expression's mean (width,) over the background.


def shapley_weight(columns: int, known: int, is_known: bool) -> float:
    """How much an addend's mean, with so many of its columns known, counts in the Shapley value of one column."""
    others = known - is_known
    return (1 if is_known else -1) / (columns * math.comb(columns - 1, others))


class Addend(NamedTuple):
    whole: Expression
    mean: np.ndarray  # Over the background.
    # For each of its columns: its mean when that column comes from the row, and any other from the background.
    alone: dict[int, Expression]
    by_twos: Mapping[Columns, Expression] = MappingProxyType({})  # The same for each two, if it has three columns.

    @classmethod
    def of(cls, whole: Expression, encoder: Encoder, mean_of: MeanOf) -> "Addend":
        """For any expression of one column, and for a sum of products of such expressions of two columns."""
        match sorted(whole.columns(encoder)):
            case [only]:
                alone = {only: whole}
            case [first, second]:
                alone = {
                    first: _averaged(whole, second, encoder, mean_of),
                    second: _averaged(whole, first, encoder, mean_of),
                }
            case _:
                raise NotImplementedError("An expression must read one column or two, or its term must explain it.")
        return cls(whole, mean_of(whole), alone)

    @property
    def columns(self) -> Columns:
        return tuple(sorted(self.alone))

    def given(self, known: Columns) -> Expression:
        """Its mean when these of its columns, one at least, come from the row."""
        if known == self.columns:
            return self.whole
        return self.alone[known[0]] if len(known) == 1 else self.by_twos[known]

    def contribution(self, column: int) -> Expression:
        """That column's Shapley value: the mean of what it adds, over every order in which the columns could come."""
        count = len(self.columns)
        if count == 1:
            return self.whole - self.mean
        subsets = (known for size in range(count) for known in itertools.combinations(self.columns, size + 1))
        parts = (self.given(known) * shapley_weight(count, len(known), column in known) for known in subsets)
        return reduce(Expression.__add__, parts) - self.mean / count


def _averaged(expression: Expression, column: int, encoder: Encoder, mean_of: MeanOf) -> Expression:
    """Its mean with that column from the background. A mean passes through a sum, and through one factor."""
    columns = expression.columns(encoder)
    if column not in columns:
        return expression
    if columns == {column}:
        return Constant(mean_of(expression))
    if isinstance(expression, Operation):
        readers = sum(column in operand.columns(encoder) for operand in expression.operands)
        if isinstance(expression, Sum) or readers == 1:
            return type(expression)(tuple(_averaged(each, column, encoder, mean_of) for each in expression.operands))
    raise NotImplementedError(
        "An expression of two columns must be a sum of products with one factor for each, or its term must explain it."
    )
