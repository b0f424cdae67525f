"""Training the student. Gates on one column get a greedy start on a sample; all others start at random."""

import dataclasses
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tnt import links, settings, shards
from tnt.compiled import in_threads
from tnt.errors import InputError, shown
from tnt.features.encoder import Column
from tnt.features.target import Target
from tnt.features.values import bind
from tnt.model.predictors import Predictor
from tnt.stages import boosting, slots, workers
from tnt.stages.encode import Encoded
from tnt.stages.progress import Update
from tnt.stages.run import Run
from tnt.stages.teacher import Taught, outputs_for, plan_networks
from tnt.trees.boosting import Boosted, Recipe
from tnt.trees.forest import Forest
from tnt.trees.oblique import standard_of

if TYPE_CHECKING:
    from tnt.networks.learner import Weights
    from tnt.neural.network import Blueprint
    from tnt.students.softening import Start
    from tnt.training.team import Team

STEPS = 2000  # about this many by default, unless two epochs are more
_STANDARD_ROWS = 5000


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


def _name(config: settings.Student) -> str:
    return "distilled" if config.alpha else "undistilled"


def _tune(
    trainer: workers.Trainer,
    encoded: Encoded,
    signs: np.ndarray,
    plans: list[tuple[settings.Student, "Start"]],
    team: "Team",
) -> list[Trained]:
    from tnt.students.dgbdt import DGBDT

    labels, trained = encoded.labels, []
    for number, (config, start) in enumerate(plans):
        build = partial(DGBDT, labels.target.task, start, encoded.bins, encoded.field_starts, signs, config)
        student, curve = trainer.fit(team, build, _name(config), number, len(plans))
        assert isinstance(student, DGBDT)
        trained.append(Trained(student.arrays(labels.center, labels.scale), curve, _name(config)))
    return trained if team.rank == 0 else []


def greedy_starts(
    run: Run, encoded: Encoded, taught: Taught | None, signs: np.ndarray, plans: list[settings.Student]
) -> list["Start"]:
    """Boosted trees on each plan's mix of soft and true labels, with their gates softened."""
    from tnt.students.softening import soften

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


def _write_hidden(run: Run, encoded: Encoded, taught: Taught, layer: int, folder: str) -> None:
    """One layer of the first network. It is a job for the workers, since they have the GPUs."""
    work, blueprint, weights, everything = run.work, taught.blueprint, taught.weights[0], encoded.shards

    def job(team: "Team") -> None:
        from tnt.networks.learner import rebuilt

        network = rebuilt(blueprint.build_teacher, weights.read()).to(team.device)
        for shard in everything[team.rank :: team.size]:
            hidden = outputs_for(work, shard, network, lambda batch: network.run(batch).hidden[layer - 1], team.device)
            shards.write(shard.path(f"{folder}/hidden"), {"hidden": hidden})

    workers.run_job(run, job, folder, lambda *_: None)


def _train_mixing(
    trainer: workers.Trainer, plans: list["Blueprint"], standard: np.ndarray, team: "Team"
) -> list[tuple["Weights", workers.Curve]]:
    from tnt.networks.learner import weights_of

    fitted = [
        trainer.fit(team, partial(plan.build_student, standard), _name(plan.student_config), number, len(plans))
        for number, plan in enumerate(plans)
    ]
    return [(weights_of(student), curve) for student, curve in fitted if team.rank == 0]


def _mixing_students(
    run: Run,
    encoded: Encoded,
    forest: Forest | None,
    taught: Taught | None,
    configs: list[settings.Student],
    trainer: workers.Trainer,
    update: Update,
) -> list[Trained]:
    from tnt.networks.learner import rebuilt
    from tnt.neural.network import Blueprint, Network, joined
    from tnt.students.oblique import Oblique

    labels, layer, teachers = encoded.labels, configs[0].layer, []
    base = Blueprint(*plan_networks(run.settings.teacher, encoded, None))
    if layer and taught:
        _write_hidden(run, encoded, taught, layer, trainer.folder)
        base, teachers = taught.blueprint, [taught.weights[0].read()]
    column = "hidden" if layer else "features"
    standard = standard_of(shards.sample(run.work, encoded.split("train"), [column], _STANDARD_ROWS)[column])
    named = dataclasses.replace(base, student=run.settings.plan.student, width=standard.shape[1])
    plans = [dataclasses.replace(named, student_config=config) for config in configs]

    def predictor(plan: Blueprint, weights: "Weights") -> Predictor:
        student = rebuilt(partial(plan.build_student, standard), weights)
        if isinstance(student, Oblique) and not layer:
            return student.arrays(encoded.bins, labels.center, labels.scale)
        return Network(plan, joined(teachers, weights), forest if layer else None, labels.center, labels.scale)

    fitted = workers.run_job(run, partial(_train_mixing, trainer, plans, standard), trainer.folder, update)
    return [
        Trained(predictor(plan, weights), curve, _name(plan.student_config))
        for plan, (weights, curve) in zip(plans, fitted, strict=True)
    ]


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
        return _mixing_students(run, encoded, forest, taught, configs, trainer, update)
    by_column = monotone_columns(config, encoder.columns, encoded.labels.target)
    signs = np.array([by_column.get(f.column, 0) * (f.kind == "value") for f in encoder.features], np.int8)
    update(0, "greedy start")
    plans = list(zip(configs, greedy_starts(run, encoded, taught, signs, configs), strict=True))
    return workers.run_job(run, partial(_tune, trainer, encoded, signs, plans), folder, update)
