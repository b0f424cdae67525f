"""The columns that `tnt score` and `tnt embed` add to their rows."""

import numpy as np
import pyarrow as pa

from tnt import settings
from tnt.data.datasets import Dataset
from tnt.errors import InputError
from tnt.explain import reasons
from tnt.features.encoder import Rows
from tnt.kernels.compiled import spans
from tnt.model.parts import Parts
from tnt.runtime import shards

_SHAPLEY_VALUES_AT_ONCE = 2**21


def scored(parts: Parts, dataset: Dataset, reason_count: int = 0, wording: settings.Reasons | None = None) -> pa.Table:
    rows = parts.preprocessor.table_rows(dataset.table)
    scores = parts.scores(rows, dataset.signal)
    columns = parts.task.output_columns(scores, parts.target.class_values)
    if reason_count:
        found = _reasons(parts, dataset.table, rows, scores.argmax(axis=1), reason_count, wording or parts.reasons)
        columns |= dict(zip(found.column_names, found.columns, strict=True))
    return pa.table(columns)


def _reasons(
    parts: Parts, table: pa.Table, rows: Rows, outputs: np.ndarray, count: int, wording: settings.Reasons
) -> pa.Table:
    """Shapley values take (rows, columns, outputs) numbers, so they are worked out for a few rows at a time."""
    explainer, encoder = parts.exact_explainer(), parts.encoder
    step = _SHAPLEY_VALUES_AT_ONCE // (len(encoder.columns) * parts.target.outputs) + 1
    tables = []
    for start, stop in spans(len(outputs), step) or [(0, 0)]:
        some = rows.take(slice(start, stop))
        contributions = explainer.shapley(some)[np.arange(stop - start), :, outputs[start:stop]]
        tables.append(pa.table(reasons.reasons(encoder, wording, table[start:stop], some, contributions, count)))
    return pa.concat_tables(tables)


def embedded(parts: Parts, dataset: Dataset) -> pa.Table:
    if parts.forest is None:
        raise InputError("This model's pipeline has no first stage, or a deep forest, so there are no leaves to embed.")
    leaves = parts.forest.reached(parts.encoder, parts.preprocessor.table_rows(dataset.table))
    columns = parts.forest.embedding(leaves, np.ones(leaves.shape, bool))
    return pa.table({name: shards.to_arrow(values) for name, values in columns.items()})
