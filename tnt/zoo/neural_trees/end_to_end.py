"""dTNT: soft trees, an MLP and soft trees again, with a linear layer between neighbours, trained as one."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from tnt import settings
from tnt.teacher.blueprint import Blueprint
from tnt.teacher.inputs import Inputs
from tnt.teacher.mlp import MLP
from tnt.training.learner import Batch, Learner
from tnt.zoo.oblique.students import Oblique

_BRIDGE = 16


class _Middle(MLP):
    def more(self, batch: Batch) -> list[torch.Tensor]:
        return [batch["bridge"]]


class EndToEnd(Learner):
    """Each of the three has a loss of its own, and the last one's reaches back to the first gates."""

    def __init__(
        self, inputs: Inputs, teacher: settings.Teacher, student: settings.Student, standard: np.ndarray
    ) -> None:
        super().__init__(inputs.task)
        self.first = Oblique(inputs, replace(student, alpha=0), standard)
        self.middle = _Middle(inputs, teacher, _BRIDGE)
        self.last = Oblique(inputs, replace(student, layer=1), np.array([np.zeros(_BRIDGE), np.ones(_BRIDGE)]))
        self.into = nn.Linear(self.first.leaves[..., 0].numel(), _BRIDGE)
        self.out_of = nn.Linear(self.middle.deep.width if teacher.hidden else len(inputs.prior), _BRIDGE)
        self.reads = ("features", *self.middle.reads)

    def _for_last(self, batch: Batch) -> tuple[Batch, torch.Tensor]:
        scores, hidden, _ = self.middle.run(batch | {"bridge": self.into(self.first.reach(batch).flatten(1))})
        return batch | {"hidden": self.out_of([scores, *hidden][-1]), "soft": scores.detach()}, scores

    def forward(self, batch: Batch) -> torch.Tensor:
        return torch.as_tensor(self.last(self._for_last(batch)[0]))

    def losses(self, batch: Batch) -> torch.Tensor:
        for_last, scores = self._for_last(batch)
        return self.first.losses(batch) + self.task.torch_losses(scores, batch["label"]) + self.last.losses(for_last)

    def parameter_groups(self) -> list[dict[str, Any]]:
        bridges = [*self.into.parameters(), *self.out_of.parameters()]
        groups = [group for part in (self.first, self.middle, self.last) for group in part.parameter_groups()]
        return [*groups, {"params": bridges, "lr": self.middle.config.learning_rate}]


def build(blueprint: Blueprint, standard: np.ndarray) -> EndToEnd:
    return EndToEnd(blueprint.inputs, blueprint.config, blueprint.student_config, standard)
