"""Streaming one worker's rows from Parquet as batches."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import torch

from tnt.runtime import shards
from tnt.runtime.shards import Arrays, Shard
from tnt.training.learner import Batch
from tnt.training.readers import READERS

Item = TypeVar("Item")
Result = TypeVar("Result")
# A worker keeps this many bytes of its rows in memory between epochs.
_KEEP_BYTES = 512 * 2**20


def one_ahead(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`, with the next result made in a thread while the caller uses this one."""
    with ThreadPoolExecutor(1) as thread:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(thread.submit(function, item))
            if len(pending) > 1:
                yield pending.popleft().result()
        yield from (last.result() for last in pending)


def on_device(batches: Iterable[Arrays], device: torch.device) -> Iterator[Batch]:
    if device.type == "cpu":
        return ({name: torch.tensor(values) for name, values in arrays.items()} for arrays in batches)

    def pinned(arrays: Arrays) -> Batch:
        # Without this, the thread would open a context on GPU 0.
        torch.cuda.set_device(device)
        return {name: torch.tensor(values).pin_memory() for name, values in arrays.items()}

    return (
        {name: tensor.to(device, non_blocking=True) for name, tensor in batch.items()}
        for batch in one_ahead(pinned, batches)
    )


class Rows:
    """One worker's part of a split. Parts are cut by row, so they are equal however unequal the shards."""

    def __init__(
        self, work: str, split: list[Shard], columns: Iterable[str], rank: int, workers: int, reader: str = "pyarrow"
    ) -> None:
        self._read_file = READERS[reader]
        self.work, self.columns, self.rank, self.workers = work, list(columns), rank, workers
        self.total = sum(shard.rows for shard in split)
        first, stop = self.total * rank // workers, self.total * (rank + 1) // workers
        self.parts = []
        for shard in split:
            if max(first, 0) < min(stop, shard.rows):
                self.parts.append((shard, slice(max(first, 0), min(stop, shard.rows))))
            first, stop = first - shard.rows, stop - shard.rows
        self._any_shard = split[0]
        self._kept: dict[int, Arrays] = {}

    def steps(self, batch_size: int) -> int:
        """The same on every worker, which collective operations need."""
        return math.ceil(math.ceil(self.total / self.workers) / batch_size)

    def _part(self, index: int) -> Arrays:
        if index in self._kept:
            return self._kept[index]
        shard, rows = self.parts[index]
        part = shards.take(shards.read(self.work, shard, self.columns, self._read_file), rows)
        if sum(values.nbytes for kept in (part, *self._kept.values()) for values in kept.values()) < _KEEP_BYTES:
            self._kept[index] = part
        return part

    def in_order(self, batch_size: int) -> Iterator[Arrays]:
        for part in map(self._part, range(len(self.parts))):
            for start in range(0, len(part["weight"]), batch_size):
                yield shards.take(part, slice(start, start + batch_size))

    def epoch(self, batch_size: int, seed: tuple[int, ...]) -> Iterator[Arrays]:
        """Every row once, shuffled, in exactly `steps` batches; a worker that runs out gets a row of weight zero."""
        random = np.random.default_rng([*seed, self.rank])

        def shuffled(index: int) -> Arrays:
            part = self._part(index)
            return shards.take(part, random.permutation(len(part["weight"])))

        order, given = random.permutation(len(self.parts)), 0
        # A batch may take its rows from several shards.
        pieces, room = [], batch_size
        for number, part in enumerate(one_ahead(shuffled, order.tolist()), 1):
            start, size = 0, len(part["weight"])
            while start < size:
                taken = min(room, size - start)
                pieces.append(shards.take(part, slice(start, start + taken)))
                start, room = start + taken, room - taken
                if not room or (start == size and number == len(order)):
                    given += 1
                    yield pieces[0] if len(pieces) == 1 else shards.concatenate(pieces)
                    pieces, room = [], batch_size
        for _ in range(self.steps(batch_size) - given):
            part = self._part(0) if self.parts else shards.read(self.work, self._any_shard, self.columns)
            yield shards.take(part, slice(1)) | {"weight": np.zeros(1, np.float32)}
