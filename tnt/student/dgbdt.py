"""Boosted soft trees, started from greedy ones and then tuned as a whole."""

from typing import Any

import numpy as np
import torch
from torch import nn

from tnt import settings
from tnt.features.vocabulary import UNSEEN
from tnt.kernels.eager_trees import eager_reach
from tnt.student.base import Student
from tnt.student.devices import keep_monotone, trees_for
from tnt.student.trees import ScaledTrees
from tnt.tasks import Task
from tnt.training.learner import Batch
from tnt.training.tables import EmbeddingTable


class DGBDT(Student):
    """A gate's threshold is learned in units of its starting width, and its sharpness as a logarithm, so one
    learning rate suits every column and no gate can turn round."""

    feature: torch.Tensor
    missing: torch.Tensor
    origin: torch.Tensor
    width: torch.Tensor
    seen: torch.Tensor
    signs: torch.Tensor
    is_replayable = True

    def __init__(
        self,
        task: Task,
        start: ScaledTrees,
        field_starts: np.ndarray,
        signs: np.ndarray,
        config: settings.Student,
    ) -> None:
        super().__init__(task, config, "features", "fields")
        self.has_signs = bool(signs.any())
        self.register_buffer("signs", torch.tensor(signs[start.feature]))
        seen = np.ones((field_starts[-1], 1))
        seen[field_starts[:-1] + UNSEEN] = 0
        self.register_buffer("feature", torch.tensor(start.feature, dtype=torch.int32))
        for name, values in {
            "missing": start.missing_right,
            "origin": start.threshold,
            "width": 1 / start.sharpness,
            "seen": seen,
        }.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32))
        self.shift = nn.Parameter(torch.zeros(start.feature.shape))
        self.log_sharpness = nn.Parameter(torch.zeros(start.feature.shape))
        self.leaves = nn.Parameter(torch.tensor(start.leaves, dtype=torch.float32))
        self.bias = nn.Parameter(torch.tensor(start.bias, dtype=torch.float32))
        self.offsets = EmbeddingTable(len(seen), len(start.bias), spread=0)
        if start.amounts is not None:
            self.offsets.weight.data.copy_(torch.tensor(start.amounts))

    def _gates(self) -> tuple[torch.Tensor, torch.Tensor]:
        return self.origin + self.width * self.shift, self.log_sharpness.exp() / self.width

    def _start(self, fields: torch.Tensor) -> torch.Tensor:
        return torch.as_tensor((self.offsets(fields) * self.seen[fields]).sum(dim=1) + self.bias)

    def forward(self, batch: Batch) -> torch.Tensor:
        trees = trees_for(batch["features"].device)
        summed = trees(batch["features"], self.feature, self.missing, *self._gates(), self.leaves)
        return torch.as_tensor(summed + self._start(batch["fields"]))

    def parts(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        reach = eager_reach(batch["features"], self.feature, self.missing, *self._gates())
        return self._start(batch["fields"]), torch.einsum("ntl,tlk->ntk", reach, self.leaves)

    def parameter_groups(self) -> list[dict[str, Any]]:
        rate = self.config.learning_rate
        return [
            {"params": [self.shift, self.log_sharpness], "lr": rate},
            # A row meets every tree, so the more trees there are, the less each may move in one step.
            {
                "params": [self.leaves, self.bias],
                "lr": 0.1 / max(len(self.leaves), 50),
            },
            {"params": [self.offsets.weight], "lr": 2e-3, "weight_decay": 1e-3},
        ]

    def constrain(self) -> None:
        self.log_sharpness.data.clamp_(-6, 6)
        if self.has_signs:
            keep_monotone(self.leaves.data, self.signs)

    @torch.no_grad()
    def trees(self) -> ScaledTrees:
        self.constrain()
        parts = self.feature, self.missing > 0, *self._gates(), self.leaves, self.bias, self.offsets.weight * self.seen
        return ScaledTrees(*(part.detach().cpu().numpy() for part in parts))
