"""Correcting a model's levels on rows that it has not learned from, for a task that promises a coverage.

Trees fit their own rows too well, so a band that covers 90% of those covers less of new ones.
"""

import numpy as np

from tnt.model.additive import Additive
from tnt.model.predictor import Predictor
from tnt.pipeline.preparation.encode import Encoded
from tnt.pipeline.student import BEFORE_REFIT
from tnt.runtime import shards
from tnt.settings import Settings
from tnt.tasks import Task

_MOST_STRETCH = 3.0  # Where two levels nearly coincide, their distance is noise, and must not be blown up.
_MOST_ROWS = 50_000  # These settle a share to about a fifth of a percent.


def _stretching(task: Task, scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The matrix (levels, levels) that moves each level by a share of its own distance from the median.

    One amount for all rows would be far too much for those whose labels are small.
    """
    levels = np.array(task.parameters["levels"])
    same = np.eye(len(levels))
    if not levels[0] < 0.5 < levels[-1]:
        return same
    median, sides = np.array([np.interp(0.5, levels, each) for each in same])[:, None], np.sign(levels - 0.5)
    ratios = (labels - scores @ median) / np.maximum(sides * (scores - scores @ median), 1e-9)
    factors = 1 + sides * task.conformal_shifts(np.broadcast_to(sides, ratios.shape), ratios, weights)
    return np.asarray(median + (same - median) * np.clip(factors, 1 / _MOST_STRETCH, _MOST_STRETCH))


def corrected(encoded: Encoded, predictors: dict[str, Predictor], given: Settings) -> dict[str, Predictor]:
    """With the saved model corrected, under each of its names.

    If it has learned from the validation rows, its errors there are too small, and those of the model that it was
    before stand in for them. Those are larger, so its bands are then too wide.
    """
    saved, labels, encoding = predictors[given.models.last], encoded.labels, encoded.encoding.get()
    if not isinstance(saved, Additive) or not labels.target.task.promises_coverage:
        return predictors
    unseen = predictors.get(BEFORE_REFIT, saved)
    table, rows = encoding.read(shards.heads(encoded.split("validation"), _MOST_ROWS)[0])
    scores = encoding.encoder.with_offsets(unseen.scores(encoding.encoder, rows), rows)
    weights, truth = labels.observed(table)
    task, scores, weights = labels.target.task, labels.standard(scores), weights + 1e-12
    # Stretching takes away a share of the median, which could turn a monotone column round.
    matrix = np.eye(scores.shape[1]) if given.student.monotone else _stretching(task, scores, truth, weights)
    shifts = labels.score_units[1] * task.conformal_shifts(scores @ matrix, truth, weights)
    # Fitting too well draws the other levels toward the median, which itself would only gain the noise of these rows.
    shifts = shifts * np.not_equal(task.parameters["levels"], 0.5)
    moved = {
        id(each): Additive(each.bias @ matrix + shifts, tuple(term.scaled(matrix) for term in each.terms))
        for each in (saved, unseen)
        if isinstance(each, Additive)
    }
    return {name: moved.get(id(each), each) for name, each in predictors.items()}
