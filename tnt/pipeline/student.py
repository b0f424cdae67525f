"""The student stage. Trees with gates on one column get a greedy start, and then joint tuning."""

import dataclasses
import time
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tnt import registry, settings
from tnt.boosting.rounds import Boosted
from tnt.forest.forest import Forest
from tnt.model.additive import Additive
from tnt.model.fitted_trees import taken_apart
from tnt.model.predictor import Predictor
from tnt.pipeline import boosting, budget, configuration, refit, tuning, workers
from tnt.pipeline.made_up import with_made_up_rows
from tnt.pipeline.pair_cap import most_useful_pairs
from tnt.pipeline.pairs import Pairs, add_pair_terms, pair_time_share
from tnt.pipeline.preparation.encode import Encoded
from tnt.pipeline.teacher import TrainedTeacher
from tnt.runtime.progress import Update
from tnt.runtime.run import Run

_LEAST_TUNING = 4  # Tuning is worth starting only with this many times what its start costs.
_REFIT_COST = 3  # A refit takes up to this many times as long as the stages before it.
Fitted = list[tuple[Predictor, workers.Curve]]  # One for each of the settings that a student was trained with.


@dataclass(frozen=True)
class TrainedStudent:
    predictor: Predictor
    curve: workers.Curve
    name: str  # distilled or undistilled
    without_pairs: Predictor | None = None  # Its trees as they were, if it has gained pair terms.
    before_refit: Predictor | None = None  # Itself as it was, if it has since learned from the validation rows.
    fold_shares: dict[str, float] | None = None  # Of each kind of model, in the teacher that it then had.

    @property
    def validation_loss(self) -> float:
        return workers.least_loss(self.curve)


def train(
    run: Run, encoded: Encoded, forest: Forest | None, trained_teacher: TrainedTeacher | None
) -> list[TrainedStudent]:
    """The student as configured and then, unless that is turned off, the same one without a teacher.

    `forest` is in the user's units.
    """
    settings, spec = run.settings, run.settings.models.student
    if spec is None:
        return []
    config = configuration.student(settings)
    configs = [config]
    if config.undistilled and config.alpha and trained_teacher:
        configs.append(dataclasses.replace(config, alpha=0))

    def trained(folder: str, update: Update, pairs: Pairs = ()) -> list[TrainedStudent]:
        """In order of `configs`. The best has its pair terms."""
        fit = partial(train_column_trees, pairs=pairs) if pairs else registry.load(str(spec.train))
        fitted = fit(run, encoded, forest, trained_teacher, configs, folder, update)
        students = [
            TrainedStudent(trees, curve, each.kind) for each, (trees, curve) in zip(configs, fitted, strict=True)
        ]
        best = _best(students)
        if isinstance(best.predictor, Additive):
            trees = taken_apart(best.predictor)[0]
            update(0.9, "pair terms")
            if paired := add_pair_terms(run, encoded, trees, config, f"{folder}/pairs", pairs, config.refit):
                saved, before = (paired.recounted, paired.chosen) if paired.recounted else (paired.chosen, None)
                return _with_best(students, predictor=saved, without_pairs=best.predictor, before_refit=before)
        return students

    def compute(folder: str, update: Update) -> list[TrainedStudent]:
        started, reserved = time.monotonic(), run.clock.reserved
        if config.pairs and run.clock.budget:  # The student may have to be trained a second time.
            run.clock.reserved += run.clock.left / 2
        students, pairs = trained(folder, update), Pairs()
        run.clock.reserved = reserved
        if config.pairs:
            ranked = most_useful_pairs(_best(students).predictor, encoded)
            pairs = ranked[: config.pairs]
            if len(ranked) > len(pairs):
                students = trained(f"{folder}/capped", update, pairs)
        # Pair terms are weighed against the trees as they are, so a student that has any keeps its trees.
        first = _best(students).predictor
        if not (isinstance(first, Additive) and trained_teacher and trained_teacher.blueprint):
            return students
        trees, pair_terms = taken_apart(first)
        if pair_terms:
            return students
        if refit.applies(settings, encoded) and run.clock.left < _REFIT_COST * (
            time.monotonic() - started + run.seconds["teacher"]
        ):
            run.clock.left_out.append("the refit on folds")
        elif refit.applies(settings, encoded):
            update(0.95, "refitting on all rows but the test rows")
            suited = trained_teacher.blended.recipe if trained_teacher.blended else None
            constraints = constraints_of(config, encoded, pairs)
            if config.pairs and not pairs:  # With no list to keep to, the new trees could have any number of pairs.
                constraints = constraints._replace(max_columns=1)
            if found := refit.refit(run, encoded, forest, trained_teacher.blueprint, suited, trees, constraints):
                return _with_best(
                    students, predictor=found.trees.additive(), before_refit=first, fold_shares=found.shares
                )
        return students

    depends_on = config, configuration.teacher(settings), workers.what_matters(settings, spec)
    return run.stage("student", depends_on, compute)


def _best(students: list[TrainedStudent]) -> TrainedStudent:
    return min(students, key=lambda each: each.validation_loss)


def _with_best(students: list[TrainedStudent], **changes: Any) -> list[TrainedStudent]:
    return [dataclasses.replace(each, **changes) if each is _best(students) else each for each in students]


def constraints_of(config: settings.Student, encoded: Encoded, pairs: Pairs) -> boosting.Constraints:
    encoder = encoded.encoding.get().encoder
    by_column = configuration.monotone_columns(config, encoder.columns, encoded.labels.target)
    signs = np.array([by_column.get(f.column, 0) * (f.kind == "value") for f in encoder.features], np.int8)
    return boosting.Constraints(config.max_features_per_tree, signs, pairs)


def train_column_trees(
    run: Run,
    encoded: Encoded,
    forest: Forest | None,
    trained_teacher: TrainedTeacher | None,
    configs: list[settings.Student],
    folder: str,
    update: Update,
    pairs: Pairs = (),
) -> Fitted:
    if configs[0].gates != "column":
        oblique: Fitted = registry.load(registry.OBLIQUE_STAGE)(
            run, encoded, forest, trained_teacher, configs, folder, update
        )
        return oblique
    # At the default settings, the student without a teacher is the very trees that are in the teacher's blend.
    blended = trained_teacher and trained_teacher.blended
    ready: Fitted = [(blended.trees.additive(), blended.curve)] if blended and blended.is_student(configs[-1]) else []
    configs = configs[: len(configs) - len(ready)]
    is_taught = configs and configs[0].alpha
    taught = (
        is_taught and trained_teacher and with_made_up_rows(run, encoded, forest, trained_teacher, f"{folder}/rows")
    )
    fit = partial(_grow_and_tune, run, trained_teacher, pairs, update)
    if not taught:
        return [*fit(encoded, configs, folder), *ready]
    return [*fit(taught, configs[:1], folder), *fit(encoded, configs[1:], f"{folder}/undistilled"), *ready]


def _grow_and_tune(
    run: Run,
    trained_teacher: TrainedTeacher | None,
    pairs: Pairs,
    update: Update,
    encoded: Encoded,
    configs: list[settings.Student],
    folder: str,
) -> Fitted:
    if not configs:
        return []
    update(0, "greedy start")
    # Under a budget, pair terms keep a share of the time that follows how likely they are to help.
    for_trees = 1 - pair_time_share(encoded, configs[0])
    if for_trees * run.clock.left < _LEAST_TUNING * budget.workers_start(run):
        run.clock.left_out.append("the tuning of the trees")
        grown = greedy_trees(run, encoded, trained_teacher, configs, pairs, 0.85 * for_trees)
        return [(trees.additive(), curve) for trees, curve in (tuning.untuned(each, encoded) for each in grown)]
    plans = greedy_plans(run, encoded, trained_teacher, configs, pairs, 0.35 * for_trees)
    steps = int(min(plan.steps for plan in plans) * refit.first_step_share(run.settings, encoded))
    trainer = workers.trainer(run, encoded, folder, "student", configs[0], steps, 0.9 * for_trees)
    tuned = workers.run_job(run, partial(tuning.tune, trainer, encoded, plans), folder, update)
    return [(trees.additive(), curve) for trees, curve in tuned]


def greedy_trees(
    run: Run,
    encoded: Encoded,
    trained_teacher: TrainedTeacher | None,
    configs: list[settings.Student],
    pairs: Pairs,
    time_share: float,
) -> list[Boosted]:
    """Boosted trees on each one's mix of soft and true labels."""
    constraints, suited, boosted = constraints_of(configs[0], encoded, pairs), boosting.recipes(encoded)[0], None

    def is_plain(config: settings.Student) -> bool:
        return boosting.as_set(config, suited) == suited and not (
            config.alpha or config.max_features_per_tree or constraints.signs.any()
        )

    if trained_teacher and trained_teacher.blended:  # The teacher's blend has already tried every recipe.
        suited = trained_teacher.blended.recipe
    elif not configs[0].depth:  # The user has not chosen the shape.
        for_shapes = time_share if all(map(is_plain, configs)) else time_share / 3
        suited, boosted = boosting.best(run, encoded, for_shapes)
        time_share -= for_shapes
    grown = {
        config.kind: boosted for config in configs if boosted and is_plain(config)
    }  # They would come out the same.
    orders = {
        config.kind: boosting.Order(
            boosting.as_set(config, boosting.for_labels(suited, encoded, config.alpha)), config.alpha, constraints
        )
        for config in configs
        if config.kind not in grown
    }
    if orders:
        grown |= zip(orders, boosting.grow_each(run, encoded, list(orders.values()), time_share), strict=True)
    return [grown[config.kind] for config in configs]


def greedy_plans(
    run: Run,
    encoded: Encoded,
    trained_teacher: TrainedTeacher | None,
    configs: list[settings.Student],
    pairs: Pairs = (),
    time_share: float = 1.0,
) -> list[tuning.Plan]:
    """`greedy_trees`, with their gates softened."""
    grown = greedy_trees(run, encoded, trained_teacher, configs, pairs, time_share)
    from tnt.student.softening import soften

    validation, task = boosting.draw(run, encoded, "validation", ["features"]), encoded.labels.target.task
    signs, deadline = constraints_of(configs[0], encoded, pairs).signs, run.clock.deadline(time_share / 3)
    return [
        tuning.Plan(config, soften(task, trees, encoded.bins, validation, deadline), signs)
        for config, trees in zip(configs, grown, strict=True)
    ]
