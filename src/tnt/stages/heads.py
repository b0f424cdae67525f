"""Training a student that takes the place of its teacher's last layer."""

import dataclasses
from typing import TYPE_CHECKING

from tnt import settings
from tnt.model.predictors import Predictor
from tnt.stages import workers
from tnt.stages.encode import Encoded
from tnt.stages.progress import Update
from tnt.stages.run import Run
from tnt.stages.teacher import STEPS, Taught
from tnt.trees.forest import Forest

if TYPE_CHECKING:
    from tnt.training.team import Team


def fit(
    run: Run,
    encoded: Encoded,
    forest: Forest | None,
    taught: Taught,
    config: settings.Student,
    folder: str,
    update: Update,
) -> tuple[Predictor, workers.Curve]:
    import torch

    from tnt.networks.learner import Learner, Weights, weights_of
    from tnt.neural.network import Network, joined

    assert taught.blueprint
    plan = dataclasses.replace(taught.blueprint, student=run.settings.plan.student, student_config=config)
    trainer, start = workers.trainer(run, encoded, folder, "student", STEPS), taught.weights[0]

    def build() -> Learner:
        head = plan.build_head()
        head.backbone.load_state_dict({name: torch.tensor(array) for name, array in start.read().items()})
        head.begin()
        return head

    def job(team: "Team") -> tuple[Weights, workers.Curve]:
        head, curve = trainer.fit(team, build, str(plan.student), 0, 1)
        return weights_of(head) if team.rank == 0 else {}, curve

    weights, curve = workers.run_job(run, job, folder, update)
    return Network(plan, joined([], weights), forest, 0.0, 1.0), curve
