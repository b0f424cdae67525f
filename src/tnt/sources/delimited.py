"""CSV and its kin. Cells stay text: the rule for types reads them later."""

import csv
import io
import itertools
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.csv

from tnt import settings, storage
from tnt.errors import InputError
from tnt.features.values import NUMBER
from tnt.sources.spelling import Rewrite, rewrites

_HEAD_CHARACTERS = 2**19
CRITEO_COLUMNS = ["label", *(f"I{i}" for i in range(1, 14)), *(f"C{i}" for i in range(1, 27))]


@dataclass(frozen=True)
class Layout:
    names: list[str]  # "" for a column that has none
    separator: str
    encoding: str = "utf-8"
    skipped_lines: int = 0  # up to and including the header
    padded_quotes: bool = False
    notes: list[str] = field(default_factory=list)
    sample: dict[str, list[str]] = field(default_factory=dict)


CRITEO = Layout(CRITEO_COLUMNS, "\t")


def open_stream(path: str) -> pa.NativeFile:
    system, inner = storage.locate(path)
    codec = {"gz": "gzip", "bz2": "bz2", "zst": "zstd"}.get(path.lower().rpartition(".")[2])
    return system.open_input_stream(inner, compression=codec)


def _open_text(path: str, encoding: str) -> io.TextIOWrapper:
    return io.TextIOWrapper(open_stream(path), "utf-8-sig" if encoding == "utf-8" else encoding, newline="")


def _sniff_separator(lines: list[str]) -> str:
    import duckdb

    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".csv") as head, duckdb.connect() as database:
        head.writelines(line.rstrip("\r\n") + "\n" for line in lines[:2000] if line.strip())
        head.flush()
        query = "SELECT Delimiter FROM sniff_csv(?, all_varchar = true, ignore_errors = true, strict_mode = false)"
        try:
            return str(database.execute(query, [head.name]).fetchall()[0][0])
        except duckdb.Error:
            raise InputError("Cannot tell what separates the columns. Set input.separator.") from None


def find_layout(path: str, config: settings.Input) -> Layout:
    with _open_text(path, config.encoding) as stream:
        lines = stream.readlines(_HEAD_CHARACTERS)
        lines += itertools.islice(stream, max(0, 20 - len(lines)))
    if not any(line.strip() for line in lines):
        raise InputError(f"{path} is empty.")
    separator = config.separator or _sniff_separator(lines)
    csv.field_size_limit(2**30)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    records = [(reader.line_num, cells) for cells in reader if any(cell.strip() for cell in cells)]
    if not records:
        raise InputError(f"{path} is empty.")
    width = Counter(len(cells) for _, cells in records).most_common(1)[0][0]
    # The header is the first record with most of its cells filled; a title or a row of group names has few.
    filled = [sum(bool(cell.strip()) for cell in cells) for _, cells in records[:100]]
    at = next(i for i, count in enumerate(filled) if count > max(filled) / 2 and len(records[i][1]) >= width - 1)
    end, names = records[at][0], [cell.strip() for cell in records[at][1]]
    if all(re.match(NUMBER, name) for name in names if name) and any("." in name for name in names):
        raise InputError(f"{path} has no header: its first row holds numbers. Add a row of column names.")
    body = [cells for _, cells in records[at + 1 :] if len(cells) == len(names)]
    return Layout(
        names=names,
        separator=separator,
        encoding=config.encoding,
        skipped_lines=end,
        padded_quotes=any(f'{separator} "' in line for line in lines),
        notes=[f"{path}: the header is on line {end}; the lines above it are taken as a title."] if at else [],
        sample={name: [cells[i] for cells in body] for i, name in enumerate(names) if name},
    )


def _records(path: str, layout: Layout) -> Iterator[list[str]]:
    """Python's reader: slower than Arrow's, but it counts lines and allows a space before a quote."""
    with _open_text(path, layout.encoding) as stream:
        lines = itertools.islice(stream, layout.skipped_lines, None)
        reader = csv.reader(lines, delimiter=layout.separator, skipinitialspace=True)
        for cells in reader:
            if len(cells) == len(layout.names):
                yield cells
            elif any(cell.strip() for cell in cells):
                raise InputError(
                    f"Line {layout.skipped_lines + reader.line_num} of {path} has {len(cells)} fields, "
                    f"where {len(layout.names)} were expected. Correct or remove that line."
                )


def _raw_batches(path: str, layout: Layout) -> Iterator[pa.RecordBatch]:
    places = [str(i) for i in range(len(layout.names))]
    if layout.padded_quotes:
        records = _records(path, layout)
        while rows := list(itertools.islice(records, 20_000)):
            yield pa.record_batch([pa.array(cells, pa.large_string()) for cells in zip(*rows, strict=True)], places)
        return
    try:
        with open_stream(path) as stream:
            yield from pyarrow.csv.open_csv(
                stream,
                pyarrow.csv.ReadOptions(
                    use_threads=False,
                    block_size=2**22,
                    skip_rows=layout.skipped_lines,
                    column_names=places,
                    encoding=layout.encoding,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=layout.separator,
                    newlines_in_values=True,
                    invalid_row_handler=lambda row: "error" if row.text.strip(f" \t{layout.separator}") else "skip",
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(places, pa.large_string())),
            )
    except pa.ArrowInvalid:
        if sum(1 for _ in _records(path, layout)):  # raises for a ragged line, whose number Arrow does not know
            raise


def read(path: str, layout: Layout, config: settings.Input, wanted: list[str]) -> Iterator[pa.RecordBatch]:
    """The wanted columns. Rows with no cell filled are not rows."""
    import pyarrow.compute as pc

    sample = {name: cells for name, cells in layout.sample.items() if name in wanted}
    rewrite: dict[str, Rewrite] = rewrites(sample, config, layout.separator)
    places = {name: i for i, name in enumerate(layout.names)}
    for batch in _raw_batches(path, layout):
        filled = pa.repeat(False, len(batch))
        for column in batch.columns:
            filled = pc.or_(filled, pc.not_equal(pc.utf8_trim_whitespace(column), ""))
            if filled.false_count == 0:
                break
        batch = batch.filter(filled) if filled.false_count else batch
        columns = [batch.column(places[name]) for name in wanted]
        yield pa.record_batch(
            [
                rewrite[name](column) if name in rewrite else column
                for name, column in zip(wanted, columns, strict=True)
            ],
            wanted,
        )
