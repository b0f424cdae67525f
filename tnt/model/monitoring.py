"""Watching a model on new rows, group by group: its metrics, drift and mean contributions.

All three come from sums that add up over any pieces of a table, in this process or in tasks.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from tnt import settings
from tnt.data import frames
from tnt.data.datasets import numbered
from tnt.data.files import BATCH_ROWS
from tnt.errors import InputError, shown
from tnt.explain import drift
from tnt.explain.summary import score_of
from tnt.features.columns import Column
from tnt.features.encoder import Rows
from tnt.features.values import bind, bind_all, plain
from tnt.kernels.compiled import spans
from tnt.model import evaluation
from tnt.model.evaluation import Truth
from tnt.model.file_rows import KEPT, as_stored
from tnt.model.parts import Parts
from tnt.tasks.metrics import Tally

_EXPLAINED_ROWS = 4000  # Of each group in each batch.
_COUNTS = "rows", "unlabelled", "positives"


class Scored(NamedTuple):
    """Labelled rows that are not in a tally yet."""

    scores: np.ndarray  # (n, models, outputs)
    labels: np.ndarray
    weights: np.ndarray
    queries: np.ndarray


@dataclass
class Sums:
    """Those of one group. Its rows wait as they are until a tally, which has a fixed size, would be smaller."""

    rows: int = 0
    unlabelled: int = 0
    waiting: list[Scored] = field(default_factory=list)
    waiting_rows: int = 0
    tallies: list[Tally] = field(default_factory=list)  # The model's, and then any rival's.
    counts: Any = 0  # What `drift.counted` gives.
    contributions: Any = 0.0  # (columns, outputs), summed over the rows.

    def add(self, other: "Sums") -> None:
        for name in ("rows", "unlabelled", "waiting_rows", "counts", "contributions"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.waiting += other.waiting
        if self.tallies and other.tallies:
            self.tallies = [own + theirs for own, theirs in zip(self.tallies, other.tallies, strict=True)]
        else:
            self.tallies = self.tallies or other.tallies


class Rival(NamedTuple):
    """A column of another model's predictions."""

    column: str
    ends: tuple[float, float] | None  # Its least and greatest value, if only their order means anything.


Groups = dict[Any, Sums]  # By the group's value, which is None where that is missing or there are no groups.


@dataclass(frozen=True)
class Watch:
    """What to sum up. It holds no model, so that it can be sent to tasks beside one."""

    by: str | None
    truth: dict[str, Column]  # It is empty if there are to be no metrics.
    drifts: bool = False
    explains: bool = False
    rival: Rival | None = None
    config: settings.Input = field(default_factory=settings.Input)

    @classmethod
    def of(cls, model: Any, available: list[str], by: str | None, measures: bool = False, **rest: Any) -> "Watch":
        roles = model.measurements.get("columns", {})
        truth = evaluation.truth_columns(model.parts, roles, available) if measures else {}
        return cls(None if by is None else bind(str(by), available, "The column to group by,"), truth, **rest)

    @property
    def columns(self) -> list[Column]:
        """Those that it parses, beside the model's own."""
        return [*self.truth.values(), *([Column(self.rival.column, "number")] if self.rival else [])]

    def reads(self, parts: Parts, available: list[str]) -> list[str]:
        own = [bind(column.name, available) for column in self.columns]
        return list(dict.fromkeys([*bind_all(parts.preprocessor.names, available), *own, *filter(None, [self.by])]))

    def sums(self, parts: Parts, batches: Iterable[Any], most: float = math.inf) -> Groups:
        """Of Arrow batches. A query may span them, so no row of a ranking goes into a tally here."""
        groups: Groups = {}
        batches = parts.preprocessor.independent(filter(len, batches))
        for found in numbered(lambda batch: list(self._of_batch(parts, batch)), batches):
            for key, sums in found:
                groups.setdefault(key, Sums()).add(sums)
                if not parts.task.has_queries:
                    self.shrink(parts, groups[key])
            self.check_count(len(groups), most)
        return groups

    def check_count(self, groups: int, most: float) -> None:
        if groups > most:
            raise InputError(f"Column {shown(self.by)} has over {most:,} values. Group them first.")

    def _of_batch(self, parts: Parts, batch: Any) -> Iterator[tuple[Any, Sums]]:
        dataset = parts.preprocessor.dataset(batch, self.config)
        rows = parts.preprocessor.table_rows(dataset.table)
        scores = parts.scores(rows, dataset.signal)
        truth = evaluation.truth_in(parts, self.truth, batch, self.config) if self.truth else None
        if truth:
            scored, places = self._scored(parts, batch, scores, truth), np.full(len(scores), -1)
            places[truth.known] = np.arange(len(truth.known))
        for key, members in self._members(batch, dataset.sources, len(scores)):
            sums = Sums(len(members))
            if truth:
                known = places[members][places[members] >= 0]
                sums.waiting, sums.waiting_rows = [Scored._make(part[known] for part in scored)], len(known)
                sums.unlabelled = len(members) - len(known)
            if self.drifts:
                watched = score_of(parts.task, scores[members])
                sums.counts = drift.counted(parts.encoder, parts.summary, rows.take(members), watched)
            if self.explains:
                sums.contributions = len(members) * _mean_contributions(parts, rows, members)
            yield key, sums

    def _members(self, batch: Any, sources: np.ndarray | None, size: int) -> Iterator[tuple[Any, np.ndarray]]:
        """Each group's value, and the positions of its examples."""
        if self.by is None:
            yield None, np.arange(size)
            return
        cells = plain(as_stored(batch, self.by))
        if pa.types.is_nested(cells.type):
            raise InputError(f"Column {shown(self.by)} must hold one value in a cell, to group the rows by it.")
        coded = (cells if sources is None else cells.take(sources)).dictionary_encode()
        # NaN and empty text are missing too.
        keys = [None if value != value or value == "" else value for value in (*coded.dictionary.to_pylist(), None)]
        codes = coded.indices.fill_null(len(keys) - 1).to_numpy()
        by_code = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
        yield from ((key, members) for key, members in zip(keys, by_code, strict=False) if len(members))

    def _scored(self, parts: Parts, batch: Any, scores: np.ndarray, truth: Truth) -> Scored:
        by_model = [scores[truth.known]]
        if self.rival:
            cells = frames.to_table(batch, [self.rival.column]).take(truth.known)
            given = evaluation.finite_numbers(cells, self.rival.column)[:, None]
            low, high = self.rival.ends or (0, 0)
            by_model.append((given - low) / (high - low or 1) * 8 - 4 if self.rival.ends else parts.task.scores(given))
        return Scored(np.stack(by_model, axis=1), truth.labels, truth.weights, truth.queries)

    def shrink(self, parts: Parts, sums: Sums) -> None:
        """Every query that is waiting must be whole."""
        if sums.waiting_rows > parts.task.score_bins:
            self.tallies(parts, sums)

    def tallies(self, parts: Parts, sums: Sums, is_final: bool = False) -> list[Tally]:
        """With all rows that were waiting, whose queries must be whole."""
        outputs = parts.target.outputs
        none = Scored(
            np.empty((0, 1 + bool(self.rival), outputs)), np.empty((0, outputs)), *np.empty((2, 0), np.uint64)
        )
        scores, labels, weights, queries = map(np.concatenate, zip(none, *sums.waiting, strict=True))
        if sums.waiting or not sums.tallies:
            sums.waiting, sums.waiting_rows = [], 0
            sums.add(
                Sums(
                    tallies=[
                        evaluation.tally(parts, own, labels, weights, queries, is_final)
                        for own in scores.transpose(1, 0, 2)
                    ]
                )
            )
        return sums.tallies

    def metrics(self, parts: Parts, sums: Sums) -> dict[str, Any]:
        """A row of single numbers, None where the rows leave one undefined. Nothing may be added to the sums later."""
        tally, (center, scale) = self.tallies(parts, sums, is_final=not sums.tallies)[0], evaluation.units(parts)
        metrics = tally.metrics(scale)
        found = {"rows": metrics.pop("rows"), "unlabelled": sums.unlabelled}
        for name, value in metrics.items():
            if name.endswith("_interval"):
                ends = (name.removesuffix("interval") + end for end in ("low", "high"))
                found |= dict(zip(ends, value or (None, None), strict=True))
            else:
                found[name] = value
        if parts.task.predicts_mean and parts.target.outputs == 1:
            weight, *totals = tally.histogram[0].sum(axis=0).tolist()
            for name, total in zip(("mean_label", "mean_prediction"), totals, strict=True):
                found[name] = center + scale * total / weight if weight else None
        return found

    def drift(self, parts: Parts, sums: Sums) -> dict[str, Any]:
        """A row of single numbers, with the name of the column that has moved most."""
        found = drift.compared(parts.encoder, parts.summary, sums.counts)
        indexes = {name: each["psi"] for name, each in found["columns"].items()}
        most = max(indexes, key=indexes.__getitem__)
        row = {"rows": sums.rows, "score_psi": found["score"]["psi"], "max_psi": indexes[most]}
        row["max_psi_column"] = most if indexes[most] else None
        row |= {f"psi_{name}": index for name, index in indexes.items()}
        return row | {
            f"unseen_{name}": own["unseen_rate"] for name, own in found["columns"].items() if "unseen_rate" in own
        }

    def row(self, parts: Parts, sums: Sums) -> dict[str, Any]:
        """Its metrics if it measures any, and otherwise its drift."""
        return self.metrics(parts, sums) if self.truth else self.drift(parts, sums)

    def schema(self, parts: Parts) -> pa.Schema:
        """That of `row`."""
        blank = parts.preprocessor.table_rows(parts.preprocessor.blank().table)
        names = self.row(parts, Sums(counts=drift.counted(parts.encoder, parts.summary, blank, np.zeros(1))))
        if self.by and self.by.lower() in map(str.lower, names):
            raise InputError(f"Column {shown(self.by)} clashes with a column of the result. Rename it.")
        kinds = dict.fromkeys(_COUNTS, pa.int64()) | {"max_psi_column": pa.string()}
        return pa.schema([(name, kinds.get(name, pa.float64())) for name in names])


def _mean_contributions(parts: Parts, rows: Rows, members: np.ndarray) -> np.ndarray:
    """Shapley values cost far more than scores, so these come from evenly spaced rows."""
    values = parts.exact_explainer().shapley(rows.take(members[:: math.ceil(len(members) / _EXPLAINED_ROWS)]))
    return np.asarray(np.where(np.isfinite(values), values, 0).mean(axis=0))


Finish = Callable[[Parts, Sums], Any]  # What becomes of a group's sums, where they are.


def in_memory(watch: Watch, parts: Parts, frame: Any) -> pd.DataFrame:
    """`watch.row` for each group of a frame's rows, in the order of their values."""
    schema = watch.schema(parts)
    table = frames.to_table(frame, watch.reads(parts, frames.column_names(frame)), parts.preprocessor.lists)
    if watch.by and not pa.types.is_nested(table[watch.by].type):
        # The groups go by their numbers, so that pandas' own kinds of value, such as periods, come back as they were.
        numbers, values = pd.factorize(table.select([watch.by]).to_pandas()[watch.by], True, use_na_sentinel=False)
        table = table.append_column(KEPT + watch.by, [numbers])
    groups = watch.sums(parts, (table[start:stop] for start, stop in spans(len(table), BATCH_ROWS)))
    keys = sorted(groups)
    found = pa.Table.from_pylist([watch.row(parts, groups[key]) for key in keys], schema).to_pandas()
    if watch.by:
        found.insert(0, watch.by, values.take(keys))
    return found
