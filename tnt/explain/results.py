"""What `Model.explain` and `Model.terms` return."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Explanation:
    """`base + contributions.sum(axis=1)` is each row's logit or value.

    The contributions are exact interventional Shapley values against a random sample of up to 5,000 validation rows,
    whose mean score is `base`. With several classes, use `base[label]` and `contributions[label]`.
    """

    base: Any
    contributions: pd.DataFrame
    data: pd.DataFrame

    def to_shap(self) -> Any:
        """A `shap.Explanation`, for SHAP's plots."""
        import shap

        values, names = self.contributions.to_numpy(), list(self.data.columns)
        if isinstance(self.base, pd.Series):
            values = values.reshape(len(values), len(self.base), len(names)).transpose(0, 2, 1)
        return shap.Explanation(
            values=values,
            base_values=np.full((len(values), *np.shape(self.base)), self.base),
            data=self.data.to_numpy(),
            feature_names=names,
            output_names=[str(label) for label in self.base.index] if isinstance(self.base, pd.Series) else None,
        )


@dataclass(frozen=True)
class ShapeFunction:
    """One of a glass-box model's `terms()`: the constant (no columns), a curve (one) or a heat map (two).

    `term(frame)` is its exact share of each row's logit or value, and `term.table()` its values on a grid.
    """

    columns: tuple[str, ...]
    _evaluate: Callable[[Any], np.ndarray] = field(repr=False)
    table: Callable[[], pd.DataFrame] = field(repr=False)

    def __call__(self, frame: Any) -> np.ndarray:
        return self._evaluate(frame)
