"""Reading a table's raw columns in SQL, by the readings that the model saved."""

from tnt.export.dialects import Spark, double
from tnt.features.columns import Column
from tnt.features.spelling import numbers
from tnt.features.spelling.dates import POSIX_LAST_YEAR
from tnt.features.values import MISSING_MARKERS

_ISO_IN_UTC = "^[0-9]{4}-[0-9]{2}-[0-9]{2}([t ][0-9:.]+z?)?$"
_NUMERIC_DATE = "^([0-9]{1,2})([/.-])([0-9]{1,2})[/.-]([0-9]{4}|[0-9]{2})( [0-9]{1,2}:[0-9]{2}(:[0-9]{2})?)?$"


def canonical(sql: Spark, column: Column, missing: tuple[str, ...]) -> str:
    """Text with '' for missing, or a DOUBLE with NULL for missing."""
    raw = f"tnt_in.{sql.name(column.name)}"
    if column.kind == "category":
        return _category(sql, raw)
    text = sql.trimmed(f"CAST({raw} AS {sql.string})")
    is_missing = f"lower({text}) IN ({', '.join(map(sql.text, MISSING_MARKERS))})"
    is_missing += f" OR {text} IN ({', '.join(map(sql.text, missing))})" if missing else ""
    if column.kind == "date":
        typed, written = sql.seconds(raw), _written_date(sql, text, column)
    else:
        typed, written = sql.number(raw), _written_number(sql, text, column)
    value = f"CASE WHEN NOT {sql.holds_text(raw)} THEN {typed} WHEN {is_missing} THEN NULL ELSE {written} END"
    if column.kind == "date":
        return value
    codes = "".join(f"WHEN tnt_v = {double(a)} THEN {double(b)} " for a, b in column.rounded_codes().items())
    usable = f"NOT {sql.is_nan('tnt_v')}" + " AND tnt_v >= 0" * (column.role == "exposure")
    refusal = sql.error(sql.text(f"Column {column.name}, the {column.role}, is missing or out of range."))
    otherwise = "" if column.role == "input" else f" ELSE {refusal}"
    return sql.let("tnt_v", value, f"CASE {codes}WHEN {usable} THEN tnt_v{otherwise} END")


def _category(sql: Spark, raw: str) -> str:
    text = f"CAST({raw} AS {sql.string})"
    number = sql.parsed_number(text)
    return (
        f"coalesce(CASE WHEN NOT {sql.holds_floats(raw)} THEN {sql.trimmed(text)} "
        f"WHEN {sql.is_nan(number)} THEN '' WHEN {sql.is_whole(number)} AND abs({number}) < 9e18 "
        f"THEN CAST(CAST({number} AS BIGINT) AS {sql.string}) ELSE {text} END, '')"
    )


def _unreadable(sql: Spark, column: Column) -> str:
    """Spark 3.5 would turn a failed cast into NULL, and so score the cell as missing."""
    return sql.error(sql.text(f"Column {column.name} has text that the query cannot read. Cast it to a {column.kind}."))


def _written_number(sql: Spark, text: str, column: Column) -> str:
    reading, cases = column.reading, ""
    if reading.unit:  # It holds only letters and signs that mean nothing in a regular expression.
        text = sql.without_matches(f"lower({text})", sql.text(f"[ \u00a0\u202f]?{reading.unit}$"))
    if reading.decimal == "," or reading.grouped or reading.currency:
        decimal = reading.decimal or "."
        marks = f"{numbers.OTHER_MARK[decimal]}{numbers.GAPS}{numbers.CURRENCIES}(){numbers.MINUS}"
        not_digits = sql.text(f"(?:^|[{numbers.CURRENCIES}].?)-|-$|[{marks}]")
        digits = f"replace({sql.without_matches(text, not_digits)}, ',', '.')"
        is_negative = sql.matches(text, sql.text(f"[({numbers.MINUS}]|(^|[^eE])-"))
        cases = (
            f"WHEN {sql.matches(text, sql.text(numbers.pattern(decimal)))} "
            f"THEN CAST({digits} AS {sql.float64}) * CASE WHEN {is_negative} THEN -1e0 ELSE 1e0 END "
        )
    return (
        f"CASE {cases}WHEN lower({text}) = 'true' THEN 1e0 WHEN lower({text}) = 'false' THEN 0e0 "
        f"WHEN {text} IS NOT NULL THEN coalesce({sql.parsed_number(text)}, {_unreadable(sql, column)}) END"
    )


def _written_date(sql: Spark, text: str, column: Column) -> str:
    """ISO 8601 without a zone, and day, month and year as digits. Any other text stops the query."""
    reading, pattern = column.reading, sql.text(_NUMERIC_DATE)
    first, mark, second, year, clock = (sql.group(text, pattern, group) for group in range(1, 6))
    # Dates with full stops always have the day first. The order of others is NULL if training did not show it.
    is_day_first = {True: "TRUE", False: f"{mark} = '.'", None: f"nullif({mark} = '.', FALSE)"}[reading.day_first]
    last = reading.last_year or POSIX_LAST_YEAR
    in_range = f"CAST({last} - ({last} - CAST({year} AS INT)) % 100 AS {sql.string})"
    full_year = f"CASE WHEN length({year}) = 4 THEN {year} ELSE {in_range} END"
    swapped, as_written = f"{second} || '-' || {first}", f"{first} || '-' || {second}"
    month_and_day = f"CASE {is_day_first} WHEN TRUE THEN {swapped} WHEN FALSE THEN {as_written} END"
    iso = (
        f"CASE WHEN {sql.matches(text, pattern)} THEN {full_year} || '-' || {month_and_day} || {clock} "
        f"WHEN {sql.matches(f'lower({text})', sql.text(_ISO_IN_UTC))} THEN upper({text}) END"
    )
    seconds = sql.let("tnt_time", sql.parsed_time(iso), sql.seconds("tnt_time"))
    return f"CASE WHEN {text} IS NOT NULL THEN coalesce({seconds}, {_unreadable(sql, column)}) END"
