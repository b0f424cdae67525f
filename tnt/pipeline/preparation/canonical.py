"""A table's rows in the one form that all later stages read, and the checks that a row must pass to get there."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tnt.data.files import Files, Piece
from tnt.errors import InputError, shown
from tnt.features.hashing import hash_rows, salted
from tnt.features.target import teacher_scores
from tnt.features.values import Canonical, canonical
from tnt.pipeline.preparation.learned import RowSet, events_of, marks_of
from tnt.pipeline.preparation.statistics import CARRIED, TableStatistics, name_seeds, read_roles, weights_of
from tnt.tasks.ranking import MAX_QUERY_ROWS

_LARGEST_LOGARITHM = 50


def input_of(table: pa.Table, number: int) -> Canonical:
    """One of a shard's canonical input columns."""
    column = table[f"x{number}"]
    return column.to_numpy() if pa.types.is_floating(column.type) else column.combine_chunks()


def inputs(table: pa.Table, count: int) -> list[Canonical]:
    return [input_of(table, i) for i in range(count)]


def cell_hashes(table: pa.Table, count: int) -> np.ndarray:
    """(columns, n): a hash of each cell in which two rows must agree to be equal. `count` is that of the inputs."""
    others = [name for name in ("label", "weight", "time", "group", "query") if name in table.column_names]
    columns = [*inputs(table, count), *(table[name].to_numpy() * 1.0 for name in others)]
    return np.array([hash_rows([column], [i]) for i, column in enumerate(columns)])


def _offsets(statistics: TableStatistics, values: list[Canonical], labels: np.ndarray) -> np.ndarray:
    """What the exposure and the offset together add to each labelled row's score."""
    total, is_labelled = np.zeros(len(labels)), ~np.isnan(labels)
    for column, own in zip(statistics.columns, values, strict=True):
        if column.role == "input":
            continue
        added, about = column.offsets(own[is_labelled]), f"Column {shown(column.name)}, set as columns.{column.role},"
        if (np.isinf(added) & (labels[is_labelled] > 0)).any():
            raise InputError(f"{about} is zero in a row whose label is above zero. Correct or remove those rows.")
        is_logarithm = column.role == "offset" and statistics.target.task.link in ("log", "logistic")
        for value in added[np.abs(added) > _LARGEST_LOGARITHM][:1] if is_logarithm else ():
            unit = statistics.target.task.score_unit
            raise InputError(f"{about} has {value:g}, which is too large for the {unit}. Give it on that scale.")
        total[is_labelled] += np.maximum(added, -2 * _LARGEST_LOGARITHM) if column.role == "exposure" else added
    return total


def refuse_long_queries(queries: np.ndarray, name: str) -> None:
    if np.unique(queries, return_counts=True)[1].max(initial=0) > MAX_QUERY_ROWS:
        raise InputError(
            f"Column {shown(name)}, set as columns.query, has a query of over {MAX_QUERY_ROWS:,} rows, which is the "
            "limit. Cut such queries up, or keep a sample of their rows."
        )


def canonical_table(batch: pa.RecordBatch, statistics: TableStatistics, seed: int) -> pa.Table:
    """Labelled rows with canonical inputs x0, x1, .... Equal rows have equal `content`, whatever their ids."""
    roles = statistics.roles
    labels, weights = statistics.target.encode(batch[roles.label]), weights_of(batch, roles)
    values = [column.read(batch[column.name]) for column in statistics.columns]
    out = {"label": labels, "weight": weights} | {f"x{i}": column for i, column in enumerate(values)}
    for role, name in (("id", roles.id), ("time", roles.time), ("group", roles.group), ("query", roles.query)):
        if name is not None:
            column = out[role] = canonical(name, batch[name], statistics.time_kind if role == "time" else "category")
            absent = ~np.isfinite(column) if role == "time" else np.asarray(pc.equal(column, ""))
            if (absent & ~np.isnan(labels)).any():
                raise InputError(f"Column {shown(name)}, set as columns.{role}, has missing values. Fill them in.")
    others = [name for name in ("weight", "time", "group", "query") if name in out]
    if roles.id and roles.query:  # An id, such as a document's, may come again in another query.
        out["id"] = pc.binary_join_element_wise(out["id"], out["query"], pa.scalar(" in query ", pa.large_string()))
    out["mark"] = marks_of(roles.inputs, values, labels)
    out["content"] = salted(out["mark"] + hash_rows([out[name] for name in others], name_seeds(others)), seed)
    if roles.group:
        out["group"] = salted(hash_rows([out["group"]], [0]), seed).view(np.int64)
    if roles.query:
        out["query"] = salted(hash_rows([out["query"]], [0]), seed).view(np.int64)  # Spark has no unsigned integers.
        refuse_long_queries(out["query"], roles.query)
    if roles.exposure or roles.offset:
        out["offset"] = _offsets(statistics, values, labels)
    if roles.teacher:
        out["teacher"] = teacher_scores(roles.teacher, batch[roles.teacher], statistics.target.task)
    out |= {name: batch[CARRIED + name] for name in roles.carried if CARRIED + name in batch.schema.names}
    return pa.table(out).filter(pa.array(~np.isnan(labels)))


def refuse_repeated_ids(table: pa.Table, name: str) -> None:
    counted = pc.value_counts(table["id"])
    for repeated in counted.filter(pc.greater(counted.field("counts"), 1)).field("values")[:1].to_pylist():
        raise InputError(
            f"Column {shown(name)}, set as columns.id, repeats the id {shown(repeated)}. "
            "Remove the repeats or, if several rows belong to one entity, set it as columns.group."
        )


def canonical_tables(
    files: Files, statistics: TableStatistics, seed: int, skipped: RowSet | None, piece: Piece
) -> Iterator[pa.Table]:
    """A piece's rows, without the events that are `skipped`."""
    for batch in read_roles(files, piece, statistics.roles, carried=True):
        table = canonical_table(batch, statistics, seed)
        yield table.filter(skipped.count(events_of(table)) == 0) if skipped else table
