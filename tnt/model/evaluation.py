"""Measuring a saved model on labelled rows that are in memory."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tnt import settings, tasks
from tnt.data import frames
from tnt.errors import InputError, shown
from tnt.features.columns import Column
from tnt.features.encoder import Rows
from tnt.features.hashing import hash_rows
from tnt.features.spelling.applying import Speller
from tnt.features.values import blank_missing, canonical, loose_name
from tnt.glassbox.points import Scale
from tnt.model.parts import Parts
from tnt.tasks.metrics import Tally


class Truth(NamedTuple):
    labels: np.ndarray  # (n, outputs), in the user's units.
    weights: np.ndarray  # (n,)
    queries: np.ndarray | None  # (n,) A hash of each row's query, for a ranking.


def truth_columns(parts: Parts, roles: dict[str, str | None], available: list[str]) -> dict[str, Column]:
    """The columns that measuring reads, by role. Training's weights count if the rows have them."""
    if parts.preprocessor.spans_rows:
        raise InputError("Measuring needs one example a row. To measure a model of sequences, train it with --test.")
    target, present = parts.target, {loose_name(name) for name in available}
    is_spelled = not (target.classes and parts.is_labelled) or target.reading.decimal is not None
    found = {"label": Column(target.name, "number" if is_spelled else "category", reading=target.reading)}
    if (weight := roles.get("weight")) and loose_name(weight) in present:
        found["weight"] = Column(weight, "number")
    if parts.task.has_queries:
        found["query"] = Column(roles.get("query") or "query", "category")
    return found


def finite_numbers(table: pa.Table, name: str) -> np.ndarray:
    values = np.asarray(canonical(name, table[name], "number"))
    if not np.isfinite(values).all():
        raise InputError(f"Column {shown(name)} has missing or infinite values. Remove those rows.")
    return values


def truth_in(parts: Parts, columns: dict[str, Column], table: pa.Table) -> Truth:
    """`table` has the columns under their own names, with any spelled numbers parsed."""
    name, queries = parts.target.name, None
    labels = parts.target.encode(table[name]) if parts.is_labelled else finite_numbers(table, name)
    if np.isnan(labels).any():
        raise InputError(f"Label {shown(name)} is null in some rows. Remove them.")
    weights = finite_numbers(table, columns["weight"].name) if "weight" in columns else np.ones(len(labels))
    if (weights < 0).any():
        raise InputError(f"Column {shown(columns['weight'].name)} has a negative weight. Weights must be zero or more.")
    if query := columns.get("query"):
        cells = query.read(table[query.name])
        if "" in pa.array(cells).unique().to_pylist():
            raise InputError(f"Column {shown(query.name)}, the query, has missing values. Fill them in.")
        queries = hash_rows([cells], [0])
    return Truth(parts.target.matrix(labels), weights, queries)


def truth_of(parts: Parts, roles: dict[str, str | None], frame: Any) -> Truth:
    columns = truth_columns(parts, roles, frames.column_names(frame))
    table = blank_missing(frames.to_table(frame, [each.name for each in columns.values()]), parts.preprocessor.missing)
    if not len(table):
        raise InputError("The data has no rows.")
    return truth_in(parts, columns, Speller(columns.values(), settings.Input())(table))


def measure(parts: Parts, scores: np.ndarray, truth: Truth) -> tuple[dict[str, Any], dict[str, Any]]:
    """The metrics, and the details that the report shows. A model that never saw a label is held to its teacher."""
    task = parts.task
    if not parts.is_labelled:
        task, scores = tasks.REGRESSION, task.predictions(scores)
    center, scale = task.label_units(float(truth.labels.mean()), float(truth.labels.std()), truth.labels[:, 0])
    score_center, score_scale = task.score_units(center, scale := scale or 1.0)
    standard = (scores - score_center) / score_scale, (truth.labels - center) / scale
    tally = Tally.of(task, *standard, truth.weights, truth.queries)
    return tally.metrics(scale), tally.details(center, scale)


def cost_of_points(
    parts: Parts, rows: Rows, labels: np.ndarray, weights: np.ndarray, scale: Scale | None = None
) -> dict[str, Any] | None:
    """The AUC of the model, of its bands before rounding and of its whole points, if it has a points table."""
    if parts.obstacle_to_points or not parts.is_labelled:
        return None
    scores = {"model": parts.scores(rows)} | parts.points(scale or Scale()).logits(rows)
    aucs = {name: Tally.of(parts.task, each, labels, weights).metrics()["auc"] for name, each in scores.items()}
    return aucs | {"rows": len(weights)}


def after_edit(before: Parts, after: Parts, rows: Rows, truth: Truth) -> dict[str, Any]:
    """An edited model's measurements. Whoever edits has these rows in view, so they count as validation rows."""
    metrics, details = measure(after, after.scores(rows), truth)
    both = {"student": metrics, "before_edit": measure(before, before.scores(rows), truth)[0]}
    return {
        "results": {"validation": {"metrics": both, **details, "fidelity": None}},
        "saved": "student",
        "points": cost_of_points(after, rows, truth.labels, truth.weights),
        "edits": after.summary["edits"],
    }
