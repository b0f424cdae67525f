"""Ordering the rows of each query by their relevance.

The gain of a row is 2 ** relevance - 1, as in NDCG. Training standardises the gains within each query, takes each
query's mean off its scores, and fits the two by least squares. That is the same as fitting the difference between
every two rows of a query, but takes time in proportion to the rows.
"""

from types import MappingProxyType
from typing import Any

import numpy as np

from tnt.errors import InputError
from tnt.tasks.context import query_means, query_numbers
from tnt.tasks.means import Means
from tnt.tasks.regression import Regression

MAX_RELEVANCE = 31
MAX_QUERY_ROWS = 10_000
_TOP = 10


class Ranking(Regression):
    name = "ranking"
    score_unit = "ranking score"
    has_queries = True
    predicts_mean = False
    needs_column_trees = True
    absorbs_offsets = False
    report_metrics = MappingProxyType({"ndcg": f"NDCG@{_TOP}"})
    gate_metric = "ndcg"
    gate_is_error = False

    def check_values(self, label: str, values: np.ndarray) -> None:
        for value in values[(values < 0) | (values > MAX_RELEVANCE)][:1]:
            raise InputError(
                f"{label} has the value {value:g}, but task=ranking takes relevance from 0 to {MAX_RELEVANCE}. "
                "Turn it into a few grades, such as 0 to 4."
            )

    def label_units(self, mean: float, deviation: float, sample: np.ndarray) -> tuple[float, float]:
        return 0.0, 1.0

    def training_labels(
        self, labels: np.ndarray, weights: np.ndarray, queries: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """A query whose rows are all alike says nothing about order, and gets no weight."""
        numbers, gains = query_numbers(queries), 2.0**labels - 1
        centered = gains - query_means(gains, weights, numbers)
        deviations = np.sqrt(query_means(centered**2, weights, numbers))
        varies = deviations > 1e-9 * (1 + gains.max(initial=0))
        return centered * varies / np.where(varies, deviations, 1), weights * varies

    def calibration(
        self, scores: np.ndarray, offsets: np.ndarray, labels: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, float]:
        raise InputError("A ranking has nothing to calibrate, since only the order of its scores counts. Update it.")

    def measured(
        self, scores: np.ndarray, labels: np.ndarray, weights: np.ndarray, queries: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A query counts by its rows' mean weight. One that has no relevant row is left out."""
        assert queries is not None
        numbers = np.unique(queries, return_inverse=True)[1]
        gains = 2.0 ** labels[:, 0] - 1
        found, ideal = _discounted_gains(scores[:, 0], gains, numbers), _discounted_gains(gains, gains, numbers)
        ndcg = found[ideal > 0] / ideal[ideal > 0]
        return 1 - ndcg, ndcg, (np.bincount(numbers, weights) / np.bincount(numbers))[ideal > 0]

    def metrics(self, means: Means) -> dict[str, Any]:
        return {
            "ndcg": np.minimum(means.measure, 1),
            "ndcg_interval": np.clip(1 - np.array(means.loss_interval[::-1]), 0, 1),
        }


def _discounted_gains(scores: np.ndarray, gains: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """DCG of the top rows of each query. Rows with equal scores share their places, so their order cannot matter."""
    order = np.lexsort((-scores, numbers))
    scores, gains, numbers = scores[order], gains[order], numbers[order]
    places = np.arange(len(order)) - np.searchsorted(numbers, numbers)
    discounts = (places < _TOP) / np.log2(places + 2)
    ties = np.cumsum((places == 0) | (scores != np.roll(scores, 1))) - 1
    return np.bincount(numbers, gains * (np.bincount(ties, discounts) / np.bincount(ties))[ties])
