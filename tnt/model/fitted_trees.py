"""The student as training works on it, and the way from that to an additive model and back."""

from typing import NamedTuple

import numpy as np

from tnt.errors import InputError
from tnt.model.additive import Additive
from tnt.model.predictor import Predictor
from tnt.soft_trees.scoring import SoftTrees
from tnt.terms.amounts import Amounts
from tnt.terms.base import Term
from tnt.terms.factors import Factors
from tnt.terms.pairs import PairTerms
from tnt.terms.trees import TreeSum


class FittedTrees(NamedTuple):
    """The fields of `SoftTrees`, the bias, and the fields of `Amounts`, which are all tuned together."""

    feature: np.ndarray
    threshold: np.ndarray
    sharpness: np.ndarray
    missing_right: np.ndarray
    leaves: np.ndarray
    bias: np.ndarray
    offset_starts: np.ndarray
    offsets: np.ndarray

    @property
    def trees(self) -> SoftTrees:
        return SoftTrees(self.feature, self.threshold, self.sharpness, self.missing_right, self.leaves)

    @property
    def amounts(self) -> Amounts:
        return Amounts(self.offset_starts, self.offsets)

    @property
    def depth(self) -> int:
        return self.trees.depth

    def additive(self, *others: Term) -> Additive:
        return Additive(self.bias, (self.amounts, TreeSum(self.trees), *others))


def taken_apart(predictor: Predictor) -> tuple[FittedTrees, tuple[Term, ...]]:
    """The inverse of `FittedTrees.additive`. A model with a term that training would lose is refused."""
    match predictor:
        case Additive(bias, (Amounts(starts, amounts), TreeSum(trees), *others)):
            if all(isinstance(term, PairTerms | Factors) for term in others):
                return FittedTrees(*trees, bias, starts, amounts), tuple(others)
    raise InputError(
        f"Only soft trees and pair terms can be trained further, and this model is {predictor.describe()}."
    )
