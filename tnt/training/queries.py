"""Streaming rows for ranking, where a worker's part and each batch must hold whole queries."""

import itertools
from collections.abc import Iterator

import numpy as np

from tnt.runtime import shards
from tnt.runtime.shards import Arrays
from tnt.training.batches import WorkerRows, on_device, read_ahead
from tnt.training.learner import Batch


def _bounds(queries: np.ndarray) -> np.ndarray:
    """The first row of each query, and then the number of rows."""
    return np.append(np.flatnonzero(np.append(True, queries[1:] != queries[:-1])[: len(queries)]), len(queries))


def _batch_count(rows: slice, batch_size: int) -> int:
    return len(range(rows.start, rows.stop, batch_size))


class QueryRows(WorkerRows):
    """Every cut between rows moves on to the start of the next query, so batches differ a little in size.

    How many there are still follows from the shards' sizes alone, which every worker knows.
    """

    def steps(self, batch_size: int) -> int:
        by_worker = map(self._parts_of, range(self.workers))
        return max(sum(_batch_count(rows, batch_size) for _, rows in parts) for parts in by_worker)

    def _read(self, index: int) -> Arrays:
        shard, rows = self.parts[index]
        arrays = shards.read(self.work, shard, self.columns, self._read_file)
        bounds = _bounds(arrays["query"])
        return shards.take(arrays, slice(*bounds[np.searchsorted(bounds, [rows.start, rows.stop])]))

    def _batches(self, index: int, batch_size: int, seed: tuple[int, ...] | None) -> list[Batch]:
        """One part's batches, with its queries shuffled unless there is no seed."""
        part = self._part(index)
        bounds = _bounds(part["query"].cpu().numpy())
        if seed is not None:
            order = np.random.default_rng([*seed, self.rank, index + 1]).permutation(len(bounds) - 1)
            sizes = np.diff(bounds)[order]
            starts, bounds = bounds[order], np.append(0, sizes.cumsum())
            rows = on_device({"rows": np.arange(bounds[-1]) + np.repeat(starts - bounds[:-1], sizes)}, self.device)
            part = {name: values.index_select(0, rows["rows"]) for name, values in part.items()}
        even = np.linspace(0, bounds[-1], _batch_count(self.parts[index][1], batch_size) + 1)
        cuts = np.unique(bounds[np.searchsorted(bounds, even)]).tolist()
        return [{name: values[a:b] for name, values in part.items()} for a, b in itertools.pairwise(cuts)]

    def in_order(self, batch_size: int) -> Iterator[Batch]:
        for index in range(len(self.parts)):
            yield from self._batches(index, batch_size, None)

    def epoch(self, batch_size: int, seed: tuple[int, ...]) -> Iterator[Batch]:
        order = np.random.default_rng([*seed, self.rank]).permutation(len(self.parts)).tolist()
        left = self.steps(batch_size)
        for batches in read_ahead(lambda index: self._batches(index, batch_size, seed), order, self._readers):
            left -= len(batches)
            yield from batches
        for _ in range(left):
            yield self._weightless_row
