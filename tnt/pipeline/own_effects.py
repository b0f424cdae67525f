"""The student's last step: giving each category value what its own rows still show of it.

Trees read a category through mean labels that were out of fold in training, and their gates are soft. Where values lie
far apart beside the noise, that leaves each a little off its own mean. The rest is shrunk as James and Stein do, so a
column whose values are off by no more than chance stays as it is.
"""

from dataclasses import replace

import numpy as np

from tnt.features.vocabulary import UNSEEN
from tnt.model.additive import Additive
from tnt.model.fitted_trees import taken_apart
from tnt.pairs.rows import ScoredRows, sums_by_value
from tnt.pipeline.preparation.encode import Encoded
from tnt.runtime import shards
from tnt.runtime.shards import Arrays, Shard
from tnt.tasks.context import in_context

_ROWS = 100_000
_FEWEST_ROWS = 30  # With fewer, a row's own label is too large a part of its value's mean for its error to be fair.


def shrunken_steps(rows: ScoredRows, values: np.ndarray, count: int) -> np.ndarray:
    """(count, outputs): each value's Newton step, times the share of its variance that is not chance."""
    pulls, curvatures = (sums_by_value(values, count, each) for each in (rows.residuals, rows.hessians))
    is_frequent = np.bincount(values, minlength=count) >= _FEWEST_ROWS
    pulls, curvatures = pulls * is_frequent[:, None], np.maximum(curvatures, 1e-12)
    squares = np.square(rows.residuals).T @ (1 / np.maximum(rows.weights, 1e-12))
    noise = 1.0 if rows.task.has_classes else squares / curvatures.sum(axis=0)
    # By chance alone, each value would add the noise to this sum. Twice that is taken off, to leave most columns be.
    excess = (pulls**2 / curvatures).sum(axis=0) - 2 * noise * is_frequent.sum()
    between = np.maximum(excess, 0) / (curvatures[is_frequent].sum(axis=0) + 1e-12)
    steps = pulls * between / (curvatures * between + noise + 1e-30)
    return np.asarray(np.clip(steps, -rows.task.largest_step / 4, rows.task.largest_step / 4))


def with_own_effects(encoded: Encoded, model: Additive, negative_rate: float, learned: list[Shard]) -> Additive:
    """`learned` are the shards that the model has learned from."""
    encoding, labels, starts = encoded.encoding.get(), encoded.labels, encoded.field_starts
    trees, others = taken_apart(model)
    # Pair terms know these rows by heart, so beside them the errors say nothing of new rows.
    # A quantile's loss has no curvature, and so no Newton step.
    if others or labels.target.task.scales_steps or not encoding.encoder.categories:
        return model

    def read(shard: Shard) -> Arrays:
        table, rows = encoding.read(shard)
        weights, truth = labels.of(table)
        scores = labels.standard(model.scores(encoding.encoder, rows) - np.log(negative_rate))
        found = {"score": in_context(scores, weights, labels.context_of(table)), "label": truth, "weight": weights}
        return found | {"values": encoding.encoder.fields(rows, starts) - starts[:-1]}

    found = shards.concatenate([read(shard) for shard in shards.heads(learned, _ROWS)])
    rows = ScoredRows(labels.target.task, {}, found["score"], found["label"], found["weight"], np.empty(0))
    amounts = trees.offsets.copy()
    for position, values in enumerate(found["values"].T):
        steps = shrunken_steps(rows, values, starts[position + 1] - starts[position])
        steps[UNSEEN] = 0
        if steps.any():
            amounts[starts[position] : starts[position + 1]] += labels.score_units[1] * steps
            rows = replace(rows, scores=rows.scores + steps[values])
    return trees._replace(offsets=amounts).additive()
