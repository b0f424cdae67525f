"""The DeepFM teacher: categories, numbers and groups of leaves are all fields of one factorisation machine."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from tnt import settings
from tnt.features.bins import MISSING_BIN, Bins
from tnt.networks.learner import Batch, Learner, Table, row_losses

_PIECES = 16


@dataclass(frozen=True)
class Inputs:
    """The sizes of what a teacher reads."""

    task: str
    prior: np.ndarray  # (outputs,) the score of a model that knows nothing
    bins: Bins
    numbers: np.ndarray  # the features that are a column's own value, and get an embedding
    field_starts: np.ndarray
    tree_groups: np.ndarray  # (trees,)
    nodes: int  # in the largest tree


class DeepFM(Learner):
    rank: torch.Tensor
    level: torch.Tensor
    numbers: torch.Tensor
    membership: torch.Tensor

    def __init__(self, inputs: Inputs, config: settings.Teacher, mixed_precision: bool = False) -> None:
        super().__init__(inputs.task)
        self.config, self.nodes, self.mixed_precision = config, inputs.nodes, mixed_precision
        self.reads = ("bins", "fields", *(("leaves", "out_of_bag", "group_values") if config.leaves else ()))
        outputs, size, features = len(inputs.prior), config.embedding, len(inputs.bins.sizes)
        groups = int(inputs.tree_groups.max()) + 1 if config.leaves else 0

        # Ranks make skewed columns and outliers harmless. A missing value sits in the middle, and has its own flag.
        rank = torch.full((features, 256), 0.5)
        rank[:, :MISSING_BIN] = torch.tensor(inputs.bins.shares.cumsum(axis=1) - inputs.bins.shares / 2)
        self.register_buffer("rank", rank.flatten())
        self.register_buffer("level", torch.special.ndtri(rank.clamp(1e-3, 1 - 1e-3)).flatten())
        self.register_buffer("numbers", torch.tensor(inputs.numbers, dtype=torch.int64))
        self.register_buffer("membership", nn.functional.one_hot(torch.tensor(inputs.tree_groups).long()).T.float())

        # The last `outputs` numbers of a category's row are its weights in the wide part.
        self.categories = Table(int(inputs.field_starts[-1]), size + outputs, spread=0.01)
        self.pieces = nn.Parameter(torch.randn(len(inputs.numbers), _PIECES, size) * 0.02)
        self.leaves = Table(len(inputs.tree_groups) * inputs.nodes if groups else 0, size, spread=0.01)
        self.leaf_value = nn.Linear(size, outputs)
        dense = features + (outputs if groups else 0)
        width = dense + size * (len(inputs.field_starts) - 1 + len(inputs.numbers) + groups)
        layers: list[nn.Module] = []
        for hidden in config.hidden:
            layers += [nn.Linear(width, hidden), nn.ReLU(), nn.Dropout(config.dropout)]
            width = hidden
        self.deep = nn.Sequential(*layers)
        self.head = nn.Linear(width + size + dense, outputs)
        nn.init.normal_(self.head.weight, std=0.01)
        self.head.bias.data.copy_(torch.tensor(inputs.prior))

    def _run(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """Scores, and each row's error in rebuilding its groups' shrunken leaf values from their embeddings."""
        device, size = self.rank.device, self.config.embedding
        cells = batch["bins"].long() + 256 * torch.arange(batch["bins"].shape[1], device=device)
        categories = self.categories(batch["fields"])
        # Each piece of a number's range adds its own vector, in proportion to how much of it lies below the value.
        pieces = self.rank[cells[:, self.numbers]].T[..., None] * _PIECES - torch.arange(_PIECES, device=device)
        numbers = torch.bmm(pieces.clamp(0, 1) - 0.5, self.pieces).transpose(0, 1)
        fields, dense = [categories[..., :size], numbers], [self.level[cells]]
        leaf_error = torch.zeros(len(cells), device=device)
        if self.config.leaves:
            # A tree that was grown on this row has its label in the leaf, so only out-of-bag trees count.
            usable, values = batch["out_of_bag"].float(), batch["group_values"]
            ids = batch["leaves"] + self.nodes * torch.arange(usable.shape[1], device=device)
            counts = usable @ self.membership.T
            groups = self.membership @ (self.leaves(ids) * usable[..., None]) / counts.clamp(min=1)[..., None]
            values = values.reshape(*counts.shape, -1)
            leaf_error = (self.leaf_value(groups) - values).square().mean(dim=(1, 2))
            fields.append(groups.detach())  # as in the paper, leaf embeddings learn from leaf values, not labels
            dense.append((values * counts[..., None]).sum(dim=1) / counts.sum(dim=1, keepdim=True).clamp(min=1))
        embedded = torch.cat(fields, dim=1)
        pairs = 0.5 * (embedded.sum(dim=1).square() - embedded.square().sum(dim=1))
        # Only the hidden layers, where the time goes. bfloat16 has float32's range, so the loss needs no scaling.
        with torch.autocast(device.type, torch.bfloat16, enabled=self.mixed_precision):
            deep = self.deep(torch.cat([embedded.flatten(1), *dense], dim=1)).float()
        return self.head(torch.cat([deep, pairs, *dense], dim=1)) + categories[..., size:].sum(dim=1), leaf_error

    def forward(self, batch: Batch) -> torch.Tensor:
        return self._run(batch)[0]

    def losses(self, batch: Batch) -> torch.Tensor:
        scores, leaf_error = self._run(batch)
        return row_losses(self.task, scores, batch["label"]) + leaf_error

    def parameter_groups(self) -> list[dict[str, Any]]:
        rate = self.config.learning_rate
        rest = [self.pieces, *self.leaf_value.parameters(), *self.deep.parameters(), *self.head.parameters()]
        return [
            {"params": [self.categories.weight], "lr": rate, "weight_decay": self.config.weight_decay},
            {"params": [self.leaves.weight], "lr": rate},
            {"params": rest, "lr": rate, "weight_decay": 1e-5},
        ]
