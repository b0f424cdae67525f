"""An addend of one or two columns against a background, which is all that its Shapley values and dependence take."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tnt.features.encoder import Encoder
from tnt.terms.expressions import Constant, Expression, Operation, Sum

Columns = tuple[int, ...]  # Positions in `encoder.columns`, rising.
MeanOf = Callable[[Expression], np.ndarray]  # Gives an expression's mean (width,) over the background.


class Addend(NamedTuple):
    whole: Expression
    mean: np.ndarray  # Over the background.
    # For each of its columns: its mean when that column comes from the row, and any other from the background.
    alone: dict[int, Expression]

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

    def contribution(self, column: int) -> Expression:
        """That column's Shapley value: the mean of what it adds when it comes first and when it comes last."""
        others = [mean for other, mean in self.alone.items() if other != column]
        if not others:
            return self.whole - self.mean
        return ((self.alone[column] - self.mean) + (self.whole - others[0])) * 0.5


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
