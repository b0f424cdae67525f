"""A raw input column, as a model knows it."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from tnt.errors import InputError, shown
from tnt.features.spelling.reading import Reading
from tnt.features.values import Canonical, Kind, canonical


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    special: tuple[float, ...] = ()
    reading: Reading = field(default=Reading())
    # No gate reads an exposure or an offset. They are added to the score, the exposure as its logarithm.
    role: Literal["input", "exposure", "offset"] = "input"

    @classmethod
    def restored(cls, about: dict[str, Any]) -> "Column":
        return cls(about["name"], about["kind"], tuple(about["special"]), Reading(**about["reading"]), about["role"])

    @property
    def is_bag(self) -> bool:
        """Whether a cell holds several items or numbers."""
        return self.kind in ("list", "text", "vector")

    @property
    def is_ordered(self) -> bool:
        return self.kind in ("number", "date")

    def offsets(self, values: np.ndarray) -> np.ndarray:
        """What an exposure or an offset adds to the score. An exposure of zero adds minus infinity."""
        for value in values[~np.isfinite(values) | ((values < 0) & (self.role == "exposure"))][:1]:
            what = f"the negative value {value:g}" if np.isfinite(value) else "missing or infinite values"
            raise InputError(f"Column {shown(self.name)}, set as columns.{self.role}, has {what}. Correct those rows.")
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(values)) if self.role == "exposure" else values

    def rounded_codes(self, is_float32: bool = False) -> dict[float, float]:
        """The special codes that float32 cannot hold, by the value that each becomes in it.

        A fraction such as -999.9000244 can only be the code, whatever type it arrives in. A large whole number could
        be a real value, so it counts only in a column that `is_float32`.
        """
        if self.reading.exact_codes:
            return {}
        with np.errstate(over="ignore"):
            rounded = {float(np.float32(code)): code for code in self.special if is_float32 or code % 1}
        return {value: code for value, code in rounded.items() if value not in self.special and np.isfinite(value)}

    def read(self, values: pa.Array | pa.ChunkedArray) -> Canonical:
        found = canonical(self.name, values, self.kind)
        for rounded, code in self.rounded_codes(pa.types.is_float32(values.type)).items() if self.special else ():
            found = np.where(found == rounded, code, found)
        return found
