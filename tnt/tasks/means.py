"""What a task is given to work out its metrics from."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tnt.tasks.cutoffs import Z_95


@dataclass(frozen=True)
class Means:
    """The weighted means that a task's metrics are made of."""

    positives: int
    effective_rows: float  # As many rows of equal weight would make the means as uncertain.
    loss: float
    loss_interval: list[float]
    measures: np.ndarray  # The means of `Task.row_measures`.
    label_variance: float
    scale: float  # Multiplies a standardised error to give it in the label's units.
    histogram: np.ndarray

    @property
    def measure(self) -> float:
        return float(self.measures[0])

    def ranking(self, output: int) -> dict[str, Any]:
        """AUC and its kin."""
        return _ranking(self.histogram[output, :, 0], self.histogram[output, :, 1], self.effective_rows)


def _ranking(weight: np.ndarray, positive: np.ndarray, effective: float) -> dict[str, Any]:
    """From bins of rising score. The interval is DeLong's; rows in one bin count as tied."""
    negative = np.maximum(weight - positive, 0)
    p, n = positive / positive.sum(), negative / negative.sum()
    beaten, beating = n.cumsum() - n / 2, 1 - (p.cumsum() - p / 2)
    # Rounding could take a sum of shares just past 1.
    auc, rate = np.clip(p @ beaten, 0, 1), positive.sum() / weight.sum()
    variance = (p @ (beaten - auc) ** 2 / rate + n @ (beating - auc) ** 2 / (1 - rate)) / effective
    precision = positive[::-1].cumsum() / np.maximum(weight[::-1].cumsum(), 1e-300)
    return {
        "auc": auc,
        "auc_interval": np.clip(auc + np.array([-Z_95, Z_95]) * np.sqrt(variance), 0, 1),
        "gini": 2 * auc - 1,
        "ks": np.clip(np.abs(p.cumsum() - n.cumsum()).max(), 0, 1),
        "pr_auc": np.clip(p[::-1] @ precision, 0, 1),
    }
