"""Training a student that takes the place of its teacher's last layer."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tnt import registry, settings
from tnt.errors import InputError
from tnt.forest.forest import Forest
from tnt.pipeline import configuration, workers
from tnt.pipeline.planning.rules import NETWORK_STEPS
from tnt.pipeline.preparation.encode import Encoded
from tnt.pipeline.student import Fitted
from tnt.pipeline.teacher import TrainedTeacher
from tnt.runtime.progress import Update
from tnt.runtime.run import Run

if TYPE_CHECKING:
    from tnt.runtime.process_group import ProcessGroup


def check(given: settings.Settings, needs_hidden_layer: bool = False) -> None:
    assert given.models.teacher
    if registry.is_custom(given.models.teacher.name) or (needs_hidden_layer and not configuration.hidden_layers(given)):
        raise InputError(
            f"The pipeline {given.models} puts trees on its teacher's last hidden layer. Use one of TNT's teachers, "
            "with teacher.hidden."
        )


check_forest = partial(check, needs_hidden_layer=True)


def train(
    run: Run,
    encoded: Encoded,
    forest: Forest | None,
    trained_teacher: TrainedTeacher,
    configs: list[settings.Student],
    folder: str,
    update: Update,
) -> Fitted:
    import torch

    from tnt.teacher.blueprint import Blueprint
    from tnt.training.learner import Learner, Weights, weights_of
    from tnt.zoo.networks.predictor import Network, joined
    from tnt.zoo.neural_trees.heads import Headed

    spec, networks, descent = run.settings.models.student, trained_teacher.networks, run.plan.students[0].tuning
    assert spec and networks and descent
    plans = [replace(networks.blueprint, student=spec.name, student_config=each) for each in configs]
    # The backbone is trained on with the head, and so this takes a network's number of steps.
    trainer = workers.trainer(run, encoded, folder, "student", replace(descent, steps=NETWORK_STEPS), "tuning")
    start = networks.weights[0]

    def build(plan: Blueprint) -> Learner:
        head = plan.build_student(np.ones((2, 0)))  # It reads its teacher's layer, and has nothing to standardise.
        assert isinstance(head, Headed)
        head.backbone.load_state_dict({name: torch.tensor(array) for name, array in start.read().items()})
        head.begin()
        return head

    def job(process_group: "ProcessGroup") -> list[tuple[Weights, workers.Curve]]:
        fitted = [
            trainer.fit(process_group, partial(build, p), p.student_config.kind, i, len(plans))
            for i, p in enumerate(plans)
        ]
        return [(weights_of(head), curve) for head, curve in fitted if process_group.rank == 0]

    found = zip(plans, workers.run_job(run, job, folder, update), strict=True)
    return [(Network(plan, joined([], weights), forest, 0.0, 1.0), curve) for plan, (weights, curve) in found]
