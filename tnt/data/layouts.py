"""Signs that a text file is not the CSV it was taken for: another format, no header, or rows inside a quoted cell."""

import re
from collections import Counter

import numpy as np

from tnt.features.values import MISSING_MARKERS

ARFF = "is in Weka's ARFF format, which TNT does not read. Convert it to CSV, for example with scipy.io.arff."
LIBSVM = "is in the LibSVM format, which TNT does not read. Convert it, for example with sklearn's load_svmlight_file."
_ALIGNED = (
    "is space-aligned, so an empty cell cannot be told from a gap. Convert it to CSV, for example with "
    "pandas.read_fwf. If exactly one space stands between its cells, set input.separator=' '."
)
_LIBSVM_LINE = re.compile(rb"[+-]?[\d.,]+(\s+qid:\d+)?(\s+\d+:[-+.\deE]+)+\s*(#.*)?")
# A number or a date, in any spelling that is made of digits and marks.
_FIGURES = re.compile(r"\W{0,2}\d[\d\W]*([eET][\d\W]+Z?)?")


def other_format(lines: list[bytes], has_separator: bool) -> str | None:
    """What to say of a file whose first lines are those of a format that is no CSV."""
    filled = [line.strip() for line in lines if line.strip() and not line.lstrip().startswith((b"%", b"#"))]
    if filled and re.match(rb"(?i)@relation\s", filled[0]):
        return ARFF
    if sum(bool(_LIBSVM_LINE.fullmatch(line)) for line in filled) > len(filled) / 2:
        return LIBSVM
    if has_separator or len(filled) < 2 or min(len(line.split()) for line in filled[:2]) < 2:
        return None
    # One column of text has words too, but not as many in every line, nor gaps of several spaces.
    is_regular = len({len(line.split()) for line in filled[1:]}) == 1 and len(filled) > 3
    return _ALIGNED if is_regular or all(b"  " in line for line in filled[:5]) else None


def _number(cell: str) -> float | None:
    try:
        return float(cell)
    except ValueError:
        return None


def is_data(first: list[str], rows: list[list[str]]) -> bool:
    """Whether the first row is one more of the rows below it, and so no header.

    A word above a column of figures settles that it is a header, and so does numbering. Otherwise the columns vote.
    """
    numbers = [number for number in map(_number, first) if number is not None]
    if len(numbers) > 2 and (np.diff(numbers) == 1).all():
        return False
    votes = 0
    for name, cells in zip(first, zip(*rows, strict=True), strict=False):
        below = [cell for cell in cells if cell.lower() not in MISSING_MARKERS]
        if not below or name.lower() in MISSING_MARKERS:
            continue
        if not all(map(_FIGURES.fullmatch, below)):
            votes += 1 if name in below else -(len(set(below)) <= len(below) / 4)
        elif not _FIGURES.fullmatch(name):
            return False
        else:
            # A year above a column of amounts usually lies far from them.
            values, own = [value for value in map(_number, below) if value is not None], _number(name)
            is_far = own is not None and values and abs(own - np.median(values)) > 3 * np.ptp(values) + 1
            votes += -1 if is_far else 1
    return votes > 0


def _kind(cell: str) -> str:
    """Prose has a space after its commas, which a table's cells seldom start with."""
    return "figures" if _FIGURES.fullmatch(cell.strip()) else "padded" if cell.startswith(" ") else "text"


def look_like_rows(lines: list[list[str]], columns: list[list[str]], quoted: int) -> bool:
    """Whether most of these lines, split at the separator, have the cells of a row, each like those of its column.

    `quoted` is the column of the cell that holds them, which can have any text. Any few lines can have the right number
    of commas, so a few count only if they also have figures, or values that their column repeats.
    """
    kinds = [{_kind(cell) for cell in cells} for cells in columns]
    repeated = [
        {cell for cell, rows in Counter(cells).items() if rows > 2 and rows >= len(cells) / 20} for cells in columns
    ]

    def fits(cells: list[str]) -> bool:
        filled = [i for i, cell in enumerate(cells) if i != quoted and cell.strip().lower() not in MISSING_MARKERS]
        if len(cells) != len(columns) or not filled or any(_kind(cells[i]) not in kinds[i] for i in filled):
            return False
        return len(lines) > 3 or any(_kind(cells[i]) == "figures" or cells[i] in repeated[i] for i in filled)

    return sum(map(fits, lines)) >= 0.8 * len(lines)
