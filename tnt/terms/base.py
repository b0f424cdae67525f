"""What every kind of term says about itself."""

import dataclasses
from typing import ClassVar, Self

import numpy as np

from tnt.features.encoder import Encoder, Rows

Arrays = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True, eq=False)
class Term:
    kind: ClassVar[str]  # Its key in `registry.TERMS`.

    def add_scores(self, encoder: Encoder, rows: Rows, out: np.ndarray) -> None:
        """Add the term to `out` (n, outputs), in place."""
        raise NotImplementedError

    def describe(self) -> str:
        return self.kind

    def requires(self, encoder: Encoder) -> list[str]:
        return [self.kind]

    def stored(self) -> Arrays:
        return {f"{self.kind}.{field.name}": getattr(self, field.name) for field in dataclasses.fields(self)}

    @classmethod
    def restored(cls, arrays: Arrays) -> Self:
        return cls(*(arrays[f"{cls.kind}.{field.name}"] for field in dataclasses.fields(cls)))
