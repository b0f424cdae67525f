"""The model for places where Python is not: ONNX and SQL."""

from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa

from tnt.data import destinations, writers
from tnt.errors import InputError, require
from tnt.export.sql import to_sql
from tnt.export.sql_points import points_to_sql
from tnt.glassbox.points import PointsTable
from tnt.model.model import Model
from tnt.model.parts import Parts
from tnt.runtime import ownership, shards, storage


class Options(NamedTuple):
    """What a query is to be like."""

    dialect: str = "spark"
    table: str = "input"
    reasons: int = 0


class Export(NamedTuple):
    write: Callable[[Model, str, Options], list[str]]  # It takes the model and the path, and returns what to say.
    signature: bytes  # A regular expression for how its file begins, by which an earlier export may be replaced.


def _write_onnx(model: Model, out: str, options: Options) -> list[str]:
    require("onnx", "Export to ONNX", "onnx")
    from tnt.export.onnx import to_onnx

    if options.reasons:
        raise InputError("An ONNX graph cannot give --reasons. Export to SQL, or use tnt score.")
    storage.write(out, to_onnx(model).SerializeToString())
    return [f"Wrote {out}"]


def _write_query(out: str, query: str, tables: dict[str, pa.Table]) -> list[str]:
    paths = {name: f"{out.rpartition('/')[0]}/{name}.parquet" for name in tables}
    for name, path in paths.items():
        shards.write_table(path, tables[name])
    storage.write(out, query.encode())
    return [f"Wrote {out}", *(f"Wrote {path}; the query reads it as the table {name}" for name, path in paths.items())]


def _write_sql(model: Model, out: str, options: Options) -> list[str]:
    return _write_query(out, *to_sql(model, *options))


# An ONNX file begins with its version and its producer's name.
EXPORTS = {"onnx": Export(_write_onnx, rb"\x08.\x12\x03tnt"), "sql": Export(_write_sql, rb"WITH tnt_")}


def _refuse_python_only(parts: Parts) -> None:
    parts.exact_explainer()  # This refuses every predictor but an additive one.
    if parts.featurizer:
        raise InputError("A model of sequences cannot be exported, since its summaries are worked out in Python.")


def export_model(
    model: Model, to: str, out: str, dialect: str = "spark", table: str = "input", reasons: int = 0
) -> list[str]:
    """Write the files, and return what to tell the user."""
    _refuse_python_only(model.parts)
    out = storage.absolute(out)
    ownership.require_replaceable(out, b"|".join(b"(?s:%b)" % each.signature for each in EXPORTS.values()))
    return EXPORTS[to].write(model, out, Options(dialect, table, reasons))


def export_points(
    parts: Parts, points: PointsTable, out: str, dialect: str = "spark", table: str = "input", overwrite: bool = False
) -> list[str]:
    """As a CSV for people, or as a query that adds the column `points`. Returns what to tell the user."""
    out = storage.absolute(out)
    if not out.lower().endswith((".csv", ".sql")):
        raise InputError("A points table is written as CSV or as SQL. End --out in .csv or .sql.")
    if not (overwrite or (out.lower().endswith(".sql") and ownership.is_replaceable(out, EXPORTS["sql"].signature))):
        destinations.require_replaceable(out)
    if out.lower().endswith(".csv"):
        rows = pa.Table.from_pandas(points.table(), preserve_index=False)
        writers.write(out, [rows], rows)
        return [f"Wrote {out}"]
    _refuse_python_only(parts)
    return _write_query(out, *points_to_sql(parts, points, dialect, table))
