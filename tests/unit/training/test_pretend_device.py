"""A GPU's steps, on torch's `meta` device. Its tensors hold no values, so whatever would wait for a GPU fails."""

import contextlib

import numpy as np
import pytest
import torch
from helpers import QUICK, mixed_table
from learners import catch, moved, ready
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tnt.boosting.complete import make_monotone
from tnt.kernels.eager_trees import eager_trees_in_pieces
from tnt.runtime.process_group import ProcessGroup
from tnt.student import dgbdt
from tnt.student.devices import clamp_by_level
from tnt.training import tables
from tnt.training.steps import padded

PRETEND = torch.device("meta")


class Crossings(TorchDispatchMode):
    """Lists the operations that have tensors on both sides. A GPU would refuse them, or wait for a copy."""

    def __init__(self):
        super().__init__()
        self.found, self.operations = [], 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        tensors = [each for each in tree_leaves((args, kwargs, result)) if isinstance(each, torch.Tensor)]
        self.operations += 1
        # A single number on the CPU goes along with the launch.
        if len({each.device for each in tensors if each.ndim or not each.is_cpu}) > 1:
            self.found.append(operation)
        return result


@pytest.mark.parametrize("dense_limit", [10, tables.DENSE_LIMIT])
def test_a_step_neither_waits_nor_mixes_devices(dense_limit, monkeypatch):
    monkeypatch.setattr(tables, "DENSE_LIMIT", dense_limit)
    caught = catch(mixed_table(600), "y", QUICK | {"student.monotone": {"age": 1}})
    monkeypatch.setattr(dgbdt, "trees_for", lambda _: eager_trees_in_pieces)
    # These two know of no pretend device.
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: contextlib.nullcontext())
    for learner, batches in caught.values():
        step, batches = ready(learner, ProcessGroup(device=PRETEND))[1], moved(batches, PRETEND)
        step(batches[0])
        with Crossings() as crossings:
            step(padded(batches[-1], 256))
        assert not crossings.found and crossings.operations > 50


def test_the_pretend_device_catches_both_faults():
    ids = torch.zeros(3, dtype=torch.int64, device=PRETEND)
    for wait in (ids.unique, ids.tolist, ids.sum().item):
        with pytest.raises((RuntimeError, NotImplementedError)):
            wait()
    with Crossings() as crossings:
        ids[torch.tensor([0, 1])]
    assert crossings.found


@pytest.mark.parametrize("seed", range(8))
def test_clamping_by_level_is_the_cpus_projection(seed):
    random, depth = np.random.default_rng(seed), 1 + seed % 7
    leaves = random.normal(size=(9, 2**depth, 1)).astype(np.float32)
    signs = random.integers(-1, 2, (9, 2**depth - 1)).astype(np.int8)
    found = torch.tensor(leaves)
    clamp_by_level(found, torch.tensor(signs))
    make_monotone(leaves, signs)
    np.testing.assert_allclose(found, leaves, atol=1e-6)
