"""Cutting CSV text into blocks of whole rows, with their quotes checked and spelled as Arrow expects them.

Arrow parses every cell, but by itself it would misread these without a word, and its errors name no line:

- `"a` with no closing quote takes in all the rows below it.
- `1, "a"` keeps the quotes, because of the space before them.
- `"a\\"b"`, as Spark writes it, needs an escape character, which then turns an unquoted `C:\\tmp` into `C:tmp`.

Python's own reader has the last fault too, and pandas fills a row that is too short with missing values.
"""

import contextlib
import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tnt.errors import InputError

MAX_ROW_BYTES = 16 * 2**20
# A block has this many bytes for each so many columns, since every column of every block has a cost of its own.
_BLOCK_BYTES, _BLOCK_COLUMNS = 4 * 2**20, 500
_MOST_GUESSES = 50
_SPARKS_NAME = re.compile(r"/part-\d+-[^/]*[.-]c\d{3}\.csv[^/]*$")
# A quoted cell up to its closing quote. Usually a quote in it is doubled. Spark writes \" for one, and \\ for \.
_READINGS = {"usual": r'"(?:[^"]++|"")*+', "escaped": r'"(?:[^"\\]++|\\["\\])*+'}
_ESCAPE = re.compile(rb'\\(["\\])')


def count_lines(text: bytes, stop: int | None = None) -> int:
    """The line breaks before `stop`, in any of their three spellings."""
    feeds = text.count(b"\n", 0, stop)
    return feeds + text.count(b"\r", 0, stop) - text.count(b"\r\n", 0, stop) if b"\r" in text else feeds


def line_start(text: bytes, place: int) -> int:
    return 1 + max(text.rfind(b"\n", 0, place), text.rfind(b"\r", 0, place))


def _last_line_start(text: bytes) -> int:
    """A carriage return at the very end may be the first half of a line break."""
    return line_start(text, len(text) - text.endswith(b"\r"))


def block_bytes(columns: int) -> int:
    return _BLOCK_BYTES * math.ceil(columns / _BLOCK_COLUMNS)


class Place(NamedTuple):
    """All that a cutter knows between two blocks. From here, another one would cut the very same blocks."""

    row: int  # The byte at which the next block's first row starts.
    read: int  # The byte up to which the text has been looked at. That row does not end before it.
    line: int
    is_escaped: bool = False  # Whether the text so far has shown a need for Spark's reading.


@dataclass(frozen=True)
class Block:
    text: bytes  # For Arrow.
    source: bytes  # The same lines as the file has them.
    first_line: int
    long_cells: list[tuple[int, int]]  # Where in `source` each quoted cell that holds a line break starts and ends.

    def line_at(self, place: int) -> int:
        """`place` is in `source`."""
        return self.first_line + count_lines(self.source, place)

    def line_of(self, row: bytes) -> int:
        """The first line of `text` that the regular expression `row` matches from end to end."""
        found = re.search(rb"(?<![^\r\n])(?:%b)(?![^\r\n])" % row, self.text)
        return self.first_line + count_lines(self.text, found.start() if found else 0)


class Cutter:
    """A quote opens a cell only at the cell's start. Elsewhere it is text, as in `5" pipe`.

    A cell that has only one reading is read in that way. Of the others, such as "a,\\\\b", the escaped reading is taken
    in a file that has Spark's kind of name or has shown a need for it, and the usual one elsewhere.
    """

    def __init__(self, path: str, separator: bytes) -> None:
        self._path, self._is_escaped = path, False
        self._ends = ends = rf"\x{separator[0]:02x}\r\n"
        self._padding = "" if separator == b" " else " *"
        # A plain cell, with the separator or line break after it, is one that Arrow reads rightly as it is.
        quoted, unquoted = rf'(?:"[^"\r\n\\]*")+(?:[^"{ends}][^{ends}]*)?', f'{self._padding}(?:[^" {ends}][^{ends}]*)?'
        self._plain_cell = f"(?:(?:{quoted}|{unquoted})[{ends}])"

    def blocks(self, stream: BinaryIO, at: Place, columns: int = 1) -> Iterator[tuple[Block, Place]]:
        """Each block, which may have no rows, and the place after it. `stream` must be at the byte `at.row`."""
        self._is_escaped = at.is_escaped or bool(_SPARKS_NAME.search(self._path))
        rest = stream.read(at.read - at.row)  # The start of a row whose end has not been read yet.
        while more := stream.read(block_bytes(columns)):
            text = rest + more
            block = self._whole_rows(text[: _last_line_start(text)], at.line, is_last=False)
            done = len(block.source)
            rest, at = text[done:], Place(at.row + done, at.read + len(more), block.line_at(done), self._is_escaped)
            if len(rest) > MAX_ROW_BYTES:
                raise InputError(
                    f"The row on line {at.line} of {self._path} is longer than the limit of "
                    f"{MAX_ROW_BYTES // 2**20} MB. Shorten its cells, or close the quote that it leaves open."
                )
            yield block, at
        if rest:
            yield self._whole_rows(rest + b"\n", at.line, is_last=True), at._replace(row=at.read)

    def guess(self, before: bytes, read: int) -> Place:
        """The likely place at the byte `read`, from some bytes just `before` it. Its line is 0.

        A line may start inside a quoted cell. Read from there, the quotes soon fail to pair up, or pair up as they do
        in the whole file.
        """
        stop, is_named = _last_line_start(before), bool(_SPARKS_NAME.search(self._path))
        for line_break in itertools.islice(re.finditer(rb"[\r\n]+", before[:stop]), _MOST_GUESSES):
            with contextlib.suppress(InputError):
                self._is_escaped, start = is_named, line_break.end()
                stop = start + len(self._whole_rows(before[start:stop], 0, is_last=False).source)
                break
        return Place(read - len(before) + stop, read, 0, is_named)

    def _other_cells(self, text: bytes, is_last: bool) -> list[re.Match[bytes]]:
        """The cells that are not plain. The name of a match's last group says how its cell reads.

        Unless the text `is_last`, the rest of the file may yet close a cell, which then matches to the text's end.
        """
        # RE2 cannot say where it fails, but takes a fraction of the time of Python's search below.
        if b'"' not in text or pc.match_substring_regex(pa.scalar(text), f"^{self._plain_cell}*$").as_py():
            return []
        close = f'"(?= *[{self._ends}])' + ("" if is_last else r"|\Z")
        order = reversed(_READINGS) if self._is_escaped else _READINGS
        choices = [f"(?P<{name}>{_READINGS[name]}(?:{close}))" for name in order]
        # Text after the closing quote is harmless, as long as the cell stays within its line.
        choices += [r'(?P<followed>"(?:[^"\r\n]++|"")*+")', '(?P<unclosed>")']
        cell = f"(?P<padding>{self._padding})(?:{'|'.join(choices)})[^{self._ends}]*[{self._ends}]?"
        return [each for each in re.finditer(rf"{self._plain_cell}*+(?:{cell}|\Z)".encode(), text) if each.lastgroup]

    def _whole_rows(self, text: bytes, first_line: int, is_last: bool) -> Block:
        """`text` starts with a row and ends with a line break. If that lies inside a cell, the cell's row must wait."""
        cells, stop = self._other_cells(text, is_last), len(text)
        while cells and cells[-1].end(cells[-1].lastgroup or 0) >= stop:
            stop = line_start(text, cells.pop().start("padding"))
        if not self._is_escaped and any(cell["escaped"] or cell["unclosed"] for cell in cells) and b'\\"' in text:
            self._is_escaped = True
            return self._whole_rows(text, first_line, is_last)
        pieces, done, long_cells = [], 0, []
        for cell in cells:
            start, end = cell.span(cell.lastgroup or 0)
            if cell["unclosed"]:
                raise InputError(
                    f"Line {first_line + count_lines(text, start)} of {self._path} opens a quote that is not closed, "
                    "so the rows after it would become one cell. "
                    'Remove that quote, or write it as "" inside a quoted cell.'
                )
            quoted = text[start:end]
            if b"\n" in quoted or b"\r" in quoted:
                long_cells.append((start, end))
            pieces += [text[done : cell.start("padding")], _doubled(quoted) if cell["escaped"] else quoted]
            done = end
        return Block(b"".join([*pieces, text[done:stop]]), text[:stop], first_line, long_cells)


def _doubled(escaped: bytes) -> bytes:
    """A quoted cell of Spark's in the usual spelling."""
    return _ESCAPE.sub(lambda found: found[1].replace(b'"', b'""'), escaped)
