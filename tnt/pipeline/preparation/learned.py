"""Which rows a model has learned from, as hashes.

A gate must not measure a model on those rows, and an update must not count them again. Past a fixed number of rows
only the hashes below a limit are kept. That is a sample about which every later table can be asked.
"""

import json
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import safetensors.numpy

from tnt.features.hashing import hash_rows, salted
from tnt.features.values import Canonical
from tnt.pipeline.preparation.statistics import name_seeds
from tnt.runtime import shards
from tnt.runtime.engine import Engine
from tnt.runtime.shards import Shard

MOST_ROWS = 2**18
_NO_LIMIT = 2**64 - 1


def marks_of(names: list[str], values: list[Canonical], labels: np.ndarray) -> np.ndarray:
    """A row's *mark* is a hash of what a model could learn by heart: its inputs, with these names, and its label."""
    return hash_rows([*values, labels], name_seeds([*names, "label"]))


def events_of(table: pa.Table) -> np.ndarray:
    """A hash of each canonical row's mark with its id and its time, which tell two like events apart."""
    hashes = table["mark"].to_numpy()
    if "id" in table.column_names:
        hashes = hashes + hash_rows([table["id"].combine_chunks()], [1])
    if "time" in table.column_names:
        hashes = hashes + hash_rows([table["time"].to_numpy()], [2])
    return salted(hashes, 0)


@dataclass(frozen=True)
class RowSet:
    limit: int  # Nothing is known of a hash above it.
    hashes: np.ndarray  # They are different, and rise.
    counts: np.ndarray  # How many rows had each. Copies of a row count once.

    @classmethod
    def of(cls, hashes: np.ndarray, keys: np.ndarray, limit: int) -> "RowSet":
        """Copies have equal `keys`."""
        is_kept = hashes <= np.uint64(limit)
        firsts = np.unique(salted(hashes[is_kept], keys[is_kept]), return_index=True)[1]
        return cls(limit, *np.unique(hashes[is_kept][firsts], return_counts=True))

    @classmethod
    def union(cls, parts: list["RowSet"]) -> "RowSet":
        hashes, places = np.unique(np.concatenate([each.hashes for each in parts]), return_inverse=True)
        counts = np.bincount(places, np.concatenate([each.counts for each in parts])).astype(np.int32)
        limit = min([*(each.limit for each in parts), *hashes[MOST_ROWS : MOST_ROWS + 1].tolist()])
        return cls(limit, hashes[hashes <= np.uint64(limit)], counts[hashes <= np.uint64(limit)])

    @property
    def is_sample(self) -> bool:
        return self.limit < _NO_LIMIT

    def covers(self, hashes: np.ndarray) -> np.ndarray:
        return np.asarray(hashes <= np.uint64(self.limit))

    def count(self, hashes: np.ndarray) -> np.ndarray:
        """How many of its rows have each hash. That is 0 for one that it does not cover."""
        places = np.searchsorted(self.hashes, hashes)
        return np.where(np.append(self.hashes, np.uint64(0))[places] == hashes, np.append(self.counts, 0)[places], 0)

    @property
    def chance_of_a_match(self) -> float:
        """That a new row equals one of its rows. By Good and Turing, this is the share of them that equal another."""
        return float(self.counts[self.counts > 1].sum() / max(self.counts.sum(), 1))


@dataclass(frozen=True)
class Learned:
    marks: RowSet
    events: RowSet
    latest: dict[str, float]  # The time of the latest row, by the name of the time column, if all rows had that one.
    is_complete: bool = True  # False for an update of a model that had no such record.

    @classmethod
    def of(cls, engine: Engine, folder: str, learned: list[Shard], time: str | None) -> "Learned":
        """From shards of canonical rows in `folder`."""
        limit = min(_NO_LIMIT * MOST_ROWS // sum(shard.rows for shard in learned), _NO_LIMIT)

        def of_shard(shard: Shard) -> tuple[RowSet, RowSet, float]:
            table = shards.read_table(shard.path(folder), ["key", "mark", "id", "time"])
            keys, latest = table["key"].to_numpy(), table["time"].to_numpy().max() if time else 0
            return RowSet.of(table["mark"].to_numpy(), keys, limit), RowSet.of(events_of(table), keys, limit), latest

        marks, events, times = zip(*engine.map(of_shard, learned), strict=True)
        return cls(RowSet.union([*marks]), RowSet.union([*events]), {time: float(max(times))} if time else {})

    def after(self, earlier: "Learned | None") -> "Learned":
        """For an update of the model with that record."""
        if earlier is None:
            return replace(self, is_complete=False)
        return Learned(
            RowSet.union([self.marks, earlier.marks]),
            RowSet.union([self.events, earlier.events]),
            {name: max(time, earlier.latest[name]) for name, time in self.latest.items() if name in earlier.latest},
            earlier.is_complete,
        )

    def stored(self) -> bytes:
        about = {"limits": [self.marks.limit, self.events.limit], "latest": self.latest, "complete": self.is_complete}
        arrays = {"about": np.frombuffer(json.dumps(about).encode(), np.uint8)}
        for name, rows in (("marks", self.marks), ("events", self.events)):
            arrays |= {f"{name}.hashes": rows.hashes, f"{name}.counts": rows.counts}
        return bytes(safetensors.numpy.save(arrays))

    @classmethod
    def restored(cls, content: bytes | None) -> "Learned | None":
        """None if there is no record, or if it is damaged."""
        try:
            arrays = safetensors.numpy.load(content or b"")
        except safetensors.SafetensorError:
            return None
        about = json.loads(arrays["about"].tobytes())
        marks, events = (
            RowSet(limit, arrays[f"{name}.hashes"], arrays[f"{name}.counts"])
            for name, limit in zip(("marks", "events"), about["limits"], strict=True)
        )
        return cls(marks, events, about["latest"], about["complete"])
