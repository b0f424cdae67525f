"""The end of the student stage for a small table: a student that learns from all the rows that are not test rows.

It follows the teacher of `folds`, on the real rows and on made-up ones. It has seen the validation rows, so the
metrics on those come from the student before it.
"""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tnt import settings
from tnt.boosting.rounds import Recipe
from tnt.forest.forest import Forest
from tnt.model.fitted_trees import FittedTrees
from tnt.model.voting import Voting
from tnt.pipeline import boosting, configuration, tuning, workers
from tnt.pipeline.folds import Folds, Scores
from tnt.pipeline.preparation.encode import Encoded
from tnt.runtime import shards
from tnt.runtime.run import Run
from tnt.runtime.shards import Arrays
from tnt.settings import Settings

if TYPE_CHECKING:
    from tnt.student.softening import Start
    from tnt.teacher.blueprint import Blueprint

# A table is small within all of these limits. Past them, folds cost more time than they gain accuracy.
MOST_ROWS, _MOST_LABEL_CELLS, _MOST_OUTPUTS, _MOST_FEATURES = 20_000, 200_000, 40, 1000
# Up to here, each fifth of the rows is held out in turn. Past it there are fewer folds, each of a tenth.
_TINY_ROWS = 4000
_MADE_UP_ROWS, _CHECKED_ROWS = 20_000, 3000
_TREES, _DEPTH = 150, 4
_STEP_SHARE = 0.4  # Of the steps that the first student had.


class Refitted(NamedTuple):
    trees: FittedTrees
    shares: dict[str, float]  # Of each kind of model in its teacher.


def _rows(encoded: Encoded) -> int:
    return encoded.rows("train") + encoded.rows("validation")


def applies(given: Settings, encoded: Encoded) -> bool:
    teacher, config, outputs = given.models.teacher, configuration.student(given), encoded.labels.target.outputs
    if not (config.refit and config.alpha and teacher and given.models.student):
        return False
    # Folds of rows in order of time would learn from the future.
    if config.gates != "column" or config.loss != "sum" or given.columns.data_kind or given.columns.time:
        return False
    if encoded.labels.context:  # A made-up row has no query, and no offset that fits it.
        return False
    rows = _rows(encoded)
    sizes = rows, rows * outputs, outputs, len(encoded.bins.sizes)
    return bool(np.all(np.less_equal(sizes, (MOST_ROWS, _MOST_LABEL_CELLS, _MOST_OUTPUTS, _MOST_FEATURES))))


def first_step_share(given: Settings, encoded: Encoded) -> float:
    """The share of its usual steps that tuning gets before the refit. A tiny table's refit starts from new trees."""
    return 0.25 if applies(given, encoded) and _rows(encoded) <= _TINY_ROWS and not given.time_budget else 1.0


def refit(
    run: Run,
    encoded: Encoded,
    forest: Forest | None,
    blueprint: "Blueprint",
    suited: Recipe | None,
    first: FittedTrees,
    constraints: boosting.Constraints,
) -> Refitted | None:
    """`suited` is the recipe of the trees in the teacher's blend, if it has any. None if no fold can be trained."""
    given, is_tiny = run.settings, _rows(encoded) <= _TINY_ROWS
    task = encoded.labels.target.task
    forest_joins = suited and task.predicts_mean and configuration.is_bagged(given)
    modulus = min(5 if is_tiny else 10, given.features.folds)
    folds = Folds(
        work=run.work,
        encoded=encoded,
        seed=given.seed,
        count=min(max(MOST_ROWS // _rows(encoded), 2), modulus),
        modulus=modulus,
        made_up_rows=_CHECKED_ROWS + (_MADE_UP_ROWS if is_tiny else _MADE_UP_ROWS // 2),
        # The forest was grown on the held-out rows of every fold, so its leaves are left out, and it joins the blend.
        blueprint=replace(blueprint, config=replace(blueprint.config, leaves=False)),
        forest=Voting(forest, task) if forest and forest_joins else None,
        softened=suited,
    )
    by_fold = {fold: found for fold, found in enumerate(run.engine.map(folds.scores, range(folds.count))) if found}
    # Trees that were grown on few rows, or are few themselves, could not take in all that the folds know.
    kept = None if is_tiny or len(first.leaves) < _TREES else first
    distil = partial(_distil, folds, configuration.student(given), kept, constraints)
    return run.engine.map(distil, [by_fold])[0] if by_fold else None


def _distil(
    folds: Folds,
    config: settings.Student,
    kept: FittedTrees | None,
    constraints: boosting.Constraints,
    by_fold: dict[int, Scores],
) -> Refitted:
    from tnt.student.softening import resumed
    from tnt.training.in_memory import fit_here

    encoded, table = folds.encoded, folds.table()
    labels, count = encoded.labels, len(table.real["weight"])
    soft, shares = folds.blend(table, by_fold)
    made_up = table.made_up | {"soft": soft[count:], "label": labels.target.task.predictions(soft[count:])}
    real = {name: table.real.get(name, soft[:count]) for name in made_up}
    # No real row is left to stop by, so training stops when it no longer gets closer to the teacher on new rows.
    checked = shards.take(made_up, slice(_CHECKED_ROWS))
    train = shards.concatenate([real, shards.take(made_up, slice(_CHECKED_ROWS, None))])
    if kept:
        start = resumed(kept, encoded.bins, *labels.score_units)
    else:
        start = _greedy_start(folds, config, constraints, train, checked)
    batch_size = config.batch_size or workers.default_batch_size(len(train["weight"]))
    plan = tuning.Plan(config, start, constraints.signs)
    epochs = config.epochs or workers.default_epochs(len(train["weight"]), batch_size, int(_STEP_SHARE * plan.steps))
    build = partial(plan.build, encoded)
    student = fit_here(build, train, checked, "student", batch_size, epochs, (folds.seed, folds.count))
    return Refitted(tuning.in_users_units(student, encoded), shares)


def _greedy_start(
    folds: Folds, config: settings.Student, constraints: boosting.Constraints, train: Arrays, checked: Arrays
) -> "Start":
    from tnt.student.softening import soften

    encoded, task = folds.encoded, folds.encoded.labels.target.task
    # A teacher's scores hold no noise, so they take the recipe for clean data, with long steps.
    recipe = boosting.as_set(config, replace(boosting.recipes(encoded)[-1], depth=_DEPTH, most_trees=_TREES, rate=0.2))
    if not task.predicts_mean:  # The trees fit the teacher's quantiles themselves, each by its median.
        task, train = (
            task.with_parameters({"levels": [0.5] * encoded.labels.target.outputs}),
            train | {"label": train["soft"]},
        )
    samples = boosting.as_sample(boosting.with_teacher(task, train, config.alpha)), boosting.as_sample(checked)
    trees = boosting.grow(folds.seed, encoded, *samples, recipe, constraints, task)
    return soften(task, trees, encoded.bins, checked)
