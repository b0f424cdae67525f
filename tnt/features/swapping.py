"""Made-up rows for a teacher to label: real rows, with some of their cells swapped in from other rows.

They show the student what the teacher thinks between the real rows, where the table says nothing.
"""

from typing import Any

import numpy as np

from tnt.features.encoder import Encoder


def draw_sources(
    rows: int, columns: int, count: int, share: float, seed: int | tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """The real row (count,) that each new row starts from, and the one behind each of its cells (columns, count).

    On average, `share` of the cells are swapped. Each row draws its own, so some stay close to the data and some stray.
    """
    random = np.random.default_rng(seed)
    bases = np.resize(random.permutation(rows), count)
    is_swapped = random.random((columns, count), np.float32) < random.uniform(0, 2 * share, count)
    return bases, np.where(is_swapped, random.integers(rows, size=(columns, count)), bases)


def swapped(encoder: Encoder, real: dict[str, np.ndarray], sources: np.ndarray) -> dict[str, np.ndarray]:
    """The new rows' `features`, `bins`, `fields` and any `items`, from those of the `real` rows (n, width).

    Each of these numbers follows from one raw cell, so all that belong to a column are taken from the same row. A
    category's mean is then out of fold, as it is for any training row.
    """
    owners: dict[str, Any] = {
        "features": encoder.feature_columns,
        "bins": encoder.feature_columns,
        "fields": encoder.categories,
    }
    if "items" in real:
        owners["items"] = np.repeat([bag.column for bag in encoder.bags], real["items"].shape[1] // len(encoder.bags))
    return {name: np.take_along_axis(real[name], sources[columns].T, axis=0) for name, columns in owners.items()}
