"""Exact interventional Shapley values and partial dependence. Those of a sum of terms are the sums of theirs."""

import itertools
from functools import cached_property

import numpy as np

from tnt.features.encoder import Encoder, Rows
from tnt.terms.addends import Addend, Columns
from tnt.terms.base import Arrays, Term
from tnt.terms.expressions import Constant, Expression, Sum
from tnt.terms.offsets import Offsets


def _with_offsets(terms: tuple[Term, ...], encoder: Encoder) -> tuple[Term, ...]:
    return (*terms, Offsets(encoder.offset_columns)) if encoder.offset_columns else terms


class Explainer:
    """Explains a bias, terms and any exposure or offset against a background of rows, of which it has only means."""

    def __init__(self, bias: np.ndarray, terms: tuple[Term, ...], encoder: Encoder, background: Arrays) -> None:
        self.bias, self.terms, self.encoder, self.background = bias, terms, encoder, background
        self.effects = [term.effects(encoder, background) for term in _with_offsets(terms, encoder)]

    @classmethod
    def against(
        cls, bias: np.ndarray, terms: tuple[Term, ...], encoder: Encoder, rows: Rows, weights: np.ndarray
    ) -> "Explainer":
        background: Arrays = {}
        for term in _with_offsets(terms, encoder):
            background |= term.background(encoder, rows, weights)
        return cls(bias, terms, encoder, background)

    def expression(self) -> Expression:
        """The whole score."""
        of_terms = (each for effects in self.effects for each in effects.term.expressions(self.encoder))
        return Sum((Constant(self.bias), *of_terms))

    @cached_property
    def interacting(self) -> list[Columns]:
        """Each set of columns that act together in some term. A column that acts alone is a set too."""
        return sorted({columns for effects in self.effects for columns in effects.term.column_sets(self.encoder)})

    @property
    def is_glass_box(self) -> bool:
        return max(map(len, self.interacting)) <= 2

    @property
    def curves_and_maps(self) -> list[Columns]:
        """A glass box's columns, each by itself, and then its pairs."""
        singles = sorted(set(itertools.chain(*self.interacting)))
        return [*((column,) for column in singles), *(pair for pair in self.interacting if len(pair) == 2)]

    @property
    def addends(self) -> list[Addend]:
        """Those of a glass box."""
        return [addend for effects in self.effects for addend in effects.addends]

    @cached_property
    def base(self) -> np.ndarray:
        """The background's mean score (outputs,)."""
        return np.asarray(self.bias + sum(effects.mean() for effects in self.effects))

    def shapley(self, rows: Rows) -> np.ndarray:
        """(n, columns, outputs); with `base` they add up to the score."""
        out = np.zeros((rows.numbers.shape[1], len(self.encoder.columns), len(self.bias)))
        for effects in self.effects:
            effects.add_shapley(rows, out)
        return out

    def dependence(self, columns: list[int], rows: Rows) -> np.ndarray:
        """(n, outputs): the mean score when these columns come from the rows and all others from the background,
        less `base`."""
        out = np.zeros((rows.numbers.shape[1], len(self.bias)))
        for effects in self.effects:
            effects.add_dependence(columns, rows, out)
        return out

    def term(self, columns: list[int], rows: Rows) -> np.ndarray:
        """(n, outputs): the base for no columns, one column's effect, or what two do beyond their own effects."""
        if not columns:
            return np.tile(self.base, (rows.numbers.shape[1], 1))
        alone = [self.dependence([column], rows) for column in columns]
        return alone[0] if len(columns) == 1 else self.dependence(columns, rows) - alone[0] - alone[1]
