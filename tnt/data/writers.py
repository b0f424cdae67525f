"""Writing tables a batch at a time. The output appears only once it is whole."""

import contextlib
import hashlib
import itertools
import uuid
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from tnt.data.destinations import MARK, earlier_parts, is_one_file, mark_for, record_path
from tnt.errors import InputError, StoreError, shown
from tnt.features.values import NUMBER, is_text, plain
from tnt.runtime import storage
from tnt.runtime.sources import ParquetSource, Source

Tables = Iterable[pa.Table | pa.RecordBatch]


def part_path(folder: str, number: int) -> str:
    return f"{folder}/part-{number:05d}.parquet"


def _conformed(table: pa.Table | pa.RecordBatch, schema: pa.Schema) -> pa.Table:
    """A column with no value in one file has no type there, and takes that of the first file."""
    for found, wanted in zip(table.schema, schema, strict=True):
        if found.type not in (wanted.type, pa.null()):
            raise InputError(f"Column {shown(found.name)} has different types in different files.")
    return pa.table(table.columns, schema.names).cast(schema)


def write_parquet(path: str, tables: Tables) -> int:
    """Returns the number of rows. With no tables there is no file."""
    tables, rows = iter(tables), 0
    for first in tables:
        marked = first.schema.with_metadata({MARK: mark_for(first.schema.names)})
        with storage.create(path) as stream, pq.ParquetWriter(stream, marked, write_statistics=False) as writer:
            for table in itertools.chain([first], tables):
                writer.write(table if table.schema == first.schema else _conformed(table, first.schema))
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
    rows, digest, record = 0, hashlib.sha256(), record_path(path)
    with storage.create(path) as stream:
        for number, table in enumerate(tables):
            columns = [_inert(column) if is_text(column.type) else column for column in map(plain, table.columns)]
            for name, column in zip(table.schema.names, columns, strict=True):
                if pa.types.is_nested(column.type):
                    raise InputError(f"Column {shown(name)} is nested, which CSV cannot hold. End --out in .parquet.")
            names = _inert(pa.array(table.schema.names)).to_pylist()
            text = pa.BufferOutputStream()
            pyarrow.csv.write_csv(pa.table(columns, names), text, pyarrow.csv.WriteOptions(include_header=number == 0))
            stream.write(block := text.getvalue())
            digest.update(block)
            rows += len(table)
        # The record holds for the old file too, which stays if this process is killed before the new one is there.
        earlier = storage.read(record).split()[-3:] if storage.is_file(record) else []
        storage.write(record, b"\n".join([*earlier, digest.hexdigest().encode()]))
    return rows


def write(out: str, tables: Tables, empty: pa.Table) -> int:
    """`empty` is written if there are no tables."""
    tables = iter(tables)
    tables = itertools.chain([next(tables, empty)], tables)
    if is_one_file(out):
        return (_write_csv if out.lower().endswith(".csv") else write_parquet)(out, tables)
    earlier, rows = earlier_parts(out), write_parquet(part_path(out, 0), tables)
    for path in set(earlier) - {part_path(out, 0)}:
        storage.remove(path)
    return rows


def unshared(out: str) -> InputError:
    return InputError(f"The executors and the driver do not share {out}. Put --out on storage that every node sees.")


def gather(parts: str, out: str, empty: pa.Table, rows: int) -> None:
    """Make the Parquet files that tasks wrote in the folder `parts` the output, in their order.

    The tasks were given `rows` rows. If the files that can be seen here hold any other number, nothing is published.
    """
    paths = earlier_parts(parts)
    if (found := sum(map(_row_count, paths))) != rows:
        raise InputError(f"Only {found:,} of {rows:,} rows arrived, so none were published. {unshared(out)}")
    if is_one_file(out) or not paths:
        write(out, (batch for path in paths for batch in _batches(path)), empty)
        return
    _replace_parts(paths, out)


def _batches(path: str) -> Iterator[pa.RecordBatch]:
    with ParquetSource(Source(path)) as file:
        for group in range(file.num_row_groups):
            file.fetch(file.schema_arrow.names, [group])
            yield from file.iter_batches(row_groups=[group], use_threads=False)


def _replace_parts(paths: list[str], out: str) -> None:
    """No store can swap several files at once. So the old ones go only when all new ones are in place beside them."""
    earlier = earlier_parts(out)
    ending = f"-{uuid.uuid4().hex[:8]}.parquet" if earlier else ".parquet"
    targets = [f"{out}/{path.rpartition('/')[2].removesuffix('.parquet')}{ending}" for path in paths]
    try:
        for path, target in zip(paths, targets, strict=True):
            storage.move(path, target)
    except BaseException:
        for target in targets:
            with contextlib.suppress(OSError, StoreError):
                storage.remove(target)
        raise
    for path in earlier:
        storage.remove(path)


def _row_count(path: str) -> int:
    with storage.open_file(path) as stream:
        return int(pq.read_metadata(stream).num_rows)
