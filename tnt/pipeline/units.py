"""From trees in training's own units to an additive model in the user's, and back."""

import numpy as np

from tnt.model.additive import Additive
from tnt.model.fitted_trees import FittedTrees, taken_apart
from tnt.model.predictor import Predictor
from tnt.pipeline.preparation.encode import Encoded
from tnt.student.trees import ScaledTrees
from tnt.terms.base import Term


def as_model(encoded: Encoded, negative_rate: float, trees: ScaledTrees, *others: Term) -> Additive:
    """Keeping a share of the negatives multiplied the odds by its inverse, which the bias undoes."""
    (center, scale), scales = encoded.labels.score_units, encoded.bins.scales[trees.feature]
    no_amounts = np.zeros((encoded.field_starts[-1], len(trees.bias)))
    return FittedTrees(
        feature=trees.feature.astype(np.int32),
        threshold=trees.threshold * scales + encoded.bins.centers[trees.feature],
        sharpness=trees.sharpness / scales,
        missing_right=trees.missing_right.astype(bool),
        leaves=scale * trees.leaves.astype(float),
        bias=scale * trees.bias.astype(float) + center + np.log(negative_rate),
        offset_starts=encoded.field_starts,
        offsets=no_amounts if trees.amounts is None else scale * trees.amounts.astype(float),
    ).additive(*others)


def in_training_units(encoded: Encoded, negative_rate: float, model: Predictor) -> tuple[ScaledTrees, np.ndarray]:
    """The inverse of `as_model`, without the other terms. Also gives where each category column's amounts start."""
    fitted = taken_apart(model)[0]
    (center, scale), scales = encoded.labels.score_units, encoded.bins.scales[fitted.feature]
    trees = ScaledTrees(
        feature=fitted.feature,
        missing_right=fitted.missing_right,
        threshold=(fitted.threshold - encoded.bins.centers[fitted.feature]) / scales,
        sharpness=fitted.sharpness * scales,
        leaves=fitted.leaves / scale,
        bias=(fitted.bias - np.log(negative_rate) - center) / scale,
        amounts=fitted.offsets / scale,
    )
    return trees, fitted.offset_starts
