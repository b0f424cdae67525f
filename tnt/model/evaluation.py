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
from tnt.features.target import Target
from tnt.features.values import blank_missing, canonical, loose_name
from tnt.glassbox.points import Scale
from tnt.model.parts import Parts
from tnt.tasks.metrics import Tally


class Truth(NamedTuple):
    """Of the rows that have a label."""

    labels: np.ndarray  # (n, outputs), in the user's units.
    weights: np.ndarray  # (n,)
    queries: np.ndarray  # (n,) A hash of each row's query. Only a ranking has more than one.
    known: np.ndarray  # (n,) Their positions among all rows.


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


def truth_in(parts: Parts, columns: dict[str, Column], frame: Any, config: settings.Input) -> Truth:
    """A row whose label is missing, perhaps because it has not arrived yet, is left out."""
    table = frames.to_table(frame, list(dict.fromkeys(each.name for each in columns.values())))
    table = Speller(columns.values(), config)(blank_missing(table, (*parts.preprocessor.missing, *config.missing)))
    target = parts.target if parts.is_labelled else Target(parts.target.name, tasks.REGRESSION)
    labels = target.encode(table[target.name])
    known = np.flatnonzero(~np.isnan(labels))
    table, queries = table.take(known), np.zeros(len(known), np.uint64)
    weights = finite_numbers(table, columns["weight"].name) if "weight" in columns else np.ones(len(known))
    if (weights < 0).any():
        raise InputError(f"Column {shown(columns['weight'].name)} has a negative weight. Weights must be zero or more.")
    if query := columns.get("query"):
        cells = query.read(table[query.name])
        if "" in pa.array(cells).unique().to_pylist():
            raise InputError(f"Column {shown(query.name)}, the query, has missing values. Fill them in.")
        queries = hash_rows([cells], [0])
    return Truth(parts.target.matrix(labels[known]), weights, queries, known)


def truth_of(parts: Parts, roles: dict[str, str | None], frame: Any) -> Truth:
    truth = truth_in(parts, truth_columns(parts, roles, frames.column_names(frame)), frame, settings.Input())
    require_labels(parts, len(truth.known))
    return truth


def require_labels(parts: Parts, labelled_rows: int) -> None:
    if not labelled_rows:
        raise InputError(f"The data has no rows with a label in {shown(parts.target.name)}.")


def units(parts: Parts) -> tuple[float, float]:
    """The centre and scale of the labels in a tally. They come from the model, so that all its tallies add up."""
    if center_and_scale := parts.summary.get("training", {}).get("units"):
        return center_and_scale[0], center_and_scale[1]
    # A model of an earlier release has only the spread of its scores to go by.
    usual = parts.task.predictions(np.array(parts.summary["score"]["edges"])[:, None])[:, 0]
    center, scale = parts.task.label_units(float(usual.mean()), float(usual.std()), usual)
    return center, scale or 1.0


def tally(
    parts: Parts, scores: np.ndarray, labels: np.ndarray, weights: np.ndarray, queries: np.ndarray, is_final: bool
) -> Tally:
    """In the model's `units`. A model that never saw a label is held to its teacher."""
    task, (center, scale) = parts.task, units(parts)
    if not parts.is_labelled:
        task, scores = tasks.REGRESSION, task.predictions(scores)
    score_center, score_scale = task.score_units(center, scale)
    return Tally.of(task, (scores - score_center) / score_scale, (labels - center) / scale, weights, queries, is_final)


def measure(parts: Parts, scores: np.ndarray, truth: Truth) -> tuple[dict[str, Any], dict[str, Any]]:
    """The metrics, and the details that the report shows. `scores` are those of the labelled rows."""
    found, (center, scale) = tally(parts, scores, truth.labels, truth.weights, truth.queries, True), units(parts)
    return found.metrics(scale), found.details(center, scale)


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
    """The measurements of an edited or calibrated model. It was made with these rows, so they are validation rows."""
    metrics, details = measure(after, after.scores(rows), truth)
    both = {"student": metrics, "before_edit": measure(before, before.scores(rows), truth)[0]}
    return {
        "results": {"validation": {"metrics": both, **details, "fidelity": None}},
        "saved": "student",
        "points": cost_of_points(after, rows, truth.labels, truth.weights),
    } | {name: after.summary[name] for name in ("edits", "calibrations") if name in after.summary}
