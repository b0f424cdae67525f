"""Turning batches of raw rows into output rows, in this process or in a task."""

import hashlib
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from tnt import settings
from tnt.errors import InputError, shown
from tnt.features.values import bind
from tnt.model import store
from tnt.model.model import Model

_latest: dict[str, Model] = {}


def _received(digest: str, files: dict[str, bytes]) -> Model:
    """A Python worker serves many tasks, and builds the model for the first only."""
    if digest not in _latest:
        _latest.clear()
        _latest[digest] = store.from_files(files, "the job")
    return _latest[digest]


def _rebuilt(digest: str, files: dict[str, bytes], *rest: Any) -> "Scorer":
    return Scorer(_received(digest, files), *rest)


@dataclass(frozen=True)
class Scorer:
    model: Model
    reads: list[str]
    keep: list[str]
    reasons: int | None  # None to embed
    wording: settings.Reasons

    @classmethod
    def of(
        cls, model: Model, available: list[str], keep: list[str], reasons: int | None, wording: settings.Reasons
    ) -> "Scorer":
        keep = list(dict.fromkeys(keep))
        scorer = cls(
            model,
            list(dict.fromkeys([*(bind(name, available) for name in model.columns), *keep])),
            keep,
            reasons,
            wording,
        )
        added = {name.lower() for name in scorer.added.names}  # Spark and SQL do not tell names apart by case
        for name in keep:
            if name.lower() in added:
                raise InputError(
                    f"Column {shown(name)} clashes with an output column of that name. Rename it, or leave it out."
                )
        return scorer

    def __reduce__(self) -> tuple[Any, ...]:
        files = store.to_files(self.model)
        digest = hashlib.sha256(b"".join(files.values())).hexdigest()
        return _rebuilt, (digest, files, self.reads, self.keep, self.reasons, self.wording)

    def _outputs(self, rows: Any) -> pa.Table:
        return (
            self.model._embedded(rows) if self.reasons is None else self.model._scored(rows, self.reasons, self.wording)
        )

    @property
    def added(self) -> pa.Schema:
        return self._outputs(dict.fromkeys(self.model.columns)).schema

    def empty(self, source: pa.Schema | None) -> pa.Table:
        """What to write when there are no rows."""
        kept = [source.field(name) if source else pa.field(name, pa.string()) for name in self.keep]
        return pa.schema([*kept, *self.added]).empty_table()

    def __call__(self, batch: pa.RecordBatch) -> pa.Table:
        outputs = self._outputs(batch)
        return pa.table([*(batch[name] for name in self.keep), *outputs.columns], [*self.keep, *outputs.column_names])
