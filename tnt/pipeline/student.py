"""The student stage: distilling the plan's students, choosing one, and adding its pair terms."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tnt import registry
from tnt.forest.forest import Forest
from tnt.model.additive import Additive
from tnt.model.predictor import Predictor
from tnt.pipeline import configuration, pairs, units, workers
from tnt.pipeline.boosting import Constraints
from tnt.pipeline.distil import distil
from tnt.pipeline.own_effects import with_own_effects
from tnt.pipeline.pair_cap import most_useful_pairs
from tnt.pipeline.pairs import FittedPairs
from tnt.pipeline.planning.omissions import has_soft_trees
from tnt.pipeline.preparation.encode import Encoded
from tnt.pipeline.prepare import Prepared
from tnt.pipeline.teacher import TrainedTeacher
from tnt.pipeline.tuning import Fit
from tnt.plan import Limit
from tnt.runtime.clock import share_until
from tnt.runtime.progress import Update
from tnt.runtime.run import Run, Shared
from tnt.runtime.shards import Shard
from tnt.student.trees import ScaledTrees
from tnt.terms.base import Term
from tnt.terms.factors import Factors

Fitted = list[tuple[Predictor, workers.Curve]]  # One for each of the settings that a student was trained with.
SAVED, BEFORE_REFIT = "student", "before_refit"
_STEPS = "start", "tuning", "pairs", "slack"  # Of the timetable.


@dataclass(frozen=True)
class TrainedStudents:
    # By their names in metrics.json. If the saved one has learned from the validation rows, BEFORE_REFIT has not.
    predictors: dict[str, Predictor]
    shipped: str  # The other name of the saved one, if it has one.
    curves: dict[str, workers.Curve]
    limits: tuple[Limit, ...] = ()
    pairs: FittedPairs | None = None  # The saved one's.


def train(
    run: Run, prepared: Prepared, forest: Forest | None, teacher: TrainedTeacher | None
) -> TrainedStudents | None:
    """None for a pipeline that has no student. `forest` is in the user's units."""
    given, plan, spec = run.settings, run.plan, run.settings.models.student
    if spec is None:
        return None
    depends_on = (
        (plan.students, plan.refit, configuration.student(given)),
        (plan.network, given.negative_rate, plan.pairs is None),
        workers.what_matters(given, spec),
    )
    compute = _soft_trees if has_soft_trees(given) else _other_students
    return run.stage("student", depends_on, partial(compute, run, prepared, forest, teacher))


def _best(curves: dict[str, workers.Curve]) -> str:
    return min(curves, key=lambda kind: workers.least_loss(curves[kind]))


def _named(run: Run, by_kind: Mapping[str, Predictor], curves: dict[str, workers.Curve]) -> TrainedStudents:
    """A lone student without a network to learn from needs no second name."""
    best = _best(curves)
    if run.settings.models.teacher or len(by_kind) > 1:
        return TrainedStudents({SAVED: by_kind[best], **by_kind}, best, curves)
    return TrainedStudents({SAVED: by_kind[best]}, SAVED, curves)


def _other_students(
    run: Run, prepared: Prepared, forest: Forest | None, teacher: TrainedTeacher | None, folder: str, update: Update
) -> TrainedStudents:
    """The registry names the code that trains them."""
    configs, spec = [each.config for each in run.plan.students], run.settings.models.present[-1]
    fitted: Fitted = registry.load(str(spec.train))(run, prepared.encoded, forest, teacher, configs, folder, update)
    shift = float(np.log(run.settings.negative_rate))
    by_kind = {config.kind: predictor.shifted(shift) for config, (predictor, _) in zip(configs, fitted, strict=True)}
    return _named(run, by_kind, {config.kind: curve for config, (_, curve) in zip(configs, fitted, strict=True)})


class _Choice(NamedTuple):
    """Students that have not learned from the validation rows, and so can be chosen by them."""

    fits: dict[str, Fit]
    best: str
    pairs: FittedPairs | None  # For the best.

    @property
    def trees(self) -> ScaledTrees:
        return self.fits[self.best].trees


def _constraints(run: Run, prepared: Prepared) -> Constraints:
    config, encoded = configuration.student(run.settings), prepared.encoded
    encoder = encoded.encoding.get().encoder
    by_column = configuration.monotone_columns(config, encoder.columns, encoded.labels.target)
    signs = np.array([by_column.get(f.column, 0) * (f.kind == "value") for f in encoder.features], np.int8)
    constraints = Constraints(config.max_features_per_tree, signs)
    if config.pairs and prepared.earlier:  # An update keeps to the pairs that its glass box has.
        interacting = prepared.earlier.model.parts.exact_explainer().interacting
        return constraints.within(tuple((each[0], each[1]) for each in interacting if len(each) == 2))
    return constraints


def _choose(
    run: Run,
    prepared: Prepared,
    forest: Forest | None,
    teacher: TrainedTeacher | None,
    constraints: Constraints,
    folder: str,
    update: Update,
    time_share: float = 1.0,
) -> _Choice:
    timetable = run.plan.timetable
    timetable = timetable.part(_STEPS, time.time(), share_until(timetable.end, time_share))
    run = replace(run, planned=replace(run.plan, timetable=timetable))
    blended = run.plan.teacher and run.plan.teacher.trees
    plans = [plan for plan in run.plan.students if plan != blended]
    earlier = teacher.trees.trees if prepared.earlier and teacher and teacher.trees else None
    found = distil(run, prepared.encoded, plans, teacher, forest, constraints, folder, update, earlier)
    fits = {plan.config.kind: fit for plan, fit in zip(plans, found, strict=True)}
    # At the default settings, the student without a teacher is the very trees that are in the teacher's blend.
    if blended in run.plan.students and teacher and teacher.trees:
        fits["undistilled"] = teacher.trees
    best = _best({kind: fit.curve for kind, fit in fits.items()})
    update(0.9, "pair terms")
    return _Choice(fits, best, pairs.fit_pairs(run, prepared, fits[best].trees, constraints.pairs, f"{folder}/pairs"))


def _soft_trees(
    run: Run, prepared: Prepared, forest: Forest | None, teacher: TrainedTeacher | None, folder: str, update: Update
) -> TrainedStudents:
    encoded, plan, most_pairs = prepared.encoded, run.plan, configuration.student(run.settings).pairs
    choose, constraints = partial(_choose, run, prepared, forest, teacher), _constraints(run, prepared)

    def model(trees: ScaledTrees, found: FittedPairs | None, factors: Shared[Factors] | None) -> Additive:
        terms: list[Term] = [found.terms] if found else []
        terms += [factors.get().scaled(found.vector_factor if found else 1)] if factors else []
        return units.as_model(encoded, run.settings.negative_rate, found.adjusted(trees) if found else trees, *terms)

    def finished(student: Additive, learned: list[Shard]) -> Additive:
        """An update and a student of another model's scores must not follow these rows' labels alone."""
        if prepared.earlier or run.settings.columns.teacher:
            return student
        return with_own_effects(encoded, student, run.settings.negative_rate, learned)

    # Only a first training shows which pairs of columns a new glass box should keep.
    is_capped = bool(most_pairs) and not prepared.earlier
    passes = 1 + is_capped + bool(plan.refit)
    choice = choose(constraints, folder, update, 1 / passes)
    if is_capped:
        # The trees are fitted to what the vectors leave, so the pairs that have those must stay.
        factored = encoded.factored_pairs()
        ranked = most_useful_pairs(model(choice.trees, choice.pairs, encoded.factors), encoded)
        ranked = tuple(sorted(ranked, key=lambda pair: pair not in factored))
        constraints = constraints.within(ranked[:most_pairs])
        if ranked[most_pairs:]:
            choice = choose(constraints, f"{folder}/capped", update, 1 / (passes - 1))

    by_kind = {
        kind: model(fit.trees, choice.pairs if kind == choice.best else None, encoded.factors)
        for kind, fit in choice.fits.items()
    }
    by_kind[choice.best] = finished(by_kind[choice.best], encoded.split("train"))
    students = _named(run, by_kind, {kind: fit.curve for kind, fit in choice.fits.items()})
    limits = *_tree_limits(run, choice), *(choice.pairs.limits if choice.pairs else ())
    students = replace(students, limits=limits, pairs=choice.pairs)
    if choice.pairs or encoded.factors:
        students.predictors["without_pairs"] = model(choice.trees, None, None)
    recounted = choice.pairs and choice.pairs.recounted
    if not (plan.refit or recounted or encoded.recounted_factors):
        return students

    trees, name = choice.trees, SAVED
    if plan.refit:
        update(0.95, "refitting on all rows but the test rows")
        trees, name = (
            _refitted(run, encoded, forest, teacher, constraints, choice, f"{folder}/refit", update),
            "distilled",
        )
    found = choice.pairs._replace(terms=recounted) if choice.pairs and recounted else choice.pairs
    saved = model(trees, found, encoded.recounted_factors or encoded.factors)
    saved = finished(saved, encoded.split("train") + encoded.split("validation"))
    predictors = students.predictors | {BEFORE_REFIT: students.predictors[SAVED], SAVED: saved, name: saved}
    return replace(students, predictors=predictors, shipped=name)


def _tree_limits(run: Run, choice: _Choice) -> list[Limit]:
    """A student that was still gaining when it had all its trees."""
    count, gates = choice.trees.feature.shape
    shapes = [shape for each in run.plan.students for shape in each.shapes if shape.depth == gates.bit_length()]
    if not shapes or count != shapes[0].most_trees or run.settings.student.trees:
        return []
    return [Limit(f"The student has its {count:,} trees.", "model_mb", 1.0)]


def _refitted(
    run: Run,
    encoded: Encoded,
    forest: Forest | None,
    teacher: TrainedTeacher | None,
    constraints: Constraints,
    choice: _Choice,
    folder: str,
    update: Update,
) -> ScaledTrees:
    plan, timetable = run.plan.refit, run.plan.timetable
    assert plan
    timetable = timetable.part(("start", "tuning", "slack"), time.time(), timetable.end)
    run = replace(run, planned=replace(run.plan, timetable=timetable))
    # Pair terms hold what these very trees leave unexplained, so beside new ones they would count some effects twice.
    earlier = choice.trees if choice.pairs or len(choice.trees.leaves) >= plan.trees_to_go_on_from else None
    plan = replace(plan, shapes=()) if earlier else plan
    return distil(run, encoded, [plan], teacher, forest, constraints, folder, update, earlier)[0].trees
