"""The model for places where Python is not: ONNX and SQL."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from tnt.errors import InputError, require
from tnt.runtime import ownership, shards, storage

if TYPE_CHECKING:
    from tnt.model.model import Model


class Export(NamedTuple):
    # It takes the model, the path, and the SQL dialect and table, and returns what to tell the user.
    write: Callable[["Model", str, str, str], list[str]]
    signature: bytes  # A regular expression for how its file begins, by which an earlier export may be replaced.


def _write_onnx(model: "Model", out: str, dialect: str, table: str) -> list[str]:
    require("onnx", "Export to ONNX", "onnx")
    from tnt.export.onnx import to_onnx

    storage.write(out, to_onnx(model).SerializeToString())
    return [f"Wrote {out}"]


def _write_sql(model: "Model", out: str, dialect: str, table: str) -> list[str]:
    from tnt.export.sql import to_sql

    query, tables = to_sql(model, dialect, table)
    paths = {name: f"{out.rpartition('/')[0]}/{name}.parquet" for name in tables}
    for name, path in paths.items():
        shards.write_table(path, tables[name])
    storage.write(out, query.encode())
    return [f"Wrote {out}", *(f"Wrote {path}; the query reads it as the table {name}" for name, path in paths.items())]


# An ONNX file begins with its version and its producer's name.
EXPORTS = {"onnx": Export(_write_onnx, rb"\x08.\x12\x03tnt"), "sql": Export(_write_sql, rb"WITH tnt_")}


def export_model(model: "Model", to: str, out: str, dialect: str = "spark", table: str = "input") -> list[str]:
    """Write the files, and return what to tell the user."""
    model.parts.exact_explainer()  # This refuses every predictor but soft trees with gates on one column each.
    if model.parts.featurizer:
        raise InputError("A model of sequences cannot be exported, since its summaries are worked out in Python.")
    out = storage.absolute(out)
    ownership.require_replaceable(out, b"|".join(b"(?s:%b)" % each.signature for each in EXPORTS.values()))
    return EXPORTS[to].write(model, out, dialect, table)
