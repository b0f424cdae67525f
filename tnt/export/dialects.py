"""Where Spark SQL and DuckDB differ. Users' names and values enter a query only through `name` and `text`."""

import json
from typing import Any


def double(value: float) -> str:
    """With an exponent, which makes it a DOUBLE and not a DECIMAL in both dialects."""
    text = repr(float(value))
    return f"({text if 'e' in text else text + 'e0'})"


class Spark:
    first = 0  # of an array's positions
    string = "STRING"
    wall_time = "TIMESTAMP_NTZ"
    without = "EXCEPT"

    def name(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def text(self, value: str) -> str:
        # What a backslash means depends on a setting, and ${...} is replaced before parsing. Bytes mean one thing.
        if value.isprintable() and not set(value) & set("'\\$"):
            return f"'{value}'"
        return f"CAST(X'{value.encode().hex()}' AS STRING)"

    def array(self, items: list[str]) -> str:
        return f"array({', '.join(items)})"

    def constant(self, values: Any, levels: int) -> str:
        """Nested lists of numbers as one literal, which parses far faster than an expression for each."""
        return f"from_json('{json.dumps(values, separators=(',', ':'))}', '{'array<' * levels}double{'>' * levels}')"

    def each(self, array: str, variable: str, body: str) -> str:
        return f"transform({array}, {variable} -> {body})"

    def let(self, variable: str, value: str, body: str) -> str:
        """Unlike a subquery's column, which a planner may copy into each use, the value is worked out once."""
        return f"{self.each(self.array([value]), variable, body)}[{self.first}]"

    def matches(self, text: str, pattern: str) -> str:
        return f"regexp_like({text}, {pattern})"

    def without_matches(self, text: str, pattern: str) -> str:
        return f"regexp_replace({text}, {pattern}, '')"

    def error(self, message: str) -> str:
        return f"raise_error({message})"

    def sum(self, array: str) -> str:
        return f"aggregate({array}, 0e0, (total, term) -> total + term)"

    def trimmed(self, text: str) -> str:
        return f"btrim({text}, concat(' ', chr(9), chr(10), chr(13), chr(160)))"

    def seconds(self, column: str) -> str:
        """A date or a time without a zone is read as UTC, whatever the session's zone."""
        wall = f"CAST({column} AS TIMESTAMP_NTZ)"
        clock = f"hour({wall}) * 3600 + minute({wall}) * 60 + CAST(extract(SECOND FROM {wall}) AS DOUBLE)"
        return (
            f"CASE WHEN typeof({column}) = 'timestamp' THEN unix_micros(CAST({column} AS TIMESTAMP)) / 1e6 "
            f"ELSE unix_date(CAST({wall} AS DATE)) * 86400e0 + {clock} END"
        )

    def calendar(self, part: str, days: str) -> str:
        return f"{part}(date_from_unix_date(CAST({days} AS INT)))"


class DuckDB(Spark):
    first = 1
    string = "VARCHAR"
    wall_time = "TIMESTAMP"
    without = "EXCLUDE"

    def name(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def text(self, value: str) -> str:
        if value.isprintable():
            return "'" + value.replace("'", "''") + "'"
        return f"decode(unhex('{value.encode().hex()}'))"

    def array(self, items: list[str]) -> str:
        return f"[{', '.join(items)}]"

    def constant(self, values: Any, levels: int) -> str:
        return f"CAST('{json.dumps(values, separators=(',', ':'))}' AS DOUBLE{'[]' * levels})"

    def each(self, array: str, variable: str, body: str) -> str:
        return f"list_transform({array}, lambda {variable}: {body})"

    def matches(self, text: str, pattern: str) -> str:
        return f"regexp_matches({text}, {pattern})"

    def without_matches(self, text: str, pattern: str) -> str:
        return f"regexp_replace({text}, {pattern}, '', 'g')"

    def error(self, message: str) -> str:
        return f"error({message})"

    def sum(self, array: str) -> str:
        return f"list_sum({array})"

    def trimmed(self, text: str) -> str:
        return f"trim({text}, concat(' ', chr(9), chr(10), chr(13), chr(160)))"

    def seconds(self, column: str) -> str:
        # A cast between zoned and plain times would bring in the session's zone. Either cast also takes text, so that
        # the query can be planned for a column of text.
        zoned, wall = (f"epoch(CAST({column} AS {kind}))" for kind in ("TIMESTAMPTZ", "TIMESTAMP"))
        return f"CASE WHEN regexp_matches(typeof({column}), 'TZ|TIME ZONE') THEN {zoned} ELSE {wall} END"

    def calendar(self, part: str, days: str) -> str:
        day = f"(DATE '1970-01-01' + CAST({days} AS INTEGER))"
        return f"(isodow({day}) - 1)" if part == "weekday" else f"{part}({day})"


DIALECTS = {"spark": Spark(), "duckdb": DuckDB()}
