"""Numbers and dates as people write them, rewritten to the one spelling that the rule for types knows."""

import re
from collections.abc import Callable
from datetime import datetime
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from tnt import settings
from tnt.errors import InputError, shown
from tnt.features.values import MISSING_MARKERS, NUMBER

Rewrite = Callable[[pa.Array], pa.Array]
_GAPS = " \u00a0\u202f'"
_MINUS = "\u2212"
_DAYS = ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%Y/%m/%d", "%Y.%m.%d", "%d/%m/%y", "%m/%d/%y")
_NAMED_DAYS = ("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y")
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_DATE_LIKE = re.compile(
    r"(\d{1,4}[/.-]\d{1,2}[/.-]\d{1,4}|\d{1,2}[ -][a-z]{3,9}[ -]\d{2,4}|[a-z]{3,9} \d{1,2}, \d{4})( |$)"
)


def _pattern(decimal: str) -> str:
    """Plain or grouped digits; negative by a sign on either side, or by brackets."""
    point, group = ("[.]", ",") if decimal == "." else (",", ".")
    digits = (
        rf"(([1-9][0-9]{{0,2}}([{group}{_GAPS}][0-9]{{3}})+|[0-9]+)({point}[0-9]*)?|{point}[0-9]+)([eE][+-]?[0-9]+)?"
    )
    return rf"^([+{_MINUS}-]?{digits}|{digits}-|\({digits}\))$"


def _rewrite_numbers(decimal: str, text: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(text)
    digits = pc.replace_substring_regex(text, f"[{',' if decimal == '.' else '.'}{_GAPS}]", "")
    digits = pc.replace_substring(digits, ",", ".")
    digits = pc.replace_substring_regex(digits, rf"^(?:{_MINUS}(.*)|(.*)-|\((.*)\))$", r"-\1\2\3")
    return pc.if_else(pc.match_substring_regex(text, _pattern(decimal)), digits, text)


def _parse_date(text: str, date_format: str) -> str | None:
    try:
        return datetime.strptime(text.strip(), date_format).isoformat()
    except ValueError:
        return None


def _rewrite_dates(date_format: str, text: pa.Array) -> pa.Array:
    coded = text.dictionary_encode()
    dates = [_parse_date(value, date_format) or value for value in coded.dictionary.to_pylist()]
    return pa.array(dates, text.type).take(coded.indices)


def _filled(column: list[str], config: settings.Input) -> list[str]:
    cells = {cell.strip() for cell in column if cell.strip().lower() not in MISSING_MARKERS}
    return sorted(cells - set(config.missing))


def date_rewrites(sample: dict[str, list[str]], config: settings.Input) -> dict[str, Rewrite]:
    formats = {name: _date_format(name, cells, config) for name in sample if (cells := _filled(sample[name], config))}
    return {name: partial(_rewrite_dates, found) for name, found in formats.items() if found}


def rewrites(sample: dict[str, list[str]], config: settings.Input, separator: str) -> dict[str, Rewrite]:
    """From the first cells of each column, how to rewrite those that need it. Ambiguous ones are refused."""
    cells_of = {name: cells for name, column in sample.items() if (cells := _filled(column, config))}
    readings = {
        name: [mark for mark in ".," if all(map(re.compile(_pattern(mark)).match, cells))]
        for name, cells in cells_of.items()
    }
    found = date_rewrites({name: cells_of[name] for name, marks in readings.items() if not marks}, config)
    proven = {marks[0] for marks in readings.values() if len(marks) == 1}
    decimal = config.decimal or (proven.pop() if len(proven) == 1 else None)
    for name, marks in readings.items():
        if not marks:
            continue
        cells = cells_of[name]
        is_plain = all(re.match(NUMBER, cell.lower()) for cell in cells)
        marked = [cell for cell in cells if "," in cell or "." in cell]
        # 1.234 is taken at its word in a comma-separated file; with semicolons it may well be a thousand.
        if len(marks) == 2 and marked and not decimal and (not is_plain or separator == ";"):
            raise InputError(
                f"Column {shown(name)} has numbers such as {shown(marked[0])}, where the mark may stand before "
                "decimals or between thousands. Set input.decimal to '.' or ','."
            )
        mark = marks[0] if len(marks) == 1 else decimal or "."
        if mark == "," or not is_plain:
            found[name] = partial(_rewrite_numbers, mark)
    return found


def _date_format(name: str, cells: list[str], config: settings.Input) -> str | None:
    if config.date_format and _parse_date(cells[0], config.date_format):
        return config.date_format
    if not all(_DATE_LIKE.match(cell.lower()) for cell in cells):
        return None
    formats = [day + time for day in _DAYS + _NAMED_DAYS for time in _TIMES]
    fitting = [each for each in formats if all(_parse_date(cell, each) for cell in cells)]
    if any("%d/%m" in each or "%d-%m" in each for each in fitting) and len(fitting) > 1:
        raise InputError(
            f"Column {shown(name)} has dates such as {shown(cells[0])}, which may have the day or the month first. "
            f"Set input.date_format to '{fitting[0]}' or '{fitting[1]}'."
        )
    return fitting[0] if fitting else None
