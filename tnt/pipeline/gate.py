"""Whether a new model is good enough to publish: against fixed bounds, and against the model it would replace."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tnt.errors import GateError, InputError, shown
from tnt.features.encoder import Encoder
from tnt.model import folders, store, versions
from tnt.model.model import Model
from tnt.model.predictor import Predictor
from tnt.pipeline.preparation.canonical import inputs
from tnt.pipeline.preparation.learned import Learned, marks_of
from tnt.pipeline.prepare import Prepared
from tnt.runtime import storage
from tnt.runtime.run import Run
from tnt.settings import Gate
from tnt.tasks import Task

_ENOUGH_ROWS = 500  # To compare on. Of fewer held-out rows, half will do.
_SHARED_BY_MANY = 10  # With this many rows equal to it by chance, a row cannot have been learned by heart.


class Seen(NamedTuple):
    """What one model has learned from, ready for this run's shards."""

    learned: Learned | None
    names: list[str]
    places: list[int]  # The position of each of its columns among this run's.
    time: str | None  # The name of this run's time column.
    # Whether the rows were given as new ones. If not, a row that the record cannot vouch for counts as seen.
    are_new: bool

    def excludes(self, table: pa.Table) -> np.ndarray:
        """Which rows (n,) the model has not seen."""
        if self.learned is None or not (self.learned.is_complete or self.are_new):
            return np.full(len(table), self.are_new)
        columns, record = inputs(table, max(self.places) + 1), self.learned.marks
        marks = marks_of(self.names, [columns[i] for i in self.places], table["label"].to_numpy())
        counts = record.count(marks)
        unseen = ((counts == 0) | (counts >= _SHARED_BY_MANY)) & (record.covers(marks) | self.are_new)
        if self.time in self.learned.latest:
            unseen |= table["time"].to_numpy() > self.learned.latest[self.time]
        return np.asarray(unseen)


@dataclass(frozen=True)
class Incumbent:
    """The model of gate.no_worse_than, ready for this run's shards."""

    version: str
    predictor: Predictor
    encoder: Encoder
    metrics: dict[str, Any]  # On its own held-out rows.
    seen: list[Seen]  # By itself, and then by the model that this run updates, if there is one.

    def scores(self, table: pa.Table) -> np.ndarray:
        places = self.seen[0].places
        columns = inputs(table, max(places) + 1)
        rows = self.encoder.rows([columns[i] for i in places])
        return self.encoder.with_offsets(self.predictor.scores(self.encoder, rows), rows)

    def fair_rows(self, table: pa.Table) -> np.ndarray:
        """Which held-out rows (n,) neither model has seen. A query counts whole or not at all."""
        unseen = np.logical_and.reduce([each.excludes(table) for each in self.seen])
        if "query" in table.column_names:
            queries = table["query"].to_numpy()
            return ~np.isin(queries, queries[~unseen])
        return np.asarray(unseen)


def incumbent(run: Run, prepared: Prepared, out: str) -> Incumbent | None:
    settings, statistics, earlier = run.settings, prepared.statistics, prepared.earlier
    if settings.gate.no_worse_than is None:
        return None
    folder = storage.absolute(settings.gate.no_worse_than)
    if folder == out and not storage.exists(f"{out}/model/{folders.POINTER}"):
        run.reporter.say(f"There is no model in {out} yet, so gate.no_worse_than has nothing to compare with.")
        return None
    model, about = store.load(folder), f"Setting gate.no_worse_than: the model in {folder}"
    if not model.parts.target.is_like(statistics.target):
        raise InputError(f"{about} has another task or other classes, so the two cannot be compared.")
    if model.parts.featurizer or settings.columns.entity or settings.columns.image:
        raise InputError("Setting gate.no_worse_than compares models of plain tables, not of sequences or images.")
    # An update's table may spell the names otherwise, but has its model's columns in their order.
    columns = earlier.model.parts.encoder.columns if earlier else statistics.columns
    places = {(column.name, column.kind): i for i, column in enumerate(columns)}
    for column in model.parts.encoder.columns:
        if (column.name, column.kind) not in places:
            raise InputError(f"{about} needs the {column.kind} column {shown(column.name)}, which is no input here.")

    def seen_by(each: Model, learned: Learned | None, is_updated: bool) -> Seen:
        own = [places[column.name, column.kind] for column in each.parts.encoder.columns]
        return Seen(learned, each.parts.encoder.names, own, statistics.roles.time, prepared.given_test or is_updated)

    assert model.origin
    is_updated = bool(earlier and earlier.version == model.origin[1])
    seen = [seen_by(model, Learned.restored(versions.learned_rows(*model.origin)), is_updated)]
    if not (model.metrics or seen[0].learned or seen[0].are_new):
        raise InputError(
            f"{about} has no record of its rows or its metrics. Give rows that neither model has seen with --test."
        )
    seen += [seen_by(earlier.model, earlier.learned, True)] if earlier else []
    return Incumbent(model.origin[1], model.parts.predictor, model.parts.encoder, model.metrics, seen)


def comparison(
    task: Task,
    rival: Incumbent,
    held_out: dict[str, Any],
    fair: tuple[dict[str, Any], dict[str, Any], float] | None,
    is_ahead: bool,
) -> dict[str, Any]:
    """What gate.no_worse_than compares: the "new" metrics, the "old" ones, and the "margins" that chance explains.

    `held_out` has the new model's metrics. `fair` has both models' on the rows that neither has seen, if there are any,
    and the margin of their difference in loss. A rival that `is_ahead` has learned from newer rows than the new model
    has so far, so to lose against it on those rows proves nothing.
    """
    names = [task.gate_metric, *["logloss"] * task.has_classes]
    if fair and fair[0][task.gate_metric] is not None:
        new, old, margin = fair
        if new["rows"] >= min(_ENOUGH_ROWS, held_out["rows"] / 2) or not rival.metrics:
            margins = dict(zip(names, (0.0, margin), strict=False))
            found = {"same_rows": True, "new": new, "old": old, "margins": margins}
            if not (is_ahead and rival.metrics and _first_miss(task, found, 0.0)):
                return found

    def half_width(metrics: dict[str, Any], name: str) -> float:
        low, high = metrics.get(f"{name}_interval") or (0, 0)
        return float(high - low) / 2

    # The two figures come from different rows, so each is uncertain by itself.
    own = {name: value for name, value in rival.metrics.items() if not isinstance(value, dict | str)}
    margins = {name: math.hypot(half_width(held_out, name), half_width(own, name)) for name in names}
    return {"same_rows": False, "new": held_out, "old": own, "margins": margins}


def describe(compared: dict[str, Any], split: str) -> str:
    if compared["same_rows"]:
        return (
            f"gate.no_worse_than compares the models on {compared['new']['rows']:,} {split} rows that neither has seen."
        )
    return (
        f"The model of gate.no_worse_than has seen too many of the held-out rows, or may have. So the {split} figures "
        "are compared with its own held-out figures, allowing for chance in both."
    )


def _shown(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.4f}"


def check(gate: Gate, task: Task, split: str, result: dict[str, Any], saved: str) -> None:
    """`result` is that of the split. A metric that its rows leave undefined misses every bound."""
    for key, bound in vars(gate).items():
        side, _, name = key.partition("_")
        if side in ("min", "max") and bound is not None:
            value = result["metrics"][saved].get(name)
            if value is None or (value < bound if side == "min" else value > bound):
                raise GateError(f"The {saved}'s {split} {name} is {_shown(value)}, which misses gate.{key}={bound:g}.")
    compared = result.get("comparison", {"margins": {}})
    if missed := _first_miss(task, compared, gate.tolerance):
        ours, theirs = (_shown(compared[each].get(missed)) for each in ("new", "old"))
        raise GateError(
            f"The {saved}'s {split} {missed} is {ours}, which misses gate.no_worse_than, whose model has {theirs}"
            f"{'' if compared['same_rows'] else ' on its own held-out rows'}."
        )


def _first_miss(task: Task, compared: dict[str, Any], tolerance: float) -> str | None:
    """The name of a metric in which the new model is worse than the comparison allows."""
    for name, margin in compared["margins"].items():
        ours, theirs = compared["new"].get(name), compared["old"].get(name)
        sign = 1 if task.gate_is_error or name == "logloss" else -1
        # The same model, scored twice, must pass whatever the order of the sums.
        if theirs is not None and (ours is None or sign * (ours - theirs) > tolerance + margin + 1e-9 * abs(theirs)):
            return str(name)
    return None
