"""Writing tables a batch at a time. The output appears only once it is whole."""

import itertools
import re
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from tnt import storage
from tnt.errors import InputError, shown
from tnt.features.values import NUMBER, is_text, plain

Tables = Iterable[pa.Table | pa.RecordBatch]


def part_path(folder: str, number: int) -> str:
    return f"{folder}/part-{number:05d}.parquet"


def _is_one_file(out: str) -> bool:
    return out.lower().endswith((".csv", ".parquet"))


def check_destination(out: str) -> None:
    """A folder is replaced whole, so it may hold nothing but an earlier output."""
    found = storage.files(out)
    if _is_one_file(out):
        if storage.exists(out) and found != [out]:
            raise InputError(f"{out} is a folder. Choose another --out.")
    elif not all(re.fullmatch(r"/part-\d{5,}\.parquet", path[len(out) :]) for path in found):
        raise InputError(f"{out} holds other data. Give --out a new folder, or a name that ends in .csv or .parquet.")


def write_parquet(path: str, tables: Tables) -> int:
    """Returns the number of rows. With no tables there is no file."""
    tables, rows = iter(tables), 0
    for first in tables:
        with storage.create(path) as stream, pq.ParquetWriter(stream, first.schema, write_statistics=False) as writer:
            for table in itertools.chain([first], tables):
                if table.schema != first.schema:
                    name = next(a.name for a, b in zip(table.schema, first.schema, strict=True) if a != b)
                    raise InputError(f"Column {shown(name)} has different types in different files.")
                writer.write(table)
                rows += len(table)
    return rows


def _inert(text: pa.Array) -> pa.Array:
    """A spreadsheet would run a cell that starts like a formula. After an apostrophe it stays text."""
    is_formula = pc.and_not(
        pc.match_substring_regex(text, r"(?s)^\s*[=+@-]."),
        pc.match_substring_regex(pc.utf8_trim_whitespace(text), NUMBER, ignore_case=True),
    )
    return pc.if_else(is_formula, pc.utf8_replace_slice(text, 0, 0, "'"), text)


def _write_csv(path: str, tables: Tables) -> int:
    rows = 0
    with storage.create(path) as stream:
        for number, table in enumerate(tables):
            columns = [_inert(column) if is_text(column.type) else column for column in map(plain, table.columns)]
            for name, column in zip(table.schema.names, columns, strict=True):
                if pa.types.is_nested(column.type):
                    raise InputError(f"Column {shown(name)} is nested, which CSV cannot hold. End --out in .parquet.")
            names = _inert(pa.array(table.schema.names)).to_pylist()
            pyarrow.csv.write_csv(
                pa.table(columns, names), stream, pyarrow.csv.WriteOptions(include_header=number == 0)
            )
            rows += len(table)
    return rows


def write(out: str, tables: Tables, empty: pa.Table) -> int:
    """`empty` is written if there are no tables."""
    tables = iter(tables)
    tables = itertools.chain([next(tables, empty)], tables)
    if _is_one_file(out):
        return (_write_csv if out.lower().endswith(".csv") else write_parquet)(out, tables)
    earlier, rows = storage.files(out), write_parquet(part_path(out, 0), tables)
    for path in set(earlier) - {part_path(out, 0)}:
        storage.remove(path)
    return rows


def gather(parts: str, out: str, empty: pa.Table) -> None:
    """Make the Parquet files that tasks wrote in the folder `parts` the output, in their order."""
    paths = storage.files(parts)
    if _is_one_file(out) or not paths:
        files = (pq.ParquetFile(storage.open_file(path), pre_buffer=False) for path in paths)
        write(out, (batch for file in files for batch in file.iter_batches()), empty)
        return
    storage.remove(out)
    for path in paths:
        storage.move(path, out + path[len(parts) :])
