"""A points table as a query that a reviewer can read beside it."""

import numpy as np
import pyarrow as pa

from tnt.export import spellings
from tnt.export.dialects import chained, double
from tnt.export.sql_query import Query
from tnt.features.vocabulary import UNSEEN
from tnt.glassbox.bands import Bands
from tnt.glassbox.points import PointsTable
from tnt.model.parts import Parts


def _band(query: Query, bands: Bands) -> str:
    """The number of a row's band, as `Bands.of_rows` gives it."""
    column = query.parts.encoder.columns[bands.column]
    if column.kind == "category":
        known = spellings.of_category(query.parts, bands.column).items()
        named = {query.sql.text(text): slot for text, slot in known if slot < len(bands.names) and "\0" not in text}
        cases = "".join(f"\n    WHEN {text} THEN {slot}" for text, slot in named.items())
        return f"CASE {query.inputs.cell(bands.column)}{cases}\n    ELSE {UNSEEN} END"
    value = query.inputs.number(bands.column)
    tests = {"IS NULL": len(bands.names) - 1}
    tests |= {f"= {double(code)}": band for band, code in enumerate(column.special, len(bands.edges) + 1)}
    tests |= {f"<= {double(edge)}": band for band, edge in enumerate(bands.edges)}
    cases = "".join(f"\n    WHEN {value} {test} THEN {band}" for test, band in tests.items())
    return f"CASE{cases}\n    ELSE {len(bands.edges)} END"


def points_to_sql(parts: Parts, points: PointsTable, dialect: str, table: str) -> tuple[str, dict[str, pa.Table]]:
    """The query, and the tables of items that it reads."""
    query = Query(parts, dialect, table)
    for i, own in points.bands.items():
        query.keep(_band(query, own), f"tnt_band_{i}")
    addends = [str(points.points[()])]
    for columns, values in ((columns, values) for columns, values in points.points.items() if columns and values.any()):
        key = f"tnt_band_{columns[-1]}"
        key = f"tnt_band_{columns[0]} * {values.shape[1]} + {key}" if len(columns) == 2 else key
        cases = " ".join(f"WHEN {place} THEN {values.flat[place]}" for place in np.flatnonzero(values))
        addends.append(f"CASE {key} {cases} ELSE 0 END")
    return query.text([], {"points": chained("\n    + ", addends)}), query.inputs.tables.files
