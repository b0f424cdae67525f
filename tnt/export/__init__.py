"""The model for places where Python is not: ONNX and SQL."""

from typing import TYPE_CHECKING

from tnt.errors import InputError, require
from tnt.runtime import ownership, storage

if TYPE_CHECKING:
    from tnt.model.model import Model

# An ONNX file begins with its version and its producer's name.
_SIGNATURE = rb"(?s)\x08.\x12\x03tnt|WITH tnt_"


def export_model(model: "Model", to: str, out: str, dialect: str, table: str) -> list[str]:
    """Write the files, and return what to tell the user."""
    out = storage.absolute(out)
    if model._explainer and model._front:  # the first refuses every predictor but one-column soft trees
        raise InputError("A model of sequences cannot be exported, since its summaries are worked out in Python.")
    ownership.require_replaceable(out, _SIGNATURE)
    if to == "onnx":
        require("onnx", "Export to ONNX", "onnx")
        from tnt.export.onnx import to_onnx

        storage.write(out, to_onnx(model).SerializeToString())
        return [f"Wrote {out}"]
    from tnt.export.sql import to_sql
    from tnt.runtime import shards

    query, tables = to_sql(model, dialect, table)
    paths = {name: f"{out.rpartition('/')[0]}/{name}.parquet" for name in tables}
    for name, path in paths.items():
        shards.write_table(path, tables[name])
    storage.write(out, query.encode())
    return [f"Wrote {out}", *(f"Wrote {path}; the query reads it as the table {name}" for name, path in paths.items())]
