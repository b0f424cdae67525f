"""How far new rows have moved from the training rows."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tnt.explain import summary
from tnt.features.encoder import Encoder, Rows

# This share stands in for an empty band, whose logarithm would be infinite.
_LEAST_SHARE = 1e-4
SHIFTED_ABOVE = 0.1
_Z_99 = 2.326


def psi(expected: Iterable[float], counts: np.ndarray, least_share: float = _LEAST_SHARE) -> float:
    """The population stability index: under 0.1 is usually read as stable, and over 0.25 as a real shift."""
    before, after = np.maximum(list(expected), least_share), np.maximum(counts / counts.sum(), least_share)
    return float((after - before) @ np.log(after / before))


def _compared(expected: list[float], expected_rows: float, counts: np.ndarray) -> dict[str, Any]:
    """The index, less what chance alone could give two samples of these sizes.

    Between samples of one population, of n and m rows, the index is about (1/n + 1/m) times a chi-squared variable.
    Its 99th percentile, by the approximation of Wilson and Hilferty, is taken off.
    """
    scale = 1 / expected_rows + 1 / counts.sum()
    # A band that is empty in a small sample may well hold half a row's worth of the population.
    raw = psi(expected, counts, max(_LEAST_SHARE, min(scale / 2, 0.02)))
    freedom = max(int(np.count_nonzero(counts + expected)) - 1, 1)
    chance = scale * freedom * (1 - 2 / (9 * freedom) + _Z_99 * (2 / (9 * freedom)) ** 0.5) ** 3
    index = max(raw - float(chance), 0.0)
    return {"psi": index, "shifted": index > SHIFTED_ABOVE, "raw_psi": raw}


def counted(encoder: Encoder, reference: dict[str, Any], rows: Rows, scores: np.ndarray) -> np.ndarray:
    """The rows in each column's bands and in the score's, and each category's unseen ones, end to end. These add up.

    `scores` is what `summary.score_of` gives.
    """
    bands = [summary.count_column(encoder, rows, i, about) for i, about in enumerate(reference["columns"])]
    unseen = np.array([summary.count_unseen(encoder, rows, i) for i in encoder.categories], np.int64)
    return np.concatenate([*bands, summary.count_numbers(scores, reference["score"]["edges"]), unseen])


def compared(encoder: Encoder, reference: dict[str, Any], all_counts: np.ndarray) -> dict[str, Any]:
    """From what `counted` gives for at least one row."""
    sizes = [len(about["shares"]) for about in (*reference["columns"], reference["score"])]
    *counts, last = np.split(all_counts, np.cumsum(sizes))
    size, unseen = int(counts[-1].sum()), dict(zip(encoder.categories, last.tolist(), strict=True))
    trained, columns = reference["rows"], {}
    for i, (name, about) in enumerate(zip(encoder.names, reference["columns"], strict=True)):
        columns[name] = _compared(about["shares"], trained, counts[i])
        if i in unseen:
            columns[name] |= {"unseen_rate": unseen[i] / size, "unseen_rate_in_validation": about["unseen"]}
    score = _compared(reference["score"]["shares"], reference["held_out_rows"], counts[-1])
    return {"rows": size, "score": score, "columns": columns}
