"""The model for places where Python is not: ONNX and SQL."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

from tnt.data import destinations, writers
from tnt.errors import InputError, require, shown
from tnt.runtime import ownership, shards, storage

if TYPE_CHECKING:
    from tnt.model.model import Model
    from tnt.model.parts import Parts
    from tnt.model.points import PointsTable


class Options(NamedTuple):
    """What a query is to be like."""

    dialect: str = "spark"
    table: str = "input"
    reasons: int = 0


class Export(NamedTuple):
    write: Callable[["Model", str, Options], list[str]]  # It takes the model and the path, and returns what to say.
    signature: bytes  # A regular expression for how its file begins, by which an earlier export may be replaced.


def _write_onnx(model: "Model", out: str, options: Options) -> list[str]:
    require("onnx", "Export to ONNX", "onnx")
    from tnt.export.onnx import to_onnx

    if options.reasons:
        raise InputError("An ONNX graph cannot give --reasons. Export to SQL, or use tnt score.")
    storage.write(out, to_onnx(model).SerializeToString())
    return [f"Wrote {out}"]


def _write_sql(model: "Model", out: str, options: Options) -> list[str]:
    from tnt.export.sql import to_sql

    query, tables = to_sql(model, *options)
    paths = {name: f"{out.rpartition('/')[0]}/{name}.parquet" for name in tables}
    for name, path in paths.items():
        shards.write_table(path, tables[name])
    storage.write(out, query.encode())
    return [f"Wrote {out}", *(f"Wrote {path}; the query reads it as the table {name}" for name, path in paths.items())]


# An ONNX file begins with its version and its producer's name.
EXPORTS = {"onnx": Export(_write_onnx, rb"\x08.\x12\x03tnt"), "sql": Export(_write_sql, rb"WITH tnt_")}


def _refuse_python_only(parts: "Parts") -> None:
    parts.exact_explainer()  # This refuses every predictor but soft trees with gates on one column each.
    if parts.featurizer:
        raise InputError("A model of sequences cannot be exported, since its summaries are worked out in Python.")
    for column in (column for column in parts.encoder.columns if column.is_bag):
        raise InputError(
            f"The {column.kind} column {shown(column.name)} cannot be exported, since its items are read in Python. "
            "Score with tnt score, or train with it in columns.ignore."
        )


def export_model(
    model: "Model", to: str, out: str, dialect: str = "spark", table: str = "input", reasons: int = 0
) -> list[str]:
    """Write the files, and return what to tell the user."""
    _refuse_python_only(model.parts)
    out = storage.absolute(out)
    ownership.require_replaceable(out, b"|".join(b"(?s:%b)" % each.signature for each in EXPORTS.values()))
    return EXPORTS[to].write(model, out, Options(dialect, table, reasons))


def export_points(
    points: "PointsTable", out: str, dialect: str = "spark", table: str = "input", overwrite: bool = False
) -> None:
    """As a CSV for people, or as a query that adds the column `points`."""
    from tnt.export.sql_points import points_to_sql

    out = storage.absolute(out)
    if not out.lower().endswith((".csv", ".sql")):
        raise InputError("A points table is written as CSV or as SQL. End --out in .csv or .sql.")
    if not (overwrite or (out.lower().endswith(".sql") and ownership.is_replaceable(out, EXPORTS["sql"].signature))):
        destinations.require_replaceable(out)
    if out.lower().endswith(".csv"):
        rows = pa.Table.from_pandas(points.table(), preserve_index=False)
        writers.write(out, [rows], rows)
    else:
        _refuse_python_only(points.parts)
        storage.write(out, points_to_sql(points, dialect, table).encode())
