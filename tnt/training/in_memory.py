"""Training a small learner on rows that are at hand, on this process's CPU."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from tnt.runtime.devices import own_torch_state
from tnt.runtime.process_group import ProcessGroup
from tnt.runtime.shards import Arrays
from tnt.training import loop
from tnt.training.batches import CPU, WorkerRows, in_batches, on_device
from tnt.training.learner import Batch, Learner, Module


class _RowsAtHand(WorkerRows):
    def __init__(self, arrays: Arrays, learner: Learner) -> None:
        self._rows = on_device({name: arrays[name] for name in (*learner.reads, "label", "weight")}, CPU)
        self.total, self.workers = len(arrays["weight"]), 1

    def in_order(self, batch_size: int) -> Iterator[Batch]:
        return in_batches(self._rows, batch_size)

    def epoch(self, batch_size: int, seed: tuple[int, ...]) -> Iterator[Batch]:
        order = torch.from_numpy(np.random.default_rng(seed).permutation(self.total))
        yield from in_batches({name: values[order] for name, values in self._rows.items()}, batch_size)


def fit_here(
    build: Callable[[], Module],
    train: Arrays,
    validation: Arrays,
    name: str,
    batch_size: int,
    epochs: int,
    seed: tuple[int, ...],
) -> Module:
    with own_torch_state():
        torch.set_num_threads(1)
        torch.default_generator.manual_seed(hash(seed))
        learner = build()
        assert isinstance(learner, Learner)
        rows = _RowsAtHand(train, learner), _RowsAtHand(validation, learner)
        loop.fit(learner, *rows, ProcessGroup(), loop.Schedule(name, batch_size, epochs, seed), lambda *_: None)
    return learner


def scores_of(learner: Learner, arrays: Arrays) -> np.ndarray:
    rows = on_device({name: arrays[name] for name in learner.reads}, CPU)
    with own_torch_state(), torch.no_grad():
        torch.set_num_threads(1)
        return torch.cat([learner(batch) for batch in in_batches(rows, learner.rows_at_once)]).numpy()
