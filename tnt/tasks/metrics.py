"""Metrics from sums that add up over any pieces of a table, so that no row has to reach the driver."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tnt.tasks.base import Task
from tnt.tasks.cutoffs import Z_95, Cutoffs
from tnt.tasks.means import Means

_ROWS_A_BAND = 500


@dataclass
class Tally:
    """Weighted sums for one model on some rows."""

    task: Task
    # Rows, positives, weights and squared weights. Then weights times: loss, loss^2, label, label^2 and each measure.
    sums: np.ndarray
    histogram: np.ndarray  # (outputs, score bins, 3): weights, and weights times the label and the prediction.
    cutoffs: Cutoffs | None = None  # Only a binary task has them.

    @classmethod
    def of(
        cls,
        task: Task,
        scores: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray,
        queries: np.ndarray | None = None,
        is_final: bool = False,
    ) -> "Tally":
        """Scores and labels are (n, outputs), and numbers are in standard units. Every query must be whole.

        A tally that `is_final` cannot be added to. It has no empty bins, which is far quicker for a few rows.
        """
        scores, labels, weights = (np.asarray(part, np.float64) for part in (task.ordered(scores), labels, weights))
        scores = np.where(np.isneginf(scores), -200, scores)  # An exposure of zero must give a loss of zero.
        (losses, measures, counted), first = task.measured(scores, labels, weights, queries), labels[:, 0]
        weighted = [counted @ counted, counted @ losses, counted @ losses**2, weights @ first, weights @ first**2]
        sums = np.array([len(first), first.sum(), counted.sum(), *weighted, *np.atleast_1d(counted @ measures)])

        # Bins are finest near zero, and still tell logits of 20 and 21 apart.
        size, predicted = task.score_bins, task.predictions(scores)
        bins = np.clip((np.arcsinh(task.ranked_scores(scores) / 4) / 6 + 0.5) * size, 0, size - 1).astype(np.int64)
        if is_final:
            filled, places = np.unique(bins, return_inverse=True)
            size, bins = len(filled) + 1, places.reshape(bins.shape)
        histogram = [
            [np.bincount(bins[:, k], weights * values, size) for values in (1, labels[:, k], predicted[:, k])]
            for k in range(scores.shape[1])
        ]
        threshold = task.parameters.get("threshold")
        cutoffs = Cutoffs.of(threshold, predicted[:, 0], first, weights) if threshold else None
        return cls(task, sums, np.array(histogram).transpose(0, 2, 1), cutoffs)

    def __add__(self, other: "Tally") -> "Tally":
        cutoffs = self.cutoffs + other.cutoffs if self.cutoffs and other.cutoffs else None
        return Tally(self.task, self.sums + other.sums, self.histogram + other.histogram, cutoffs)

    def metrics(self, scale: float = 1.0) -> dict[str, Any]:
        """`scale` undoes the scaling of a regression label. What these rows leave undefined is None."""
        rows, positives, weight, squares = self.sums[:4]
        with np.errstate(all="ignore"):
            (loss, loss_square, label, label_square), measures = np.split(self.sums[4:] / weight, [4])
            effective = weight**2 / squares
            margin = Z_95 * np.sqrt(max(loss_square - loss**2, 0) / effective)
            interval, variance = [max(loss - margin, 0), loss + margin], label_square - label**2
            means = Means(int(positives), effective, loss, interval, measures, variance, scale, self.histogram)
            found = {"rows": int(rows)} | self.task.metrics(means)
            if self.task.predicts_mean:
                found["calibration_error"] = scale * self._calibration_error(effective)
        return {name: _plain(value) for name, value in found.items()}

    def _calibration_error(self, effective_rows: float) -> float:
        """How far the mean prediction lies from the mean label, on average over bands of rising score.

        Few rows get few bands, or noise alone would pass for an error. With several classes it is half the sum over
        them, which for two classes is the same as for one probability.
        """
        count = int(np.clip(np.nan_to_num(effective_rows) // _ROWS_A_BAND, 2, 10))
        bands = [band for cells in self.histogram for band in _bands(cells, count)]
        total = sum(band["share"] * abs(band["actual"] - band["predicted"]) for band in bands)
        return total / min(len(self.histogram), 2) if bands else math.nan

    def details(self, center: float, scale: float) -> dict[str, Any]:
        """What the report shows of the saved model beside its metrics, with labels in their own units."""
        bands = self.bands(100)
        for band in bands:
            band |= {name: band[name] * scale + center for name in ("actual", "predicted")}
        cutoffs = self.cutoffs.table(self.task.parameters["false_negative_cost"]) if self.cutoffs else []
        return {"bands": bands, "cutoffs": cutoffs}

    def bands(self, count: int) -> list[dict[str, float]]:
        """Rows in up to `count` bands of rising score: their share, mean label and mean prediction.

        With several classes, each (row, class) pair counts as a row.
        """
        return _bands(self.histogram.sum(axis=0), count)


def _bands(cells: np.ndarray, count: int) -> list[dict[str, float]]:
    """From one output's histogram, (score bins, 3)."""
    cells = cells[cells[:, 0] > 0]
    total = cells[:, 0].sum()
    band = ((cells[:, 0].cumsum() - cells[:, 0] / 2) / total * count).astype(np.int64)
    sums = np.array([np.bincount(band, column) for column in cells.T]).T
    return [{"share": w / total, "actual": y / w, "predicted": p / w} for w, y, p in sums.tolist() if w > 0]


def _plain(value: Any) -> Any:
    if np.ndim(value):
        parts = [_plain(part) for part in value]
        return None if None in parts else parts
    return value if isinstance(value, int) else float(value) if math.isfinite(value) else None
