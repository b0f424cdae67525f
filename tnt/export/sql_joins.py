"""The look-up tables of a query: small ones written into it, and large ones as files beside it."""

import hashlib

import numpy as np
import pyarrow as pa

from tnt.export.dialects import Spark, double
from tnt.terms.codes import KEY_BASE, MISSING_CODE
from tnt.terms.pairs import PairTerm

INLINE_VALUES = 1000  # A table with more rows goes into a file of its own, where the database can read one.


class Joins:
    def __init__(self, sql: Spark) -> None:
        self._sql = sql
        self.clauses: list[str] = []
        self.listed: dict[str, str] = {}  # The queries of the small tables, by name.
        self.tables: dict[str, pa.Table] = {}  # The large tables. Their names hold a hash of their content.

    def look_up(self, name: str, key: str, keys: list[str] | list[int], numbers: np.ndarray) -> list[str]:
        """Join the row of `numbers` whose key equals the expression `key`. Gives its fields, which may be NULL."""
        fields = [f"tnt_{j}" for j in range(numbers.shape[1])]
        if len(keys) > INLINE_VALUES and self._sql.reads_parquet:
            source = f"{name}_{hashlib.sha256(numbers.tobytes() + repr(keys).encode()).hexdigest()[:8]}"
            self.tables[source] = pa.table([keys, *numbers.T], ["tnt_value", *fields])
        else:
            source = f"{name}_listed"
            self.listed[source] = self._sql.listed(keys, numbers.tolist(), fields)
        self.clauses.append(f"\n  LEFT JOIN {source} AS {name} ON {key} = {name}.tnt_value")
        return [f"{name}.{field}" for field in fields]

    def pair_term(self, name: str, term: PairTerm, codes: list[str]) -> list[str]:
        """The term's value for each output, from expressions for its two codes as BIGINT."""
        values = ["0e0"] * term.amounts.shape[1]
        if len(term.keys):
            key = f"{codes[0]} * {KEY_BASE} + {codes[1]}"
            values = [f"coalesce({each}, 0e0)" for each in self.look_up(name, key, term.keys.tolist(), term.amounts)]
        if len(term.vectors[0]):
            left, right = (
                self.look_up(f"{name}_{side}", codes[side], list(range(len(vectors))), vectors.astype(float))
                for side, vectors in enumerate(term.vectors)
            )
            values[0] += f" + coalesce({' + '.join(f'{a} * {b}' for a, b in zip(left, right, strict=True))}, 0e0)"
        return values


def number_code(value: str, edges: np.ndarray) -> str:
    finite = edges[np.isfinite(edges)]
    bands = "".join(f"WHEN {value} <= {double(edge)} THEN {code} " for code, edge in enumerate(finite))
    return f"CAST(CASE WHEN {value} IS NULL THEN {MISSING_CODE} {bands}ELSE {len(finite)} END AS BIGINT)"
