"""Metrics from sums that add up over any pieces of a table, so that no row has to reach the driver."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tnt.tasks import links

_Z = 1.96  # 95% intervals
_BINS = {"binary": 65_536, "multiclass": 4096, "regression": 4096}


@dataclass
class Tally:
    """Weighted sums for one model on some rows."""

    task: str
    sums: np.ndarray  # rows, positives, w, w^2, then w times: loss, loss^2, hit or |error|, label, label^2
    histogram: np.ndarray  # (outputs, score bins, 3): w, w * label, w * prediction

    @classmethod
    def of(cls, task: str, scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> "Tally":
        """Scores and labels are (n, outputs); for regression both are scaled to about unit variance."""
        scores, labels, weights = (np.asarray(part, np.float64) for part in (scores, labels, weights))
        predicted, losses, first = links.predictions(task, scores), links.losses(task, scores, labels), labels[:, 0]
        if task == "multiclass":
            third = labels[np.arange(len(labels)), scores.argmax(axis=1)]
            scores = links.raw_scores("binary", predicted)
        else:
            third = np.abs(scores[:, 0] - first) if task == "regression" else (scores[:, 0] > 0) == first
        weighted = [weights @ values for values in (weights, losses, losses**2, third, first, first**2)]
        # Bins are finest near zero, and still tell logits of 20 and 21 apart.
        size = _BINS[task]
        bins = np.clip((np.arcsinh(scores / 4) / 6 + 0.5) * size, 0, size - 1).astype(np.int64)
        histogram = [
            [np.bincount(bins[:, k], weights * values, size) for values in (1, labels[:, k], predicted[:, k])]
            for k in range(scores.shape[1])
        ]
        return cls(
            task, np.array([len(first), first.sum(), weights.sum(), *weighted]), np.array(histogram).transpose(0, 2, 1)
        )

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.task, self.sums + other.sums, self.histogram + other.histogram)

    def metrics(self, scale: float = 1.0) -> dict[str, Any]:
        """`scale` undoes the scaling of a regression label. What these rows leave undefined is None."""
        rows, positives, weight, squares = self.sums[:4]
        with np.errstate(all="ignore"):
            loss, loss_square, third, label, label_square = self.sums[4:] / weight
            effective = weight**2 / squares
            margin = _Z * np.sqrt(max(loss_square - loss**2, 0) / effective)
            out: dict[str, Any] = {"rows": int(rows)}
            if self.task == "regression":
                out |= {"rmse": scale * np.sqrt(loss), "mae": scale * third, "r2": 1 - loss / (label_square - label**2)}
                out["rmse_interval"] = scale * np.sqrt([max(loss - margin, 0), loss + margin])
            else:
                out |= {"logloss": loss, "logloss_interval": [max(loss - margin, 0), loss + margin], "accuracy": third}
                ranked = [_ranking(each[:, 0], each[:, 1], effective) for each in self.histogram]
                if self.task == "binary":
                    out |= {"positives": int(positives), **ranked[0]}
                else:
                    defined = [each["auc"] for each in ranked if np.isfinite(each["auc"])]
                    out["auc"] = np.mean(defined) if defined else np.nan
                    out["accuracy_interval"] = np.clip(
                        third + np.array([-_Z, _Z]) * np.sqrt(third * (1 - third) / effective), 0, 1
                    )
        return {name: _plain(value) for name, value in out.items()}

    def bands(self, count: int) -> list[dict[str, float]]:
        """Rows in up to `count` bands of rising score: their share, mean label and mean prediction.

        With several classes, each (row, class) pair counts as a row.
        """
        cells = self.histogram.sum(axis=0)
        cells = cells[cells[:, 0] > 0]
        total = cells[:, 0].sum()
        band = ((cells[:, 0].cumsum() - cells[:, 0] / 2) / total * count).astype(np.int64)
        sums = np.array([np.bincount(band, column) for column in cells.T]).T
        return [{"share": w / total, "actual": y / w, "predicted": p / w} for w, y, p in sums.tolist() if w > 0]


def _ranking(weight: np.ndarray, positive: np.ndarray, effective: float) -> dict[str, Any]:
    """From bins of rising score. The interval is DeLong's; rows in one bin count as tied."""
    negative = np.maximum(weight - positive, 0)
    p, n = positive / positive.sum(), negative / negative.sum()
    beaten, beating = n.cumsum() - n / 2, 1 - (p.cumsum() - p / 2)
    auc, rate = p @ beaten, positive.sum() / weight.sum()
    variance = (p @ (beaten - auc) ** 2 / rate + n @ (beating - auc) ** 2 / (1 - rate)) / effective
    precision = positive[::-1].cumsum() / np.maximum(weight[::-1].cumsum(), 1e-300)
    return {
        "auc": auc,
        "auc_interval": np.clip(auc + np.array([-_Z, _Z]) * np.sqrt(variance), 0, 1),
        "gini": 2 * auc - 1,
        "ks": np.abs(p.cumsum() - n.cumsum()).max(),
        "pr_auc": p[::-1] @ precision,
    }


def _plain(value: Any) -> Any:
    if np.ndim(value):
        parts = [_plain(part) for part in value]
        return None if None in parts else parts
    return value if isinstance(value, int) else float(value) if math.isfinite(value) else None
