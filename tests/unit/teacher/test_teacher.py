"""The teacher's kernels and big tables, against torch's own operations."""

import numpy as np
import pytest
import torch

from tnt.teacher import fused
from tnt.teacher.base import Dropout
from tnt.training.optimizer import RowAdam
from tnt.training.tables import DENSE_LIMIT, EmbeddingTable, distinct


def assert_same_values_and_gradients(kernel, eager, inputs, learned):
    results = []
    for function, dtype in ((kernel, torch.float32), (eager, torch.float64)):
        given = [part.to(dtype, copy=True) if part.is_floating_point() else part for part in inputs]
        tables, outputs = [given[i].requires_grad_() for i in learned], function(*given)
        flat = torch.cat([part.flatten() for part in outputs])
        results.append([flat.detach(), *torch.autograd.grad(flat, tables, torch.arange(len(flat)).sin().to(dtype))])
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("rows", "categories", "numbers", "groups", "outputs"), [(50, 4, 3, 2, 1), (1, 0, 2, 0, 3), (9, 2, 0, 1, 2)]
)
def test_fused_fields_match_autograd(rows, categories, numbers, groups, outputs):
    torch.manual_seed(rows)
    ids, cells = (torch.randint(6, (rows, count), dtype=torch.int32) for count in (categories, numbers))
    inputs = (
        torch.randn(6, 8 + outputs),
        ids,
        torch.randn(6, 8),
        cells,
        torch.randn(rows, groups, 8),
        torch.randn(rows, 5),
    )
    assert_same_values_and_gradients(fused.Fields.apply, fused.eager_fields, inputs, [0, 2])


def test_fused_group_sums_match_autograd():
    torch.manual_seed(0)
    inputs = torch.randn(20, 8), torch.randint(20, (40, 7)).int(), torch.rand(40, 7) < 0.4, torch.arange(7) // 3

    def eager(table, ids, used, group):
        return fused.eager_group_sums(table, ids, used, torch.eye(3, dtype=table.dtype)[group])

    assert_same_values_and_gradients(fused.GroupSums.apply, eager, inputs, [0])


@pytest.mark.parametrize(("count", "values"), [(0, 1), (1, 1), (500, 7), (5000, 2**31 - 2)])
def test_distinct_ids_rebuild_the_ids(count, values):
    ids = torch.tensor(np.random.default_rng(count).integers(values, size=(count, 2)), dtype=torch.int32)
    found, positions = distinct(ids)
    assert sorted(found.tolist()) == ids.unique().tolist() and torch.equal(found[positions].int(), ids)


def test_a_big_table_learns_as_with_sparse_adam():
    torch.manual_seed(0)
    table = EmbeddingTable(DENSE_LIMIT, 3, 1.0)
    plain, start = torch.nn.Embedding.from_pretrained(table.weight.clone(), False, sparse=True), table.weight.clone()
    ours = RowAdam({"params": [table.weight], "lr": 0.05, "weight_decay": 0.1})
    theirs = torch.optim.SparseAdam(plain.parameters(), 0.05)
    for step in range(1, 8):
        ids = torch.randint(40, (10, 2), dtype=torch.int32) * 1000
        table(ids).sum(dim=1).square().sum().backward()
        assert len(table.weight.grad._values()) == len(ids.unique())
        with torch.no_grad():
            ours.apply(ours.take_gradient(), torch.tensor(float(step)))
        theirs.zero_grad()
        (plain(ids).sum(dim=1).square().sum() + 0.1 / 2 * plain(ids.unique()).square().sum()).backward()
        theirs.step()
    torch.testing.assert_close(table.weight, plain.weight)
    assert 30 < (table.weight != start).any(dim=1).sum() <= 40


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = Dropout(0.3)(torch.ones(100_001, 4))
    np.testing.assert_allclose((dropped == 0).float().mean(dim=0), 0.3, atol=0.005)
    np.testing.assert_allclose(dropped.mean(dim=0), 1, atol=0.01)
    assert abs(np.corrcoef(dropped.T)[np.triu_indices(4, 1)]).max() < 0.015
    assert Dropout(0.3).eval()(torch.ones(3)).tolist() == [1, 1, 1]
