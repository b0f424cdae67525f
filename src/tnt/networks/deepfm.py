"""The DeepFM teacher: categories, numbers and groups of leaves are all fields of one factorisation machine."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from tnt import settings
from tnt.features.bins import MISSING_BIN, Bins
from tnt.networks.fused import Fields, GroupSums, eager_fields, eager_group_sums
from tnt.networks.learner import Batch, Learner, row_losses
from tnt.networks.tables import Table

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
    is_leaf: np.ndarray  # (trees, nodes)


def _ranks(bins: Bins) -> torch.Tensor:
    """(features, 256). Ranks make skew and outliers harmless. A missing value is in the middle, and has a flag."""
    rank = torch.full((len(bins.sizes), 256), 0.5)
    rank[:, :MISSING_BIN] = torch.tensor(bins.shares.cumsum(axis=1) - bins.shares / 2)
    return rank


def normal_scores(bins: Bins) -> torch.Tensor:
    """Each bin as the quantile of a normal distribution that has its rank."""
    return torch.special.ndtri(_ranks(bins).clamp(1e-3, 1 - 1e-3))


def _cells(ids: torch.Tensor, width: int) -> torch.Tensor:
    """Ids (n, columns), each below `width`, as places in a flat (columns, width) table."""
    return ids.int() + width * torch.arange(ids.shape[1], dtype=torch.int32, device=ids.device)


def _look_up(table: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    """`table[column, ids[row, column]]`, as (n, columns)."""
    return table.flatten().index_select(0, _cells(ids, table.shape[1]).flatten()).view(ids.shape)


class Dropout(nn.Dropout):
    """Cuts four 16-bit draws from each random number, since a CPU makes those slowly."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not self.training or not self.p:
            return input
        numbers = input.new_empty(input.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
        draws = numbers.view(torch.int16)[: input.numel()].view(input.shape)
        return input * (draws >= int(self.p * 2**16) - 2**15).to(input.dtype).div_(1 - self.p)


class DeepFM(Learner):
    filled: torch.Tensor
    level: torch.Tensor
    numbers: torch.Tensor
    tree_groups: torch.Tensor
    membership: torch.Tensor
    leaf_rows: torch.Tensor

    def __init__(self, inputs: Inputs, config: settings.Teacher, mixed_precision: bool = False) -> None:
        super().__init__(inputs.task)
        self.config, self.mixed_precision = config, mixed_precision
        self.reads = ("bins", "fields", *(("held_out", "group_values") if config.leaves else ()))
        outputs, size, features = len(inputs.prior), config.embedding, len(inputs.bins.sizes)
        groups = int(inputs.tree_groups.max()) + 1 if config.leaves else 0

        self.register_buffer("level", normal_scores(inputs.bins))
        self.register_buffer("numbers", torch.tensor(inputs.numbers, dtype=torch.int64))
        # Each piece of a number's range adds its own vector, in proportion to how much of it lies below the value.
        pieces = _ranks(inputs.bins)[self.numbers, :, None] * _PIECES - torch.arange(_PIECES)
        self.register_buffer("filled", pieces.clamp(0, 1) - 0.5)
        self.register_buffer("tree_groups", torch.tensor(inputs.tree_groups).long())
        self.register_buffer("membership", nn.functional.one_hot(self.tree_groups).float())
        leaf_rows = inputs.is_leaf.cumsum().reshape(inputs.is_leaf.shape) - 1
        leaf_rows = np.pad(leaf_rows, ((0, 0), (1, 0)))  # `held_out` numbers nodes from 1
        self.register_buffer("leaf_rows", torch.tensor(leaf_rows, dtype=torch.int32))

        # The last `outputs` numbers of a category's row are its weights in the wide part.
        self.categories = Table(int(inputs.field_starts[-1]), size + outputs, spread=0.01)
        self.pieces = nn.Parameter(torch.randn(len(inputs.numbers), _PIECES, size) * 0.02)
        self.leaves = Table(int(inputs.is_leaf.sum()) if groups else 0, size, spread=0.01)
        self.leaf_value = nn.Linear(size, outputs)
        dense = features + (outputs if groups else 0)
        width = dense + size * (len(inputs.field_starts) - 1 + len(inputs.numbers) + groups)
        layers: list[nn.Module] = []
        for hidden in config.hidden:
            layers += [nn.Linear(width, hidden), nn.ReLU(inplace=True), Dropout(config.dropout)]
            width = hidden
        self.deep = nn.Sequential(*layers)
        self.head = nn.Linear(width + size + dense, outputs)
        nn.init.normal_(self.head.weight, std=0.01)
        self.head.bias.data.copy_(torch.tensor(inputs.prior))

    def _groups(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """Each group's mean leaf embedding (n, groups, size), and how many trees it is a mean of (n, groups)."""
        # A tree that was grown on this row has its label in the leaf, so only out-of-bag trees count.
        held_out = batch["held_out"].view(torch.int16)
        usable = held_out.bool()
        counts = usable.float() @ self.membership
        table, ids = self.leaves.part(_look_up(self.leaf_rows, held_out))
        sums = (GroupSums.apply if usable.is_cpu else eager_group_sums)(table, ids, usable, self.tree_groups)
        return sums / counts.clamp(min=1)[..., None], counts

    def _run(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """Scores, and each row's error in rebuilding its groups' shrunken leaf values from their embeddings."""
        bins = batch["bins"]
        dense = _look_up(self.level, bins)
        groups, leaf_error = dense.new_zeros(len(bins), 0, self.config.embedding), dense.new_zeros(len(bins))
        if self.config.leaves:
            groups, counts = self._groups(batch)
            values = batch["group_values"].reshape(*counts.shape, -1)
            leaf_error = (self.leaf_value(groups) - values).square().mean(dim=(1, 2))
            mean = (values * counts[..., None]).sum(dim=1) / counts.sum(dim=1, keepdim=True).clamp(min=1)
            dense = torch.cat([dense, mean], dim=1)
        x, pairs, wide = (Fields.apply if bins.is_cpu else eager_fields)(
            *self.categories.part(batch["fields"]),
            torch.bmm(self.filled, self.pieces).flatten(0, 1),
            _cells(bins.index_select(1, self.numbers), 256),
            groups.detach(),  # as in the paper, leaf embeddings learn from leaf values, not labels
            dense,
        )
        # Only the hidden layers, where the time goes. bfloat16 has float32's range, so the loss needs no scaling.
        with torch.autocast(bins.device.type, torch.bfloat16, enabled=self.mixed_precision):
            deep = self.deep(x).float()
        return self.head(torch.cat([deep, pairs, dense], dim=1)) + wide, leaf_error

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
