"""JSON with one object a line, read in batches.

Arrow's reader makes a column of every key at every depth, which for a map with ever new keys takes quadratic memory.
It rounds an id of 2**63 + 1 to a float, turns text such as "2023-06-02" into a time, and refuses a "?" among numbers.
So Python's `json` decodes the lines one by one, and only the wanted values are kept.
"""

import codecs
import io
import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from tnt.data.csv_blocks import MAX_ROW_BYTES
from tnt.data.delimited import open_text
from tnt.errors import InputError, shown
from tnt.runtime.sources import Source

NESTED = pa.struct([])  # Stands for the type of a column of lists or objects, until that column is asked for.
_BATCH_BYTES, _BATCH_COLUMNS = 8 * 2**20, 500  # So many bytes for each so many columns.
_MOST_KEYS, _MOST_DEPTH = 200, 32  # Within the cells of one column.
_EXACT_IN_FLOAT = 2**53


def _objects(source: Source, encoding: str) -> Iterator[tuple[dict[str, Any], int]]:
    """Each object, with the length of its line."""
    with io.BufferedReader(open_text(source, encoding), 2**20) as stream:
        for number, line in enumerate(iter(lambda: stream.readline(MAX_ROW_BYTES + 1), b""), 1):
            if len(line) > MAX_ROW_BYTES:
                raise InputError(
                    f"Line {number} of {source.path} is longer than the limit of {MAX_ROW_BYTES // 2**20} MB. "
                    "Shorten its cells, and write one object a line."
                )
            if not (text := line.removeprefix(codecs.BOM_UTF8).decode().strip()):
                continue
            try:
                found = json.loads(text)
            except ValueError:
                found = None
            except RecursionError:
                raise InputError(
                    f"Line {number} of {source.path} has over {_MOST_DEPTH} levels nested in a cell, "
                    "which is the limit. Turn that cell into plain columns."
                ) from None
            if not isinstance(found, dict):
                raise InputError(
                    f"Line {number} of {source.path} is not a whole JSON object. Correct that line. "
                    "TNT reads one object a line, as pandas writes with orient='records' and lines=True."
                )
            yield found, len(line)


def _column_type(kinds: set[type], least: int, greatest: int) -> pa.DataType:
    """Text is the type for whatever no other can hold exactly."""
    if kinds & {list, dict}:
        return NESTED
    if kinds == {bool}:
        return pa.bool_()
    if kinds == {int} and least >= -(2**63) and greatest < 2**63:
        return pa.int64()
    if float in kinds and kinds <= {int, float} and max(-least, greatest) <= _EXACT_IN_FLOAT:
        return pa.float64()
    return pa.large_string() if kinds else pa.null()


def schema(source: Source, encoding: str) -> pa.Schema:
    """A key may first appear on any line, so this reads the whole file."""
    kinds: dict[str, set[type]] = defaultdict(set)
    ends: dict[str, tuple[int, int]] = {}
    for row, _ in _objects(source, encoding):
        for key, value in row.items():
            kinds[key].add(kind := type(value))
            if kind is int and abs(value) > _EXACT_IN_FLOAT:
                least, greatest = ends.get(key, (0, 0))
                ends[key] = min(least, value), max(greatest, value)
    return pa.schema({key: _column_type(found - {type(None)}, *ends.get(key, (0, 0))) for key, found in kinds.items()})


def _cells(source: Source, encoding: str, names: list[str]) -> Iterator[list[list[Any]]]:
    """Batches of rows of the named values. An absent key is a missing value."""
    rows, size = [], 0
    for row, length in _objects(source, encoding):
        rows.append([*map(row.get, names)])
        if (size := size + length + 8 * len(names)) >= _BATCH_BYTES * max(len(names) / _BATCH_COLUMNS, 1):
            yield rows
            rows, size = [], 0
    if rows:
        yield rows


def _nested_type(source: Source, encoding: str, name: str) -> pa.DataType:
    keys: set[tuple[str, ...]] = set()

    def check(value: Any, place: tuple[str, ...]) -> None:
        """Arrow gives every key a column as long as the table, and Parquet cannot be read back past some depth."""
        keys.add(place)
        if len(keys) > _MOST_KEYS or len(place) > _MOST_DEPTH:
            what = f"over {_MOST_KEYS} different keys" if len(keys) > _MOST_KEYS else f"over {_MOST_DEPTH} levels"
            raise InputError(
                f"Column {shown(name)} of {source.path} has {what} nested in its cells, which is the limit. "
                "Turn it into a list of items or into plain columns, or list it in columns.ignore."
            )
        for key, inner in value.items() if isinstance(value, dict) else (("", each) for each in value):
            if isinstance(inner, dict | list):
                check(inner, (*place, key))
            elif key:
                check((), (*place, key))

    def schema_of(rows: list[list[Any]]) -> pa.Schema:
        for (cell,) in rows:
            check(cell if isinstance(cell, dict | list) else (), ())
        return pa.table({name: [row[0] for row in rows]}).schema

    try:
        found = map(schema_of, _cells(source, encoding, [name]))
        return pa.unify_schemas(list(found), promote_options="permissive").field(name).type
    except (pa.ArrowException, OverflowError):
        raise InputError(f"Column {shown(name)} of {source.path} mixes lists or objects with other values.") from None


def read(source: Source, encoding: str, fields: list[pa.Field]) -> Iterator[pa.Table]:
    names = [each.name for each in fields]
    types = [_nested_type(source, encoding, each.name) if each.type == NESTED else each.type for each in fields]

    def column(cells: tuple[Any, ...], dtype: pa.DataType) -> pa.Array:
        if dtype == pa.large_string():
            return pa.array([cell if cell is None or type(cell) is str else json.dumps(cell) for cell in cells], dtype)
        return pa.array(cells, dtype)

    for rows in _cells(source, encoding, names):
        yield pa.table(list(map(column, zip(*rows, strict=True), types)), names)
