"""Embedding tables whose cost per step does not grow with their size."""

import numpy as np
import torch
from torch import nn

from tnt.kernels.compiled import kernel

# Up to this many numbers, updating a whole table is faster than finding the rows that a batch touched.
DENSE_LIMIT = 400_000


@kernel
def _distinct(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By open addressing, in a table at most half full whose entries are (id + 1, position)."""
    u, bits = np.uint64, 1
    while 1 << bits < 2 * len(ids):
        bits += 1
    entries, last = np.zeros((1 << bits, 2), np.int32), u((1 << bits) - 1)
    found, positions, count = np.empty(len(ids), np.int64), np.empty(len(ids), np.int32), 0
    for i, each in enumerate(ids):
        at = u(each) * u(0x9E3779B97F4A7C15) >> u(64 - bits)
        while entries[at, 0] != each + 1:
            if entries[at, 0]:
                at = (at + u(1)) & last
            else:
                entries[at, 0], entries[at, 1], found[count] = each + 1, count, each
                count += 1
        positions[i] = entries[at, 1]
    return found[:count], positions


def distinct(ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The different ids, in an order that `ids` alone decides, and the position of each of `ids` among them."""
    # For a batch's 53,000 ids, `torch.unique` takes 2.4 times as long, and Arrow's `dictionary_encode` 3 times.
    found, positions = _distinct(ids.int().flatten().numpy())
    return torch.from_numpy(found), torch.from_numpy(positions).view(ids.shape)


@kernel
def _sums_at(positions: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """`Tensor.index_add_`, in a fifth of its time."""
    sums = np.zeros((count, values.shape[1]), values.dtype)
    for i, position in enumerate(positions):
        for k in range(values.shape[1]):
            sums[np.uint32(position), k] += values[i, k]
    return sums


def summed_by_id(ids: torch.Tensor, values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Ids, and for each the sum of its rows of `values` (n, width).

    On a GPU the ids keep their repeats, each with the same sum, since counting the different ones would mean a wait.
    """
    if ids.is_cpu:
        found, positions = distinct(ids)
        return found, torch.from_numpy(_sums_at(positions.numpy(), values.numpy(), len(found)))
    ids = ids.long()
    first = torch.searchsorted(ids.sort().values, ids)
    # Unlike `index_add_`, this sums in a fixed order, so every worker gets the same bits.
    return ids, torch.ops.aten.embedding_dense_backward(values.contiguous(), first, len(ids), -1, False)[first]


class EmbeddingTable(nn.Embedding):
    """A big one has sparse gradients, with one entry for each row that a batch touched or, on a GPU, each look-up."""

    def __init__(self, rows: int, width: int, spread: float) -> None:
        super().__init__(rows, width, sparse=rows * width > DENSE_LIMIT)
        nn.init.normal_(self.weight, std=spread)

    def part(self, ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """A table of bounded size with the rows that `ids` name, and their positions in it."""
        if not self.sparse or not torch.is_grad_enabled():
            return self.weight, ids
        if not ids.is_cpu:
            return super().forward(ids.flatten()), torch.arange(ids.numel(), device=ids.device).view(ids.shape)
        found, positions = distinct(ids)
        return super().forward(found), positions

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not input.is_cpu:
            return super().forward(input)
        rows, positions = self.part(input)
        # On a CPU this has a far quicker backward pass than `embedding`.
        return rows.index_select(0, positions.flatten().long()).view(*input.shape, self.embedding_dim)
