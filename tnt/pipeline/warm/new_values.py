"""Giving an update's new categories their own amounts, before its student goes on.

The student follows the earlier model in proportion to the rows behind that. But those rows say nothing of a value that
they did not have, and little of one that they seldom had. There the new rows must decide.
"""

import numpy as np

from tnt.boosting.rounds import Sample
from tnt.features.vocabulary import UNSEEN
from tnt.pairs.fitting import is_clearly_lower
from tnt.pairs.rows import sums_by_value
from tnt.pipeline import boosting
from tnt.pipeline.preparation.encode import Encoded
from tnt.pipeline.warm import merging
from tnt.pipeline.warm.earlier import Earlier
from tnt.runtime import shards
from tnt.runtime.run import Run
from tnt.student.trees import ScaledTrees
from tnt.tasks import Task

_ROWS = 200_000
_PRIOR_ROWS = 1, 5, 25  # An amount is pulled toward zero as by so many rows. Validation rows choose.
_NEWTON_STEPS = 10


def _amounts(task: Task, rows: Sample, scores: np.ndarray, values: np.ndarray, count: int, pull: float) -> np.ndarray:
    """(count, outputs): what each value's rows add to their scores, as far as their number bears it out."""
    found, sizes = np.zeros((count, scores.shape[1])), np.bincount(values, rows.weights, count)[:, None]
    # Several quantiles step by their errors' size, and so take longer to settle.
    for _ in range(_NEWTON_STEPS * (1 + 3 * task.scales_steps)):
        moved = rows.in_context(scores + found[values])
        slopes, curvatures = (
            sums_by_value(values, count, each) for each in task.newton_terms(moved, rows.labels, rows.weights[:, None])
        )
        steps = slopes / (curvatures + pull * task.typical_hessian)
        steps *= task.step_sizes(moved, rows.labels, values, count) / 2 if task.scales_steps else 1
        found -= np.clip(steps, -task.largest_step / 4, task.largest_step / 4)
    return np.asarray(found * sizes / (sizes + pull))


def with_new_values(run: Run, encoded: Encoded, earlier: Earlier, trees: ScaledTrees) -> ScaledTrees:
    """`trees` are the earlier ones, for the merged vocabulary."""
    encoder, task, starts = encoded.encoding.get().encoder, encoded.labels.target.task, encoded.field_starts
    if trees.amounts is None or not encoder.categories:
        return trees

    def read(split: str) -> tuple[Sample, np.ndarray, np.ndarray]:
        columns = ["bins", "label", "weight", *trees.reads, *encoded.labels.context]
        rows = shards.sample(run.work, encoded.split(split), columns, _ROWS)
        return boosting.as_sample(rows), trees.scores(rows), rows["fields"] - starts[:-1]

    (train, scores, values), (held, held_scores, held_values) = read("train"), read("validation")
    maps, amounts = merging.slot_maps(earlier.model.parts.encoder, encoder), trees.amounts.copy()
    usual = earlier.rows / encoded.rows("train")  # The earlier rows for each new one.

    def losses(found: np.ndarray) -> np.ndarray:
        return np.asarray(held.weights * task.losses(held.in_context(found), held.labels))

    for position, count in enumerate(np.diff(starts).tolist()):
        new = np.bincount(values[:, position], minlength=count) * encoded.rows("train") / len(values)
        old = np.bincount(maps[position], merging.earlier_counts(earlier, position), count)[:count]
        # A value with its usual share of earlier rows is left to the student. One with none gets all of its amount.
        novelty = np.clip(1 - old / np.maximum(old + new, 1) * (1 + 1 / usual), 0, 1)[:, None]
        novelty[UNSEEN] = 0
        pulls = _PRIOR_ROWS if novelty[held_values[:, position]].any() else ()
        tried = [novelty * _amounts(task, train, scores, values[:, position], count, pull) for pull in pulls]
        results = [losses(held_scores + each[held_values[:, position]]) for each in tried]
        best = int(np.argmin([each.sum() for each in results])) if results else None
        if best is not None and is_clearly_lower(results[best], losses(held_scores), least_z=1):
            scores, held_scores = (
                scores + tried[best][values[:, position]],
                held_scores + tried[best][held_values[:, position]],
            )
            amounts[starts[position] : starts[position + 1]] += tried[best]
    return trees._replace(amounts=amounts)
