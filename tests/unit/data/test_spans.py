"""A text file that tasks share must read exactly as it does whole."""

import warnings

import numpy as np
import pytest

from tnt import InputError, settings
from tnt.data import csv_blocks, csv_spans
from tnt.data.files import Files
from tnt.runtime.engine import LocalEngine

PLAIN = ["a", "é", "", "1.5", '5" pipe', "C:\\tmp", '"x,y"', '"say ""hi"""']
BROKEN = ['"two\nlines"', '"ends\n"', '"\n"', '"a\r\nb,""c""\n,"', '",\n,,\n"', '"1,2,3\nx"']
KINDS = {
    "plain": PLAIN,
    "line breaks": PLAIN + BROKEN,
    "only line breaks": BROKEN,
    # The first of these has two readings, and the second, which is rare, settles it for what follows.
    "escapes": [*PLAIN, '"a,\\\\b"', '"two\nlines"'] * 15 + ['"a\\"b"'],
    "empty rows": [""] * 8 + ["a"],
    "a stray quote": (PLAIN + BROKEN) * 20 + ['"open'],
}


class CountingEngine(LocalEngine):
    jobs = 0

    def map(self, function, items):
        self.jobs += 1
        return [function(item) for item in items]


def outcome(files, empty_rows):
    try:
        with warnings.catch_warnings(action="ignore"):
            batches = [each for piece in files.pieces() for each in files.cells(piece, ["x", "y", "z"], empty_rows)]
    except InputError as error:
        return str(error)
    return [row for batch in batches for row in batch.to_pylist()]


@pytest.mark.parametrize("kind", KINDS)
def test_spans_give_the_rows_or_the_error_of_the_whole_file(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(csv_spans, "_BLOCKS_A_SPAN", 2)
    several = 0
    for seed in range(12):
        random = np.random.default_rng(seed)
        monkeypatch.setattr(csv_blocks, "_BLOCK_BYTES", int(random.integers(3, 60)))
        monkeypatch.setattr(csv_spans, "_BYTES_FOR_A_GUESS", int(random.choice([1, 20, 200])))
        lines = ["\ufeffx,y,z", *["a,b,c"] * 5, *(",".join(random.choice(KINDS[kind], 3)) for _ in range(60))]
        ending = random.choice(["\n", "\r\n", "\r"])
        (tmp_path / "rows.csv").write_bytes((ending.join(lines) + ending * (seed % 2)).encode())
        whole = Files.find(str(tmp_path / "rows.csv"), None, settings.Input(separator=",", header=True))
        cut = whole.cut_for(CountingEngine(2))
        several += len(cut.pieces()) > 2
        assert outcome(cut, seed % 3 > 0) == outcome(whole, seed % 3 > 0), seed
    assert several > 8


def test_one_job_cuts_a_file_whose_cells_all_hold_line_breaks(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_blocks, "_BLOCK_BYTES", 500)
    (tmp_path / "rows.csv").write_text("x,y,z\n" + "".join(f'{i},"Dear all,\n\nhello\n",b\n' for i in range(3000)))
    whole, engine = Files.find(str(tmp_path / "rows.csv"), None, settings.Input()), CountingEngine(2)
    cut = whole.cut_for(engine)
    assert len(cut.pieces()) > 15 and engine.jobs == 1
    assert [row["x"] for row in outcome(cut, False)] == list(map(str, range(3000)))
