"""Training a student that takes the place of its teacher's last layer."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from tnt import settings
from tnt.forest.forest import Forest
from tnt.model.predictors import Predictor
from tnt.pipeline import workers
from tnt.pipeline.preparation.encode import Encoded
from tnt.pipeline.teacher import STEPS, Taught
from tnt.runtime.progress import Update
from tnt.runtime.run import Run

if TYPE_CHECKING:
    from tnt.runtime.process_group import Team


def fit(
    run: Run,
    encoded: Encoded,
    forest: Forest | None,
    taught: Taught,
    configs: list[settings.Student],
    folder: str,
    update: Update,
) -> list[tuple[Predictor, workers.Curve]]:
    import torch

    from tnt.training.learner import Learner, Weights, weights_of
    from tnt.zoo.networks.predictor import Blueprint, Network, joined

    assert taught.blueprint
    plans = [replace(taught.blueprint, student=run.settings.plan.student, student_config=each) for each in configs]
    trainer, start = workers.trainer(run, encoded, folder, "student", STEPS), taught.weights[0]

    def build(plan: Blueprint) -> Learner:
        head = plan.build_head()
        head.backbone.load_state_dict({name: torch.tensor(array) for name, array in start.read().items()})
        head.begin()
        return head

    def job(team: "Team") -> list[tuple[Weights, workers.Curve]]:
        fitted = [
            trainer.fit(team, partial(build, p), p.student_config.kind, i, len(plans)) for i, p in enumerate(plans)
        ]
        return [(weights_of(head), curve) for head, curve in fitted if team.rank == 0]

    found = zip(plans, workers.run_job(run, job, folder, update), strict=True)
    return [(Network(plan, joined([], weights), forest, 0.0, 1.0), curve) for plan, (weights, curve) in found]
