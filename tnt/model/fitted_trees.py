"""The student as training works on it, and the way from that to an additive model and back."""

from typing import NamedTuple

import numpy as np

from tnt.errors import InputError
from tnt.model.additive import Additive
from tnt.model.predictor import Predictor
from tnt.soft_trees.scoring import SoftTrees
from tnt.terms.amounts import Amounts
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

    def additive(self, pairs: PairTerms | None = None) -> Additive:
        terms = (self.amounts, TreeSum(self.trees))
        return Additive(self.bias, (*terms, pairs) if pairs else terms)


def taken_apart(predictor: Predictor) -> tuple[FittedTrees, PairTerms | None]:
    """The inverse of `FittedTrees.additive`. A model with any other term is refused, since training would lose it."""
    match predictor:
        case Additive(bias, (Amounts(starts, amounts), TreeSum(trees))):
            return FittedTrees(*trees, bias, starts, amounts), None
        case Additive(bias, (Amounts(starts, amounts), TreeSum(trees), PairTerms() as pairs)):
            return FittedTrees(*trees, bias, starts, amounts), pairs
    raise InputError(
        f"Only soft trees and pair terms can be trained further, and this model is {predictor.describe()}."
    )
