"""The student stage. Trees with gates on one column get a greedy start on a sample, then joint tuning on all rows."""

import dataclasses
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tnt import registry, settings
from tnt.forest.boosting import Boosted, Recipe
from tnt.forest.forest import Forest
from tnt.kernels.compiled import in_threads
from tnt.model.predictor import Predictor
from tnt.model.soft_trees import SoftTrees
from tnt.pipeline import boosting, configuration, workers
from tnt.pipeline.pairs import add_pair_terms
from tnt.pipeline.preparation.encode import Encoded
from tnt.pipeline.teacher import TrainedTeacher
from tnt.runtime.progress import Update
from tnt.runtime.run import Run

if TYPE_CHECKING:
    from tnt.runtime.process_group import ProcessGroup
    from tnt.student.softening import Start

Fitted = list[tuple[Predictor, workers.Curve]]  # One for each of the settings that a student was trained with.
# Training takes about this many steps by default, unless two epochs take more.
STEPS = 2000


@dataclass(frozen=True)
class TrainedStudent:
    predictor: Predictor
    curve: workers.Curve
    name: str  # distilled or undistilled
    without_pairs: Predictor | None = None  # Its trees as they were, if it has gained pair terms.

    @property
    def validation_loss(self) -> float:
        return min(check["loss"] for check in self.curve)


def train(
    run: Run, encoded: Encoded, forest: Forest | None, trained_teacher: TrainedTeacher | None
) -> list[TrainedStudent]:
    """The student as configured and then, unless that is turned off, the same one without a teacher.

    `forest` is in the user's units.
    """
    settings, spec = run.settings, run.settings.plan.student
    if spec is None:
        return []
    config = configuration.student(settings)
    configs = [config]
    if config.undistilled and config.alpha and trained_teacher:
        configs.append(dataclasses.replace(config, alpha=0))

    def compute(folder: str, update: Update) -> list[TrainedStudent]:
        fitted = registry.load(str(spec.train))(run, encoded, forest, trained_teacher, configs, folder, update)
        students = [
            TrainedStudent(predictor, curve, each.kind)
            for each, (predictor, curve) in zip(configs, fitted, strict=True)
        ]
        best = min(students, key=lambda each: each.validation_loss)
        if not isinstance(best.predictor, SoftTrees):
            return students
        update(0.95, "pair terms")
        paired = add_pair_terms(run, encoded, best.predictor, config, f"{folder}/pairs")
        improved = dataclasses.replace(best, predictor=paired, without_pairs=best.predictor) if paired else best
        return [improved if each is best else each for each in students]

    depends_on = config, configuration.teacher(settings), workers.what_matters(settings, spec)
    return run.stage("student", depends_on, compute)


def train_column_trees(
    run: Run,
    encoded: Encoded,
    forest: Forest | None,
    trained_teacher: TrainedTeacher | None,
    configs: list[settings.Student],
    folder: str,
    update: Update,
) -> Fitted:
    if configs[0].gates != "column":
        oblique: Fitted = registry.load(registry.OBLIQUE_STAGE)(
            run, encoded, forest, trained_teacher, configs, folder, update
        )
        return oblique
    encoder = encoded.encoding.get().encoder
    by_column = configuration.monotone_columns(configs[0], encoder.columns, encoded.labels.target)
    signs = np.array([by_column.get(f.column, 0) * (f.kind == "value") for f in encoder.features], np.int8)
    update(0, "greedy start")
    plans = list(zip(configs, greedy_starts(run, encoded, trained_teacher, signs, configs), strict=True))
    trainer = workers.trainer(run, encoded, folder, "student", STEPS)
    return workers.run_job(run, partial(_tune, trainer, encoded, signs, plans), folder, update)


def _suited_recipe(
    run: Run, encoded: Encoded, trained_teacher: TrainedTeacher | None, config: settings.Student
) -> tuple[Recipe, Boosted | None]:
    """The shape of tree that suits the table, and the trees that it gave on the true labels, if any were grown."""
    if trained_teacher and trained_teacher.boosted:  # The teacher's blend has already tried every recipe.
        return trained_teacher.boosted
    if config.depth:  # The user has chosen the shape.
        return boosting.recipes(encoded)[0], None
    return boosting.best(run, encoded)


def _recipe(config: settings.Student, suited: Recipe) -> Recipe:
    recipe = dataclasses.replace(suited, depth=config.depth or suited.depth)
    if config.max_features_per_tree in (1, 2) and not config.depth:
        recipe = dataclasses.replace(recipe, depth=config.max_features_per_tree + 1, most_trees=1000)
    # If there are few trees, each must take a longer step.
    if config.trees:
        rate = min(max(recipe.rate, 12 / config.trees), 0.7)
        recipe = dataclasses.replace(recipe, most_trees=config.trees, rate=rate)
    return dataclasses.replace(recipe, rate=1, feature_share=1) if config.trees == 1 else recipe


def _tune(
    trainer: workers.Trainer,
    encoded: Encoded,
    signs: np.ndarray,
    plans: list[tuple[settings.Student, "Start"]],
    process_group: "ProcessGroup",
) -> Fitted:
    from tnt.student.dgbdt import DGBDT

    labels = encoded.labels
    trained: Fitted = []
    for number, (config, start) in enumerate(plans):
        build = partial(DGBDT, labels.target.task, start, encoded.bins, encoded.field_starts, signs, config)
        student, curve = trainer.fit(process_group, build, config.kind, number, len(plans))
        assert isinstance(student, DGBDT)
        trained.append((SoftTrees(**student.arrays(labels.center, labels.scale)), curve))
    return trained if process_group.rank == 0 else []


def greedy_starts(
    run: Run, encoded: Encoded, trained_teacher: TrainedTeacher | None, signs: np.ndarray, plans: list[settings.Student]
) -> list["Start"]:
    """Boosted trees on each plan's mix of soft and true labels, with their gates softened."""
    from tnt.student.softening import soften

    task = encoded.labels.target.task
    rows = boosting.draw(run, encoded, "train", ["soft"] if trained_teacher else [])
    validation = boosting.draw(run, encoded, "validation", ["features"])
    suited, boosted = _suited_recipe(run, encoded, trained_teacher, plans[0])

    def start(plan: settings.Student) -> Boosted:
        recipe, labels = _recipe(plan, suited), rows["label"]
        is_constrained = plan.max_features_per_tree or signs.any()
        if boosted and recipe == suited and not plan.alpha and not is_constrained:  # They would come out the same.
            return boosted
        if plan.alpha:
            labels = plan.alpha * task.predictions(rows["soft"]) + (1 - plan.alpha) * labels
        train = boosting.as_sample(rows | {"label": labels})
        return boosting.grow(
            run, encoded, train, boosting.as_sample(validation), recipe, plan.max_features_per_tree, signs
        )

    return [soften(task, trees, encoded.bins, validation) for trees in in_threads(start, plans)]
