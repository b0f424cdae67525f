"""Training the student. Gates on one column get a greedy start on a sample, then joint tuning on all rows."""

import dataclasses
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tnt import settings
from tnt.errors import InputError, shown
from tnt.features.columns import Column
from tnt.features.target import Target
from tnt.features.values import bind
from tnt.forest.boosting import Boosted, Recipe
from tnt.forest.forest import Forest
from tnt.kernels.compiled import in_threads
from tnt.model.predictors import Predictor
from tnt.pipeline import boosting, workers
from tnt.pipeline import configuration as slots
from tnt.pipeline.preparation.encode import Encoded
from tnt.pipeline.teacher import Taught
from tnt.plan import HEADS
from tnt.runtime.progress import Update
from tnt.runtime.run import Run
from tnt.tasks import links
from tnt.zoo.neural_trees import stage as heads
from tnt.zoo.oblique import stage as mixing

if TYPE_CHECKING:
    from tnt.runtime.process_group import Team
    from tnt.student.softening import Start

STEPS = 2000  # about this many by default, unless two epochs are more


@dataclass(frozen=True)
class Trained:
    predictor: Predictor
    curve: workers.Curve
    name: str  # distilled or undistilled

    @property
    def validation_loss(self) -> float:
        return min(check["loss"] for check in self.curve)


def monotone_columns(config: settings.Student, columns: list[Column], target: Target) -> dict[int, int]:
    """The direction of each constrained column, by its position."""
    names = [column.name for column in columns]
    signs: dict[int, int] = {}
    for name, sign in config.monotone.items():
        position = names.index(bind(name, names, "Setting student.monotone: column"))
        if columns[position].kind != "number":
            raise InputError(
                f"Setting student.monotone needs number columns; {shown(name)} is a {columns[position].kind}."
            )
        if target.task == "multiclass":
            raise InputError(f"Setting student.monotone cannot hold {shown(name)} for a multiclass task. Remove it.")
        signs[position] = sign
    return signs


def _recipe(config: settings.Student, suited: Recipe) -> Recipe:
    recipe = dataclasses.replace(suited, depth=config.depth or suited.depth)
    if config.max_features_per_tree in (1, 2) and not config.depth:
        recipe = dataclasses.replace(recipe, depth=config.max_features_per_tree + 1, most_trees=1000)
    if config.trees:  # few trees must each take a longer step
        rate = min(max(recipe.rate, 12 / config.trees), 0.7)
        recipe = dataclasses.replace(recipe, most_trees=config.trees, rate=rate)
    return dataclasses.replace(recipe, rate=1, feature_share=1) if config.trees == 1 else recipe


def _tune(
    trainer: workers.Trainer,
    encoded: Encoded,
    signs: np.ndarray,
    plans: list[tuple[settings.Student, "Start"]],
    team: "Team",
) -> list[Trained]:
    from tnt.student.dgbdt import DGBDT

    labels, trained = encoded.labels, []
    for number, (config, start) in enumerate(plans):
        build = partial(DGBDT, labels.target.task, start, encoded.bins, encoded.field_starts, signs, config)
        student, curve = trainer.fit(team, build, config.kind, number, len(plans))
        assert isinstance(student, DGBDT)
        trained.append(Trained(student.arrays(labels.center, labels.scale), curve, config.kind))
    return trained if team.rank == 0 else []


def greedy_starts(
    run: Run, encoded: Encoded, taught: Taught | None, signs: np.ndarray, plans: list[settings.Student]
) -> list["Start"]:
    """Boosted trees on each plan's mix of soft and true labels, with their gates softened."""
    from tnt.student.softening import soften

    task = encoded.labels.target.task
    rows, validation = (
        boosting.draw(run, encoded, "train", ["soft"] if taught else []),
        boosting.draw(run, encoded, "validation", ["features"]),
    )

    partner = (taught and taught.partner) or (None if plans[0].depth else boosting.best(run, encoded))
    suited, boosted = partner or (boosting.recipes(encoded)[0], None)

    def start(plan: settings.Student) -> Boosted:
        recipe, labels = _recipe(plan, suited), rows["label"]
        if boosted and not plan.alpha and recipe == suited and not plan.max_features_per_tree and not signs.any():
            return boosted
        if plan.alpha:
            labels = plan.alpha * links.predictions(task, rows["soft"]) + (1 - plan.alpha) * labels
        train = boosting.as_sample(rows | {"label": labels})
        return boosting.grow(
            run, encoded, train, boosting.as_sample(validation), recipe, plan.max_features_per_tree, signs
        )

    return [soften(task, trees, encoded.bins, validation) for trees in in_threads(start, plans)]


def train_students(
    run: Run, encoded: Encoded, forest: Forest | None, taught: Taught | None, folder: str, update: Update
) -> list[Trained]:
    """The student as configured and then, unless that is turned off, the same one without a teacher.

    `forest` is in the user's units.
    """
    config, encoder = slots.student(run.settings), encoded.encoding.get().encoder
    both = config.undistilled and config.alpha and taught
    configs = [config, *([dataclasses.replace(config, alpha=0)] if both else [])]
    trainer = workers.trainer(run, encoded, folder, "student", STEPS)
    if config.gates != "column":
        if taught and run.settings.plan.student in HEADS:
            fitted = heads.fit(run, encoded, forest, taught, configs, folder, update)
        else:
            fitted = mixing.fit(run, encoded, forest, taught, configs, trainer, update)
        return [Trained(*each, plan.kind) for plan, each in zip(configs, fitted, strict=True)]
    by_column = monotone_columns(config, encoder.columns, encoded.labels.target)
    signs = np.array([by_column.get(f.column, 0) * (f.kind == "value") for f in encoder.features], np.int8)
    update(0, "greedy start")
    plans = list(zip(configs, greedy_starts(run, encoded, taught, signs, configs), strict=True))
    return workers.run_job(run, partial(_tune, trainer, encoded, signs, plans), folder, update)
