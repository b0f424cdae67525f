"""CSV and its kin, parsed by Arrow. Cells stay text, exactly as the file has them."""

import codecs
import contextlib
import csv
import io
import itertools
import re
import warnings
from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tnt import settings
from tnt.data import layouts
from tnt.data.csv_blocks import MAX_ROW_BYTES, Block, Cutter, Place, count_lines, line_start
from tnt.errors import InputError, InputWarning
from tnt.runtime.sources import Source

_HEAD_BYTES = 2**19
_HEAD_LINES = 200
# The comma comes last, and so loses a tie: files with other separators often hold commas too.
_SEPARATORS = (b"\t", b";", b"|", b",")
_QUOTED_CELL = re.compile(rb'(?<![^,;|\t\r\n ])"(?:(?:[^"]++|"")++|(?:[^"\\]++|\\["\\])++)"(?![^,;|\t\r\n ])')
_REST_OF_LINE = re.compile(rb"[^\r\n]*")
CRITEO_COLUMNS = ["label", *(f"I{i}" for i in range(1, 14)), *(f"C{i}" for i in range(1, 27))]


@dataclass(frozen=True)
class Layout:
    names: list[str]  # A column without a name has "".
    separator: str
    encoding: str = "utf-8"
    header_bytes: int = 0  # Of the text as UTF-8, up to the end of the header.
    notes: list[str] = field(default_factory=list)


CRITEO = Layout(CRITEO_COLUMNS, "\t")


class Span(NamedTuple):
    """Some of a file's blocks. It ends with the one that has been read up to the byte `stop`, or with the file."""

    start: Place
    stop: int | None


def compression(path: str) -> str | None:
    return {"gz": "gzip", "bz2": "bz2", "zst": "zstd"}.get(path.lower().rpartition(".")[2])


def open_text(source: Source, encoding: str) -> Any:
    """A stream of the file's text as UTF-8, unpacked if its name says so."""
    stream, codec = source.open(), compression(source.path)
    return pa.transcoding_input_stream(pa.CompressedInputStream(stream, codec) if codec else stream, encoding, "utf-8")


def first_place(stream: Any, layout: Layout) -> Place:
    """Read the stream up to its first row."""
    return Place(layout.header_bytes, layout.header_bytes, count_lines(stream.read(layout.header_bytes)) + 1)


def _parse(text: bytes, separator: str, width: int, on_ragged: Any) -> pa.Table:
    places = [str(i) for i in range(width)]
    return pyarrow.csv.read_csv(
        pa.py_buffer(text),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=places),
        pyarrow.csv.ParseOptions(delimiter=separator, invalid_row_handler=on_ragged),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(places, pa.large_string())),
    )


def _header(lines: list[bytes], separator: bytes) -> tuple[float, int]:
    """How well a separator fits the first lines, and which of them is then the header.

    Python's `csv.Sniffer` gives up on a table below a title, and knows of no header but on the first line.
    """
    rows = [line.split(separator) for line in lines]
    filled = [sum(bool(cell.strip(b' \t"')) for cell in cells) for cells in rows]
    widths = [len(cells) for cells, count in zip(rows, filled, strict=True) if count]
    if not widths:
        return -np.inf, 0
    # Of two widths that are equally common, the larger is the table's, and the smaller a title's.
    width, alike = max(Counter(widths).items(), key=lambda pair: pair[::-1])
    # The header is the first row with most of its cells filled. A title, or a row of group names, has few.
    most = max(count for cells, count in zip(rows, filled, strict=True) if len(cells) >= width - 1)
    at = next(i for i, cells in enumerate(rows) if filled[i] > most / 2 and len(cells) >= width - 1)
    ragged = sum(len(cells) != width for cells, count in zip(rows[at:], filled[at:], strict=True) if count)
    return (alike - 2 * ragged if width > 1 else -2 * len(lines) - (separator != b",")), at


def _head(source: Source, encoding: str) -> tuple[bytes, list[int], list[bytes]]:
    """A file's first bytes, the place in them where each of its first lines starts or the last ends, and those lines.

    In the lines, quoted cells are blanked out, so that the separators and line breaks in them do not count.
    """
    with open_text(source, encoding) as stream:
        head = stream.read(_HEAD_BYTES)
        # A wide table needs more, or its header would be all there is to go by.
        while count_lines(head) < 20 and len(head) < 64 * _HEAD_BYTES and (more := stream.read(len(head))):
            head += more
        is_whole = not stream.read(1)
    codecs.getincrementaldecoder("utf-8")().decode(head)  # This raises for another encoding, before any name is used.
    mark = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    lines = _QUOTED_CELL.sub(lambda cell: b"x" * len(cell[0]), head[mark:]).splitlines(keepends=True)
    lines = (lines if is_whole else lines[:-1] or lines)[:_HEAD_LINES]
    return head, list(itertools.accumulate(map(len, lines), initial=mark)), [line.rstrip(b"\r\n") for line in lines]


def find_layout(source: Source, config: settings.Input) -> Layout:
    path, (head, starts, lines) = source.path, _head(source, config.encoding)
    choices = [config.separator.encode()] if config.separator else _SEPARATORS
    separator = max(choices, key=lambda each: _header(lines, each)[0])
    fit, at = _header(lines, separator)
    if fit == -np.inf:
        raise InputError(f"{path} is empty.")
    if advice := layouts.other_format(lines, bool(config.separator) or separator in lines[at]):
        raise InputError(f"{path} {advice}")
    if config.header is False:  # A row may have few cells filled, and only a line of another width is a title.
        width = lines[at].count(separator)
        at = next(i for i, line in enumerate(lines) if line.count(separator) == width and line.strip())
    line, notes = count_lines(head, starts[at]) + 1, []
    names = _names(path, head[starts[at] : starts[at + 1]], separator, line)

    first_row, below = at + 1, b"".join(lines[at + 1 : at + 2]).split(separator)
    if config.header is False:
        names, first_row = [f"column_{i + 1}" for i in range(len(names))], at
    # A database's client underlines the names. One dash in each cell would be a row of missing values.
    if config.header is not False and all(re.fullmatch(rb' *"?[-+]{2,}"? *', cell) for cell in below):
        first_row += 1
    elif any(b"-" in cell for cell in below) and not b"".join(below).strip(b' \t"-'):
        dashed = count_lines(head, starts[at + 1]) + 1
        notes.append(f"Line {dashed} of {path} holds only dashes. If it is no row, remove it.")
    if config.header is None:
        rows = _parse(head[starts[first_row] : starts[-1]] + b"\n", separator.decode(), len(names), lambda _: "skip")
        if layouts.is_data(names, [[cell.strip() for cell in row.values()] for row in rows.to_pylist()]):
            raise InputError(
                f"{path} seems to have no header: line {line} looks like the rows below it. Set input.header=false to "
                "call the columns column_1, column_2 and so on, or input.header=true if that line does name them."
            )
    if any(each.strip(separator + b' \t"') for each in lines[:at]):
        notes.append(f"{path}: the table starts on line {line}; the lines above it are taken as a title.")
    return Layout(names, separator.decode(), config.encoding, starts[first_row], notes)


def _names(path: str, header: bytes, separator: bytes, line: int) -> list[str]:
    text = b"".join(block.text for block, _ in Cutter(path, separator).blocks(io.BytesIO(header), Place(0, 0, line)))
    options = pyarrow.csv.ReadOptions(use_threads=False, block_size=len(text) + 1)
    table = pyarrow.csv.read_csv(pa.py_buffer(text), options, pyarrow.csv.ParseOptions(delimiter=separator.decode()))
    return [name.strip() for name in table.column_names]


def _rows(path: str, layout: Layout, block: Block) -> pa.Table:
    ragged = []

    def on_ragged(row: Any) -> str:
        if not row.text.strip(f" \t{layout.separator}"):
            return "skip"
        ragged.append(row)
        return "error"

    try:
        return _parse(block.text, layout.separator, len(layout.names), on_ragged)
    except pa.ArrowInvalid:
        block.text.decode()  # This raises if the cause is the encoding.
        if not ragged:
            raise
        raise InputError(
            f"Line {block.line_of(re.escape(ragged[0].text.encode()))} of {path} has {ragged[0].actual_columns} "
            f"fields, where {len(layout.names)} were expected. Correct or remove that line."
        ) from None


def _refuse_swallowed_rows(path: str, layout: Layout, block: Block, table: pa.Table) -> None:
    """Two stray quotes in one column make a well-formed cell of the rows between them. `table` is the block, parsed."""
    separator, text, columns = layout.separator.encode(), block.source, list[list[str]]()
    for start, stop in block.long_cells if len(layout.names) > 1 else ():
        before = _QUOTED_CELL.sub(b"x", text[line_start(text, start) : start])
        after = _QUOTED_CELL.sub(b"x", _REST_OF_LINE.match(text, stop)[0])  # type: ignore[index]
        lines = [line.split(separator) for line in (before + text[start + 1 : stop - 1] + after).splitlines()]
        lines = [cells for cells in lines if any(cell.strip() for cell in cells)]
        if len(lines) < 2 or {len(lines[0]), len(lines[-1])} != {len(layout.names)}:
            continue
        columns = columns or [column[:1000].to_pylist() for column in table.columns]
        sample = [[cell.decode() for cell in cells] for cells in lines[:1000]]
        if layouts.look_like_rows(sample, columns, before.count(separator)):
            raise InputError(
                f"Line {block.line_at(start)} of {path} opens a quote, and the {len(lines):,} lines up to the next one "
                "look like rows, which would become one cell. Remove the stray quotes. If it is one cell, use Parquet."
            )


def line_of_row(path: str, layout: Layout, row: int) -> int:
    """The line on which a row ends. Rows are counted from 0, without those that have no cell filled."""
    with open_text(Source(path), layout.encoding) as stream:
        above = count_lines(stream.read(layout.header_bytes))
        csv.field_size_limit(MAX_ROW_BYTES)
        rows = csv.reader(io.TextIOWrapper(stream, "utf-8", newline=""), delimiter=layout.separator)
        next(itertools.islice((cells for cells in rows if "".join(cells).strip()), row, None), None)
        return above + rows.line_num


def _is_filled(table: pa.Table) -> np.ndarray:
    filled = np.zeros(len(table), bool)
    for column in table.columns:
        filled |= pc.not_equal(pc.utf8_trim_whitespace(column), "").to_numpy()
        if filled.all():
            break
    return filled


def _blocks(source: Source, layout: Layout, span: Span | None) -> Generator[tuple[Block, bool], None, None]:
    """The blocks from the span's start to the file's end, and whether each is the span's last or lies beyond it."""
    with open_text(source, layout.encoding) as stream:
        if span:
            stream.seek(span.start.row)
        at, stop = span or (first_place(stream, layout), None)
        for block, after in Cutter(source.path, layout.separator.encode()).blocks(stream, at, len(layout.names)):
            yield block, stop is not None and after.read >= stop


def read(source: Source, layout: Layout, wanted: list[str], empty_rows: bool, span: Span | None) -> Iterator[pa.Table]:
    """The wanted columns. An empty line is never a row.

    A row of separators alone is left out, unless `empty_rows` asks for it. It then stands for a row with every cell
    missing, but not below the last filled row, where spreadsheets leave many.
    """
    places = {name: str(i) for i, name in enumerate(layout.names)}
    separator = re.escape(layout.separator.encode())
    empty_line = rb'[ "]*(?:%b[ "]*){%d}' % (separator, len(layout.names) - 1) if len(layout.names) > 1 else rb'[ "]+'
    path, first_empty, empties, waiting = source.path, 0, 0, 0

    def missing_rows() -> pa.Table:
        return pa.table([pa.nulls(waiting, pa.large_string())] * len(wanted), wanted)

    with contextlib.closing(_blocks(source, layout, span)) as blocks:
        for block, is_last in blocks:
            if block.text:
                table = _rows(path, layout, block)
                _refuse_swallowed_rows(path, layout, block, table)
                filled = _is_filled(table)
                table = table.select([places[name] for name in wanted]).rename_columns(wanted)
                if filled.all() and not waiting:
                    yield table
                elif not empty_rows:
                    yield table.filter(filled)
                else:
                    first_empty, empties = first_empty or block.line_of(empty_line), empties + int((~filled).sum())
                    end = int(np.flatnonzero(filled)[-1]) + 1 if filled.any() else 0
                    if end:
                        yield from (missing_rows(), table[:end])
                    waiting = len(table) - end + (0 if end else waiting)
            if is_last:
                break
        # Only the rest of the file can say whether the empty rows at a span's end are the file's last.
        if waiting and any(_is_filled(_rows(path, layout, block)).any() for block, _ in blocks if block.text):
            yield missing_rows()
            waiting = 0
    if empties:
        warnings.warn(
            f"Line {first_empty} of {path} has no cell filled. Of {empties:,} such rows, {empties - waiting:,} are "
            f"scored with every value missing, and {waiting:,} at the end of the file are left out.",
            InputWarning,
            stacklevel=1,
        )
