"""The teacher's look-ups on a CPU, each in one pass over the rows in place of a dozen torch operations.

`size` is a tuple as long as an embedding. numba compiles its length in, which lets it unroll the innermost loops.
"""

from typing import Any

import numpy as np
import torch

from tnt.kernels.compiled import fast_kernel

Size = tuple[int, ...]


@fast_kernel
def looked_up(table: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """`table[column, ids[row, column]]`, as (n, columns)."""
    out = np.empty(ids.shape, table.dtype)
    for row in range(len(ids)):
        for column in range(ids.shape[1]):
            out[row, column] = table[column, np.uint32(ids[row, column])]
    return out


@fast_kernel
def _pool(
    size: Size, back: bool, table: np.ndarray, sums: np.ndarray, ids: np.ndarray, used: np.ndarray, group: np.ndarray
) -> None:
    """Add the table's rows to their groups' sums or, going `back`, the sums to the rows."""
    u, trees = np.uint64, np.empty(len(group), np.uint64)
    for row in range(len(ids)):
        count = u(0)
        # Listing them first spares a branch that the processor cannot predict.
        for tree in range(u(len(group))):
            trees[count] = tree
            count += u(used[row, tree])
        for i in range(count):
            leaf, g = np.uint32(ids[row, trees[i]]), u(group[trees[i]])
            if back:
                for k in range(len(size)):
                    table[leaf, k] += sums[row, g, k]
            else:
                for k in range(len(size)):
                    sums[row, g, k] += table[leaf, k]


class GroupSums(torch.autograd.Function):
    """`apply(table, ids, used, group)`: the rows `ids` (n, trees) of a table, summed over those trees of each group
    that are `used` (n, trees), as (n, groups, size)."""

    @staticmethod
    def forward(ctx: Any, table: torch.Tensor, *where: torch.Tensor) -> torch.Tensor:
        ctx.where, ctx.shape = [part.numpy() for part in where], table.shape
        out = np.zeros((len(where[0]), ctx.where[2].max() + 1, table.shape[1]), np.float32)
        _pool((0,) * table.shape[1], False, table.detach().numpy(), out, *ctx.where)
        return torch.from_numpy(out)

    @staticmethod
    def backward(ctx: Any, *gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        d_table = np.zeros(ctx.shape, np.float32)
        _pool((0,) * ctx.shape[1], True, d_table, gradient[0].contiguous().numpy(), *ctx.where)
        return torch.from_numpy(d_table), None, None, None


@fast_kernel
def _gather(
    size: Size,
    categories: np.ndarray,
    ids: np.ndarray,
    numbers: np.ndarray,
    cells: np.ndarray,
    groups: np.ndarray,
    dense: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    rows, width = len(ids), len(size)
    first_number, first_group = ids.shape[1], ids.shape[1] + cells.shape[1]
    fields = first_group + groups.shape[1]
    x = np.empty((rows, fields * width + dense.shape[1]), np.float32)
    sums, pairs = np.zeros((rows, width), np.float32), np.zeros((rows, width), np.float32)
    wide = np.zeros((rows, categories.shape[1] - width), np.float32)
    for row in range(rows):
        for field in range(first_number):
            at = np.uint32(ids[row, field])
            for k in range(width):
                x[row, np.uint32(field * width + k)] = categories[at, k]
            for k in range(wide.shape[1]):
                wide[row, k] += categories[at, width + k]
        for field in range(cells.shape[1]):
            at = np.uint32(cells[row, field])
            for k in range(width):
                x[row, np.uint32((first_number + field) * width + k)] = numbers[at, k]
        for field in range(groups.shape[1]):
            for k in range(width):
                x[row, np.uint32((first_group + field) * width + k)] = groups[row, field, k]
        for j in range(dense.shape[1]):
            x[row, np.uint32(fields * width + j)] = dense[row, j]
        for k in range(width):
            total, squares = np.float32(0), np.float32(0)
            for field in range(fields):
                value = x[row, np.uint32(field * width + k)]
                total += value
                squares += value * value
            sums[row, k], pairs[row, k] = total, np.float32(0.5) * (total * total - squares)
    return x, pairs, wide, sums


@fast_kernel
def _scatter(
    size: Size,
    d_table: np.ndarray,
    ids: np.ndarray,
    first: int,
    x: np.ndarray,
    sums: np.ndarray,
    d_x: np.ndarray,
    d_pairs: np.ndarray,
    d_wide: np.ndarray,
) -> None:
    """For the fields from `first` on. A table has the wide part's weights only if it is wider than `size`."""
    width = len(size)
    for row in range(len(ids)):
        for field in range(ids.shape[1]):
            at = np.uint32(ids[row, field])
            for k in range(width):
                j = np.uint32((first + field) * width + k)
                d_table[at, k] += d_x[row, j] + d_pairs[row, k] * (sums[row, k] - x[row, j])
            for k in range(d_table.shape[1] - width):
                d_table[at, width + k] += d_wide[row, k]


class Fields(torch.autograd.Function):
    """`apply` takes and gives what `eager_fields` does. Only the two tables get gradients."""

    @staticmethod
    def forward(ctx: Any, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        arrays = [part.detach().contiguous().numpy() for part in inputs]
        ctx.arrays, ctx.size = arrays, (0,) * inputs[2].shape[1]
        ctx.x, pairs, wide, ctx.sums = _gather(ctx.size, *arrays)
        return tuple(map(torch.from_numpy, (ctx.x, pairs, wide)))

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        categories, ids, numbers, cells = ctx.arrays[:4]
        d_categories, d_numbers = np.zeros_like(categories), np.zeros_like(numbers)
        shared = ctx.x, ctx.sums, *(part.contiguous().numpy() for part in gradients)
        _scatter(ctx.size, d_categories, ids, 0, *shared)
        _scatter(ctx.size, d_numbers, cells, ids.shape[1], *shared)
        return torch.from_numpy(d_categories), None, torch.from_numpy(d_numbers), None, None, None


def eager_group_sums(
    table: torch.Tensor, ids: torch.Tensor, used: torch.Tensor, membership: torch.Tensor
) -> torch.Tensor:
    """`GroupSums` in torch operations, for other devices. `membership` (trees, groups) is each group, one-hot."""
    return torch.einsum("ntk,tg->ngk", torch.nn.functional.embedding(ids, table) * used[..., None], membership)


def eager_fields(
    categories: torch.Tensor,
    ids: torch.Tensor,
    numbers: torch.Tensor,
    cells: torch.Tensor,
    groups: torch.Tensor,
    dense: torch.Tensor,
) -> tuple[torch.Tensor, ...]:
    """The hidden layers' input, the factorisation machine's pairs (n, size), and the wide part (n, outputs).

    `ids` are rows of `categories` (values, size + outputs), and `cells` are rows of `numbers` (cells, size).
    """
    size, look_up = numbers.shape[1], torch.nn.functional.embedding
    found = look_up(ids, categories)
    embedded = torch.cat([found[..., :size], look_up(cells, numbers), groups], dim=1)
    pairs = 0.5 * (embedded.sum(dim=1).square() - embedded.square().sum(dim=1))
    return torch.cat([embedded.flatten(1), dense], dim=1), pairs, found[..., size:].sum(dim=1)
