"""Streaming one worker's rows from Parquet as batches."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from typing import TypeVar

import numpy as np
import torch

from tnt.kernels.compiled import spans, threads
from tnt.runtime import shards
from tnt.runtime.shards import Arrays, Shard
from tnt.training.learner import Batch
from tnt.training.readers import READERS

Item = TypeVar("Item")
Result = TypeVar("Result")
CPU = torch.device("cpu")
# A worker keeps this many bytes of its rows in memory between epochs or, on a GPU, this share of the card's memory.
_KEEP_BYTES, _KEEP_SHARE = 512 * 2**20, 0.25
_MOST_READERS = 8  # One thread cannot decode Parquet as fast as a GPU trains.


def read_ahead(function: Callable[[Item], Result], items: Iterable[Item], ahead: int = 1) -> Iterator[Result]:
    """Like `map`, with the next results made in threads while the caller uses this one."""
    with ThreadPoolExecutor(ahead) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        yield from (last.result() for last in pending)


def on_device(arrays: Arrays, device: torch.device) -> Batch:
    """Copies, which a GPU gets without a wait."""
    if device.type != "cuda":
        return {name: torch.tensor(values, device=device) for name, values in arrays.items()}
    # Without this, a new thread would open a context on GPU 0.
    torch.cuda.set_device(device)
    sent = {}
    for name, values in arrays.items():
        pinned = torch.empty(values.shape, dtype=getattr(torch, values.dtype.name), pin_memory=True)
        pinned.numpy()[:] = values
        sent[name] = pinned.to(device, non_blocking=True)
    return sent


def _cut(part: Batch, start: int, stop: int) -> Batch:
    return {name: values[start:stop] for name, values in part.items()}


def in_batches(part: Batch, batch_size: int) -> Iterator[Batch]:
    return (_cut(part, *span) for span in spans(len(next(iter(part.values()))), batch_size))


class WorkerRows:
    """One worker's part of a split. Parts are cut by row, so they are equal however unequal the shards.

    Whole shards go to the device, and are shuffled and cut into batches there. A batch must not be changed in place.
    """

    def __init__(
        self,
        work: str,
        split: list[Shard],
        columns: Iterable[str],
        rank: int,
        workers: int,
        reader: str = "pyarrow",
        device: torch.device = CPU,
    ) -> None:
        self._read_file = READERS[reader]
        self.work, self.columns, self.rank, self.workers = work, list(columns), rank, workers
        self.total = sum(shard.rows for shard in split)
        self._split = split
        self.parts = self._parts_of(rank)
        self._kept: dict[int, Batch] = {}
        self.device, self._keep_bytes, self._readers = device, _KEEP_BYTES, 1
        if device.type == "cuda":
            self._keep_bytes = int(_KEEP_SHARE * torch.cuda.get_device_properties(device).total_memory)
            self._readers = min(threads(), _MOST_READERS)

    def _parts_of(self, rank: int) -> list[tuple[Shard, slice]]:
        first, stop, parts = self.total * rank // self.workers, self.total * (rank + 1) // self.workers, []
        for shard in self._split:
            if max(first, 0) < min(stop, shard.rows):
                parts.append((shard, slice(max(first, 0), min(stop, shard.rows))))
            first, stop = first - shard.rows, stop - shard.rows
        return parts

    def _read(self, index: int) -> Arrays:
        shard, rows = self.parts[index]
        return shards.take(shards.read(self.work, shard, self.columns, self._read_file), rows)

    def steps(self, batch_size: int) -> int:
        """The same on every worker, which collective operations need."""
        return math.ceil(math.ceil(self.total / self.workers) / batch_size)

    def _part(self, index: int) -> Batch:
        if index in self._kept:
            return self._kept[index]
        part = on_device(self._read(index), self.device)
        if sum(values.nbytes for kept in (part, *self._kept.values()) for values in kept.values()) < self._keep_bytes:
            self._kept[index] = part
        return part

    def in_order(self, batch_size: int) -> Iterator[Batch]:
        for part in map(self._part, range(len(self.parts))):
            yield from in_batches(part, batch_size)

    def epoch(self, batch_size: int, seed: tuple[int, ...]) -> Iterator[Batch]:
        """Every row once, shuffled, in exactly `steps` batches; a worker that runs out gets a row of weight zero."""
        random = np.random.default_rng([*seed, self.rank])

        def shuffled(index: int) -> Batch:
            # Each part has its own generator, so the result does not depend on which thread comes first.
            part, own = self._part(index), np.random.default_rng([*seed, self.rank, index + 1])
            rows = on_device({"rows": own.permutation(len(part["weight"]))}, self.device)["rows"]
            return {name: values.index_select(0, rows) for name, values in part.items()}

        order, given = random.permutation(len(self.parts)), 0
        # A batch may take its rows from several shards.
        pieces, room = [], batch_size
        for number, part in enumerate(read_ahead(shuffled, order.tolist(), self._readers), 1):
            start, size = 0, len(part["weight"])
            while start < size:
                taken = min(room, size - start)
                pieces.append(_cut(part, start, start + taken))
                start, room = start + taken, room - taken
                if not room or (start == size and number == len(order)):
                    given += 1
                    yield (
                        pieces[0]
                        if len(pieces) == 1
                        else {name: torch.cat([each[name] for each in pieces]) for name in part}
                    )
                    pieces, room = [], batch_size
        for _ in range(self.steps(batch_size) - given):
            yield self._weightless_row

    @cached_property
    def _weightless_row(self) -> Batch:
        row = shards.take(shards.read(self.work, self._split[0], self.columns), slice(1))
        return on_device(row | {"weight": np.zeros(1, np.float32)}, self.device)
