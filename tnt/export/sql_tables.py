"""The look-up tables of a query: small ones written into it, and large ones as files beside it."""

import hashlib

import numpy as np
import pyarrow as pa

from tnt.export.dialects import Spark

INLINE_VALUES = 1000  # A table with more rows goes into a file of its own, where the database can read one.


class Tables:
    def __init__(self, sql: Spark) -> None:
        self._sql = sql
        self.listed: dict[str, str] = {}  # Named queries, such as those of the small tables.
        self.files: dict[str, pa.Table] = {}  # The large tables. Their names hold a hash of their content.

    def join(self, name: str, key: str, keys: list[str] | list[int], numbers: np.ndarray) -> str:
        """A clause that joins the row of `numbers` whose key equals the expression `key`, as `name.tnt_0` onwards."""
        fields, numbers = [f"tnt_{j}" for j in range(numbers.shape[1])], numbers.astype(float)
        if len(keys) > INLINE_VALUES and self._sql.reads_parquet:
            source = f"{name}_{hashlib.sha256(numbers.tobytes() + repr(keys).encode()).hexdigest()[:8]}"
            self.files[source] = pa.table([keys, *numbers.T], ["tnt_value", *fields])
        else:
            source = f"{name}_listed"
            self.listed[source] = self._sql.listed(keys, numbers.tolist(), fields)
        return f"\n  LEFT JOIN {source} AS {name} ON {key} = {name}.tnt_value"
