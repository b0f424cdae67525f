"""Cutting one large text file into spans that tasks read side by side, with the very result of reading it whole.

No byte tells by itself whether it lies in a quoted cell. So each task guesses where its span's first row starts, and
follows the quotes to the span's end. A guess stands only if the span before it ended there. Spans whose guess was wrong
are followed again, from where that one did end.
"""

import codecs
import contextlib

from tnt.data import csv_blocks
from tnt.data.csv_blocks import Cutter, Place
from tnt.data.delimited import Layout, Span, compression, first_place
from tnt.errors import InputError
from tnt.runtime import storage
from tnt.runtime.engine import Engine

_BLOCKS_A_SPAN = 8
_BYTES_FOR_A_GUESS = 2**16


def cut(engine: Engine, path: str, size: int, layout: Layout) -> list[Span]:
    """There are none if the file is small, or can be read only from its start."""
    step = _BLOCKS_A_SPAN * csv_blocks.block_bytes(len(layout.names))
    if size - layout.header_bytes <= step or compression(path) or codecs.lookup(layout.encoding).name != "utf-8":
        return []

    def follow(start: Place | int) -> tuple[Place, Place | None]:
        """A span's start and its end, with lines counted from 0. It has no end if its quotes are at fault."""
        cutter = Cutter(path, layout.separator.encode())
        with storage.open_file(path) as stream:
            if isinstance(start, int):
                first = stream.seek(max(start - _BYTES_FOR_A_GUESS, 0))
                start = cutter.guess(stream.read(start - first), start)
            stream.seek(start.row)
            with contextlib.suppress(InputError):
                places = (after for _, after in cutter.blocks(stream, start, len(layout.names)))
                return start, next((after for after in places if after.read == start.read + step), None)
        return start, None

    with storage.open_file(path) as stream:
        starts = [first_place(stream, layout)]
    last = size - step  # A span that starts at or past this byte ends with the file, and need not be followed.
    guessed: list[Place | int] = [starts[0]._replace(line=0), *range(layout.header_bytes + step, last, step)]
    ends = dict(engine.map(follow, guessed))
    while starts[-1].read < last:
        here = starts[-1]._replace(line=0)
        if here not in ends:
            # Later spans are tried from their other likely starts in the same job, so that few jobs are needed.
            later = (place for place in (*ends, *ends.values()) if place and here.read < place.read < last)
            likely = {here, *(place._replace(line=0, is_escaped=here.is_escaped) for place in later)}
            ends |= engine.map(follow, sorted(likely - set(ends)))
        if (end := ends[here]) is None:
            break  # The task that reads on from here will name the fault and its line.
        starts.append(end._replace(line=starts[-1].line + end.line))
    return [*(Span(start, start.read + step) for start in starts[:-1]), Span(starts[-1], None)]
