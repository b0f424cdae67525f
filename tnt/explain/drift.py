"""How far new rows have moved from the training rows."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tnt.errors import InputError
from tnt.explain import summary
from tnt.features.encoder import Encoder, Rows

# This share stands in for an empty band, whose logarithm would be infinite.
_LEAST_SHARE = 1e-4


def psi(expected: Iterable[float], counts: np.ndarray) -> float:
    """The population stability index: under 0.1 is usually read as stable, and over 0.25 as a real shift."""
    before, after = np.maximum(list(expected), _LEAST_SHARE), np.maximum(counts / counts.sum(), _LEAST_SHARE)
    return float((after - before) @ np.log(after / before))


def drift(encoder: Encoder, reference: dict[str, Any], batches: Iterable[tuple[Rows, np.ndarray]]) -> dict[str, Any]:
    """Each batch comes with its scores."""
    size = 0
    counts = [np.zeros(len(about["shares"])) for about in (*reference["columns"], reference["score"])]
    unseen = dict.fromkeys(encoder.categories, 0)
    for rows, scores in batches:
        size += rows.numbers.shape[1]
        for i, about in enumerate(reference["columns"]):
            counts[i] += summary.count_column(encoder, rows, i, about)
        for i in unseen:
            unseen[i] += summary.count_unseen(encoder, rows, i)
        counts[-1] += summary.count_numbers(summary.score_of(scores), reference["score"]["edges"])
    if not size:
        raise InputError("The data has no rows.")
    columns = {}
    for i, (name, about) in enumerate(zip(encoder.names, reference["columns"], strict=True)):
        columns[name] = {"psi": psi(about["shares"], counts[i])}
        if i in unseen:
            columns[name] |= {"unseen_rate": unseen[i] / size, "unseen_rate_in_validation": about["unseen"]}
    return {"rows": size, "score": {"psi": psi(reference["score"]["shares"], counts[-1])}, "columns": columns}
