"""Turning batches of raw rows into output rows, in this process or in a task."""

import dataclasses
import hashlib
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tnt import registry, settings
from tnt.data.datasets import Dataset, numbered
from tnt.errors import InputError, shown
from tnt.features.values import bind, bind_all
from tnt.model import saved
from tnt.model.file_rows import KEPT
from tnt.model.model import Model
from tnt.model.outputs import embedded, explained, prefixed, scored

_latest: dict[str, Model] = {}


def _received(digest: str, description: bytes, arrays: dict[str, np.ndarray]) -> Model:
    """A Python worker serves many tasks, and builds the model for the first only."""
    if digest not in _latest:
        _latest.clear()
        _latest[digest] = Model._from_arrays(description, arrays, "the job")
    return _latest[digest]


class _Files:
    """It unpickles as the model."""

    def __init__(self, model: Model) -> None:
        self.description, self.arrays = saved.to_arrays(model)
        self.arrays["encoder.index"] = model.parts.encoder.vocabulary.index[0]

    def __reduce__(self) -> tuple[Any, ...]:
        digest = hashlib.sha256(self.description)
        for array in self.arrays.values():
            digest.update(array.ravel().data)
        arrays = registry.load(registry.SHIP_ARRAYS)(self.arrays) if "pyspark" in sys.modules else self.arrays
        return _received, (digest.hexdigest(), self.description, arrays)


@dataclass(frozen=True)
class ForTasks:
    """Holds a model that may be sent to tasks. There it is built once, and has no measurements."""

    model: Model

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (_Files(self.model), *(getattr(self, each.name) for each in dataclasses.fields(self)[1:]))


@dataclass(frozen=True)
class Scorer(ForTasks):
    reads: list[str]
    keep: list[str]
    reasons: int | None  # None to embed
    config: settings.Settings  # Only input.* and reasons.* apply.
    prefix: str = ""  # It starts the name of each output column.
    explains: bool = False  # If so, the outputs are the Shapley values.

    @classmethod
    def of(
        cls,
        model: Model,
        available: list[str],
        keep: list[str],
        reasons: int | None,
        config: settings.Settings | None = None,
        prefix: str = "",
        explains: bool = False,
    ) -> "Scorer":
        if featurizer := model.parts.featurizer:
            keep = [*(bind(name, available) for name in featurizer.key_columns), *keep]
        keep = list(dict.fromkeys(keep))
        reads = list(dict.fromkeys([*bind_all(model.columns, available), *keep]))
        config = config or settings.Settings(reasons=model.parts.reasons)
        scorer = cls(model, reads, keep, reasons, config, prefix, explains)
        added = {name.lower() for name in scorer.added.names}  # Spark and SQL do not tell names apart by case
        for name in keep:
            if name.lower() in added:
                raise InputError(
                    f"Column {shown(name)} clashes with an output column of that name. "
                    "Rename it, leave it out, or give the outputs a prefix."
                )
        return scorer

    def _outputs(self, dataset: Dataset) -> pa.Table:
        if self.explains:
            return prefixed(explained(self.model.parts, dataset), self.prefix)
        if self.reasons is None:
            return embedded(self.model.parts, dataset)
        return prefixed(scored(self.model.parts, dataset, self.reasons, self.config.reasons), self.prefix)

    @property
    def added(self) -> pa.Schema:
        return self._outputs(self.model.parts.preprocessor.blank()).schema

    def empty(self, source: pa.Schema | None) -> pa.Table:
        """What to write when there are no rows."""
        kept = [source.field(name) if source else pa.field(name, pa.string()) for name in self.keep]
        return pa.schema([*kept, *self.added]).empty_table()

    def _batch(self, batch: pa.RecordBatch | pa.Table) -> pa.Table:
        dataset = self.model.parts.preprocessor.dataset(batch, self.config.input)
        outputs, sources = self._outputs(dataset), dataset.sources
        # Rows from files come with their inputs parsed, and with untouched copies of the kept columns.
        present = set(batch.schema.names)
        kept = [batch[KEPT + name if KEPT + name in present else name] for name in self.keep]
        kept = kept if sources is None else [column.take(sources) for column in kept]
        return pa.table([*kept, *outputs.columns], [*self.keep, *outputs.column_names])

    def __call__(self, batches: Iterable[pa.RecordBatch | pa.Table]) -> Iterator[pa.Table]:
        """The batches must hold all the rows of any sequence that is in them."""
        return numbered(self._batch, self.model.parts.preprocessor.independent(batches))
