"""The few columns that did most to a score, as text for the person it concerns."""

import numpy as np
import pyarrow as pa

from tnt import settings
from tnt.explain import phrases
from tnt.features.encoder import Encoder, Rows
from tnt.features.values import bind


def reasons(
    encoder: Encoder, config: settings.Reasons, table: pa.Table, rows: Rows, contributions: np.ndarray, count: int
) -> dict[str, pa.Array]:
    """`reason_1` to `reason_count` from contributions (n, columns); null where no further column pushed that way.

    Columns that share a reason text are added up first, and the text is followed by the one that did most.
    """
    sign = 1 if config.direction == "raise" else -1
    groups: dict[str | int, list[int]] = {}
    for text, names in config.texts.items():
        groups[text] = [
            encoder.names.index(bind(name, encoder.names, "Setting reasons.texts: column")) for name in names
        ]
    grouped = {column for members in groups.values() for column in members}
    groups |= {column: [column] for column in range(len(encoder.names)) if column not in grouped}
    pushes = sign * contributions
    totals = np.column_stack([pushes[:, members].sum(axis=1) for members in groups.values()])
    leaders = np.column_stack([np.array(members)[pushes[:, members].argmax(axis=1)] for members in groups.values()])
    prefixes = np.array([f"{key}: " if isinstance(key, str) else "" for key in groups], object)
    order = np.argsort(-totals, axis=1, kind="stable")
    everyone, out = np.arange(len(order)), {}
    # What is left when a column's effects cancel is rounding, not a reason.
    least = 1e-12 * np.maximum(np.abs(totals).max(axis=1), 1)
    for rank in range(count):
        texts = np.full(len(order), None, object)
        if rank < len(groups):
            group = order[:, rank]
            total, leader = totals[everyone, group], leaders[everyone, group]
            for column in np.unique(leader[total > least]):
                chosen = np.flatnonzero((leader == column) & (total > least))
                amounts = np.array([f" ({phrases.amount(sign * value)})" for value in total[chosen].tolist()], object)
                texts[chosen] = prefixes[group[chosen]] + phrases.cells(encoder, table, rows, column, chosen) + amounts
        out[f"reason_{rank + 1}"] = pa.array(texts, pa.string())
    return out
