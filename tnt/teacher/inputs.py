"""What every teacher reads, and the layers that turn a batch's columns and leaves into numbers."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import nn

from tnt import settings
from tnt.features.bins import MISSING_BIN, Bins
from tnt.tasks import Task
from tnt.teacher.fused import GroupSums, eager_group_sums, looked_up
from tnt.training.learner import Batch
from tnt.training.tables import EmbeddingTable


@dataclass(frozen=True)
class Inputs:
    """The sizes of what a teacher reads. A batch's `signal` is a sequence or an image, as bytes."""

    task: Task
    prior: np.ndarray  # (outputs,) the score of a model that knows nothing
    bins: Bins
    # These features are a column's own value, and get an embedding.
    numbers: np.ndarray
    field_starts: np.ndarray
    tree_groups: np.ndarray  # (trees,)
    is_leaf: np.ndarray  # (trees, nodes)
    standard: np.ndarray = field(default_factory=partial(np.zeros, (2, 0)))  # of the signal's channels
    # If this is set, the rows of one moment are ranked against each other.
    ranked: bool = False
    # This names the image network to tune. Without one, the signal holds its frozen features.
    backbone: str = ""
    # A batch's `items` (n, bags * width) has ids below `item_rows` for this many list and text columns.
    bags: int = 0
    item_rows: int = 0


def ranks(bins: Bins) -> torch.Tensor:
    """(features, 256). Ranks make skew and outliers harmless. A missing value is in the middle, and has a flag."""
    rank = torch.full((len(bins.sizes), 256), 0.5)
    rank[:, :MISSING_BIN] = torch.tensor(bins.shares.cumsum(axis=1) - bins.shares / 2)
    return rank


def normal_scores(bins: Bins) -> torch.Tensor:
    """Each bin as the quantile of a normal distribution that has its rank."""
    return torch.special.ndtri(ranks(bins).clamp(1e-3, 1 - 1e-3))


def cells(ids: torch.Tensor, width: int) -> torch.Tensor:
    """Ids (n, columns), each below `width`, as places in a flat (columns, width) table."""
    return ids.int() + width * torch.arange(ids.shape[1], dtype=torch.int32, device=ids.device)


def look_up(table: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    """`table[column, ids[row, column]]`, as (n, columns)."""
    if ids.is_cpu:
        return torch.from_numpy(looked_up(table.numpy(), ids.contiguous().numpy()))
    return table.flatten().index_select(0, cells(ids, table.shape[1]).flatten()).view(ids.shape)


class Squash(nn.Module):
    """`tnt.features.scaling.squash`, for a `standard` of (centres, scales)."""

    standard: torch.Tensor

    def __init__(self, standard: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("standard", torch.tensor(standard, dtype=torch.float32))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return ((x - self.standard[0]) / self.standard[1]).nan_to_num().clamp(-1e6, 1e6).asinh()


class Leaves(nn.Module):
    """One vector for each group of trees.

    As embeddings, the vectors learn to rebuild the group's shrunken leaf values, and the label does not reach them.
    One-hot leaves times a weight matrix are the same look-up, but learn from the label and know no leaf value.
    """

    tree_groups: torch.Tensor
    membership: torch.Tensor
    rows: torch.Tensor

    def __init__(self, inputs: Inputs, config: settings.Teacher) -> None:
        super().__init__()
        self.size, self.one_hot = config.embedding, config.leaf_input == "one-hot"
        self.groups = int(inputs.tree_groups.max(initial=-1)) + 1 if config.leaves else 0
        self.values = len(inputs.prior) if self.groups and not self.one_hot else 0
        self.reads = ("held_out",) * bool(self.groups) + ("group_values",) * bool(self.values)
        self.register_buffer("tree_groups", torch.tensor(inputs.tree_groups).long())
        self.register_buffer("membership", (self.tree_groups[:, None] == torch.arange(self.groups)).float())
        rows = inputs.is_leaf.cumsum().reshape(inputs.is_leaf.shape) - 1
        rows = np.pad(rows, ((0, 0), (1, 0)))  # `held_out` numbers nodes from 1
        self.register_buffer("rows", torch.tensor(rows, dtype=torch.int32))
        self.table = EmbeddingTable(int(inputs.is_leaf.sum()) if self.groups else 0, self.size, spread=0.01)
        self.value = nn.Linear(self.size, len(inputs.prior))

    def forward(self, batch: Batch, dense: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The vectors (n, groups, size), `dense` with the trees' mean value added, and each row's rebuilding error."""
        error = dense.new_zeros(len(dense))
        if not self.groups:
            return dense.new_zeros(len(dense), 0, self.size), dense, error
        # A tree that was grown on this row has its label in the leaf, so only out-of-bag trees count.
        held_out = batch["held_out"].view(torch.int16)
        usable = held_out.bool()
        counts = usable.float() @ self.membership
        table, ids = self.table.part(look_up(self.rows, held_out))
        if usable.is_cpu:
            sums = GroupSums.apply(table, ids, usable, self.tree_groups)
        else:
            sums = eager_group_sums(table, ids, usable, self.membership)
        vectors = sums / counts.clamp(min=1)[..., None]
        if self.one_hot:
            return vectors, dense, error
        values = batch["group_values"].reshape(*counts.shape, -1)
        error = (self.value(vectors) - values).square().mean(dim=(1, 2))
        mean = (values * counts[..., None]).sum(dim=1) / counts.sum(dim=1, keepdim=True).clamp(min=1)
        return vectors.detach(), torch.cat([dense, mean], dim=1), error


class Pooled(nn.Module):
    """One vector for each list or text column: the sum of its items' vectors, over the root of their number."""

    def __init__(self, inputs: Inputs, config: settings.Teacher) -> None:
        super().__init__()
        self.bags, self.reads = inputs.bags, ("items",) * bool(inputs.bags)
        if self.bags:
            self.table = EmbeddingTable(inputs.item_rows, config.embedding, spread=0.01)

    def forward(self, batch: Batch, vectors: torch.Tensor) -> torch.Tensor:
        """`vectors` (n, fields, size), with one more field for each bag."""
        if not self.bags:
            return vectors
        ids = batch["items"].view(len(vectors), self.bags, -1)
        is_item = (ids > 0).float()[..., None]
        pooled = (self.table(ids) * is_item).sum(dim=2) / is_item.sum(dim=2).clamp(min=1).sqrt()
        return torch.cat([vectors, pooled], dim=1)


class Columns(nn.Module):
    """A row as one vector: features as normal scores, then the vectors of its categories and leaves."""

    level: torch.Tensor

    def __init__(self, inputs: Inputs, config: settings.Teacher) -> None:
        super().__init__()
        self.register_buffer("level", normal_scores(inputs.bins))
        self.categories = EmbeddingTable(int(inputs.field_starts[-1]), config.embedding, spread=0.01)
        self.leaves, self.pooled = Leaves(inputs, config), Pooled(inputs, config)
        self.reads = ("bins", "fields", *self.leaves.reads, *self.pooled.reads)
        vectors = len(inputs.field_starts) - 1 + self.leaves.groups + inputs.bags
        self.width = len(self.level) + self.leaves.values + config.embedding * vectors

    def forward(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """The vectors (n, width), and the leaves' rebuilding errors (n,)."""
        groups, dense, error = self.leaves(batch, look_up(self.level, batch["bins"]))
        groups = self.pooled(batch, groups)
        return torch.cat([dense, self.categories(batch["fields"]).flatten(1), groups.flatten(1)], dim=1), error
