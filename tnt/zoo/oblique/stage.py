"""Training the students that mix their inputs and start at random: oblique trees, dTNT and users' own modules."""

import dataclasses
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tnt import settings
from tnt.features.scaling import standard_of
from tnt.forest.forest import Forest
from tnt.model.predictor import Predictor
from tnt.pipeline import workers
from tnt.pipeline.networks import Networks, inputs_of, outputs_for
from tnt.pipeline.preparation.encode import Encoded
from tnt.pipeline.student import Fitted
from tnt.pipeline.teacher import TrainedTeacher
from tnt.runtime import shards
from tnt.runtime.progress import Update
from tnt.runtime.run import Run

if TYPE_CHECKING:
    from tnt.runtime.process_group import ProcessGroup
    from tnt.teacher.blueprint import Blueprint
    from tnt.training.learner import Weights

_STANDARD_ROWS = 5000


def _write_hidden(run: Run, encoded: Encoded, networks: Networks, layer: int, folder: str) -> None:
    """One layer of the first network. It is a job for the workers, since they have the GPUs."""
    work, blueprint, weights, everything = run.work, networks.blueprint, networks.weights[0], encoded.shards

    def job(process_group: "ProcessGroup") -> None:
        from tnt.training.learner import rebuilt

        network = rebuilt(blueprint.build_teacher, weights.read()).to(process_group.device)
        for shard in everything[process_group.rank :: process_group.size]:
            hidden = outputs_for(
                shards.read(work, shard, network.reads),
                network,
                lambda batch: network.run(batch).hidden[layer - 1],
                process_group.device,
            )
            shards.write(shard.path(f"{folder}/hidden"), {"hidden": hidden})

    workers.run_job(run, job, folder, lambda *_: None)


def _train(
    trainer: workers.Trainer, plans: list["Blueprint"], standard: np.ndarray, process_group: "ProcessGroup"
) -> list[tuple["Weights", workers.Curve]]:
    from tnt.training.learner import weights_of

    fitted = [
        trainer.fit(process_group, partial(plan.build_student, standard), plan.student_config.kind, number, len(plans))
        for number, plan in enumerate(plans)
    ]
    return [(weights_of(student), curve) for student, curve in fitted if process_group.rank == 0]


def train(
    run: Run,
    encoded: Encoded,
    forest: Forest | None,
    trained_teacher: TrainedTeacher | None,
    configs: list[settings.Student],
    folder: str,
    update: Update,
) -> Fitted:
    from tnt.teacher.blueprint import Blueprint
    from tnt.training.learner import rebuilt
    from tnt.zoo.networks.predictor import Network, joined
    from tnt.zoo.oblique.students import Oblique

    descent = run.plan.students[0].tuning
    assert run.settings.models.student and descent
    trainer = workers.trainer(run, encoded, folder, "student", descent, "tuning")
    labels, layer, teachers = encoded.labels, configs[0].layer, []
    base = Blueprint(inputs_of(encoded, None), run.plan.network)
    if layer and trained_teacher and (networks := trained_teacher.networks):
        _write_hidden(run, encoded, networks, layer, trainer.folder)
        base, teachers = networks.blueprint, [networks.weights[0].read()]
    column = "hidden" if layer else "features"
    standard = standard_of(shards.sample(run.work, encoded.split("train"), [column], _STANDARD_ROWS)[column])
    named = dataclasses.replace(base, student=run.settings.models.student.name, width=standard.shape[1])
    plans = [dataclasses.replace(named, student_config=config) for config in configs]

    def predictor(plan: Blueprint, weights: "Weights") -> Predictor:
        student = rebuilt(partial(plan.build_student, standard), weights)
        if isinstance(student, Oblique) and not layer:
            return student.arrays(encoded.bins, labels.center, labels.scale)
        return Network(plan, joined(teachers, weights), forest if layer else None, labels.center, labels.scale)

    fitted = workers.run_job(run, partial(_train, trainer, plans, standard), trainer.folder, update)
    return [(predictor(plan, weights), curve) for plan, (weights, curve) in zip(plans, fitted, strict=True)]
