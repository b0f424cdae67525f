"""What every kind of term says about itself, and what follows from its expressions alone."""

import dataclasses
import itertools
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import ClassVar, Generic, Self, TypeVar

import numpy as np

from tnt.errors import InputError
from tnt.features.encoder import Encoder, Rows
from tnt.terms.addends import Addend, Columns
from tnt.terms.expressions import Expression

Arrays = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True, eq=False)
class Term:
    """A part of an additive model's score. A model has at most one term of each kind.

    A subclass is a frozen dataclass of arrays that gives `kind` and `expressions`. It overrides other methods only to
    be faster, or if `Addend.of` cannot take its expressions.
    """

    kind: ClassVar[str]  # Its key in `registry.TERMS`.

    def expressions(self, encoder: Encoder) -> list[Expression]:
        """The term is their sum. Each has one number for every output, or a single one that is added to them all."""
        raise NotImplementedError

    def describe(self) -> str:
        """A few words that name it, such as "3 pair terms"."""
        return f"a {self.kind} term"

    def column_sets(self, encoder: Encoder) -> set[Columns]:
        """Each set of raw columns that act together in it."""
        return {tuple(sorted(each.columns(encoder))) for each in self.expressions(encoder)}

    def add_scores(self, encoder: Encoder, rows: Rows, out: np.ndarray) -> None:
        """Add the term to `out` (n, outputs), in place."""
        for each in self.expressions(encoder):
            out += each.values(encoder, rows)

    def scaled(self, factor: float | np.ndarray) -> Self:
        """The term times a positive number, for calibrating, or its outputs times a matrix (outputs, outputs)."""
        raise InputError(f"A model with {self.describe()} cannot be calibrated until that term defines `scaled`.")

    def without(self, encoder: Encoder, dropped: Collection[Columns]) -> Self | None:
        """What is left of it without these sets of columns, if anything is."""
        own = self.column_sets(encoder)
        if own.isdisjoint(dropped):
            return self
        if own.issubset(dropped):
            return None
        raise InputError(f"This edit would take away a part of {self.describe()}, which can only be dropped whole.")

    def background(self, encoder: Encoder, rows: Rows, weights: np.ndarray) -> Arrays:
        """The means over these rows that `addends` needs. They are saved with the model, so they must hold no row."""
        means: Arrays = {}

        def mean_of(expression: Expression) -> np.ndarray:
            mean = np.asarray(np.average(expression.values(encoder, rows), axis=0, weights=weights))
            means[f"{self.kind}.{len(means)}"] = mean
            return mean

        for each in self.expressions(encoder):
            Addend.of(each, encoder, mean_of)
        return means

    def addends(self, encoder: Encoder, background: Arrays) -> list[Addend]:
        """The term against a background, as parts of one to three columns each."""
        means = (background[f"{self.kind}.{i}"] for i in itertools.count())  # In the order in which they were taken.
        return [Addend.of(each, encoder, lambda _: next(means)) for each in self.expressions(encoder)]

    def effects(self, encoder: Encoder, background: Arrays) -> "Effects[Self]":
        return Effects(self, encoder, background)

    def requires(self, encoder: Encoder) -> list[str]:
        """Its entries in the saved model's list of what a reader must understand."""
        return [self.kind]

    def stored(self) -> Arrays:
        return {f"{self.kind}.{field.name}": getattr(self, field.name) for field in dataclasses.fields(self)}

    @classmethod
    def restored(cls, arrays: Arrays) -> Self:
        """The inverse of `stored`. `arrays` has those of the other terms too."""
        return cls(*(arrays[f"{cls.kind}.{field.name}"] for field in dataclasses.fields(cls)))


Kind = TypeVar("Kind", bound=Term, covariant=True)


@dataclasses.dataclass(frozen=True, eq=False)
class Effects(Generic[Kind]):
    """A term's exact Shapley values and partial dependence against a background."""

    term: Kind
    encoder: Encoder
    background: Arrays

    @cached_property
    def addends(self) -> list[Addend]:
        return self.term.addends(self.encoder, self.background)

    def mean(self) -> np.ndarray:
        """Over the background, for each output or for all."""
        return np.asarray(sum(addend.mean for addend in self.addends))

    def contributions(self) -> Iterator[tuple[int, Expression]]:
        """Columns, each with a part of its Shapley value."""
        return ((column, addend.contribution(column)) for addend in self.addends for column in addend.columns)

    def add_shapley(self, rows: Rows, out: np.ndarray) -> None:
        """Add the Shapley values to `out` (n, columns, outputs)."""
        for column, contribution in self.contributions():
            out[:, column] += contribution.values(self.encoder, rows)

    def add_dependence(self, columns: list[int], rows: Rows, out: np.ndarray) -> None:
        """Add to `out` (n, outputs) how the term's mean changes when these columns come from the rows."""
        for addend in self.addends:
            if known := tuple(column for column in addend.columns if column in columns):
                out += addend.given(known).values(self.encoder, rows) - addend.mean


def of_kind(terms: tuple[Term, ...], kind: type[Kind]) -> Kind | None:
    return next((term for term in terms if isinstance(term, kind)), None)
