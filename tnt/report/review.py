"""Measuring a saved model on labelled rows: by segment, and beside an existing model's scores."""

import dataclasses
from typing import Any

import numpy as np
import pyarrow as pa

from tnt.errors import SHARED_ROWS, InputError, shown
from tnt.features.columns import Column
from tnt.features.values import bind, canonical
from tnt.model.evaluation import finite_numbers, truth_columns, truth_in
from tnt.model.file_rows import KEPT, FileRows
from tnt.model.model import Model
from tnt.tasks.metrics import Tally

MAX_SEGMENTS = 100
_RARE = " (rare values)"  # No cell starts with a space.
_CALIBRATED = ("logloss", "logloss_interval", "calibration_error")


def review(model: Model, rows: FileRows, segment: str | None, rival: str | None) -> dict[str, Any]:
    """`rival` is a column of probabilities or values. Scores on another scale are compared by rank alone."""
    target, available = model.parts.target, rows.files.schema.names
    if rival and target.outputs > 1:
        raise InputError(f"--compare takes one score column, so it cannot serve a {target.task} model.")
    segment, rival = (name and bind(name, available) for name in (segment, rival))
    columns = truth_columns(model.parts, model.measurements.get("columns", {}), available)
    rows = rows.also([*columns.values(), *([Column(rival, "number")] if rival else [])])
    rows = dataclasses.replace(rows, keep=(segment,) if segment else ())
    low, high = np.inf, -np.inf
    for batch in rows if rival else ():
        given = finite_numbers(batch, str(rival))
        low, high = min(low, given.min()), max(high, given.max())
    by_rank = target.task.has_positive_class and not 0 <= low <= high <= 1
    tallies: dict[str | None, list[Tally]] = {}
    # A query's rows may lie anywhere in the files.
    for batch in [rows.whole()] if target.task.has_queries else rows:
        truth, weights, queries = truth_in(model.parts, columns, batch)
        scores = [model.parts.frame_scores(batch)]
        if rival:
            given = finite_numbers(batch, rival)[:, None]
            scores.append((given - low) / (high - low or 1) * 8 - 4 if by_rank else target.task.scores(given))
        groups: dict[str | None, Any] = {None: slice(None)}
        if segment:
            coded = pa.array(canonical(segment, batch[KEPT + segment], "category")).dictionary_encode()
            if len({*tallies, *coded.dictionary.to_pylist()} - {None}) > MAX_SEGMENTS:
                raise InputError(f"Segment column {shown(segment)} has over {MAX_SEGMENTS} values. Group them first.")
            groups |= {value: coded.indices.to_numpy() == i for i, value in enumerate(coded.dictionary.to_pylist())}
        for key, chosen in groups.items():
            own = truth[chosen], weights[chosen], None if queries is None else queries[chosen]
            new = [Tally.of(target.task, each[chosen], *own) for each in scores]
            tallies[key] = [a + b for a, b in zip(tallies[key], new, strict=True)] if key in tallies else new
    if not tallies:
        raise InputError("The data has no rows.")
    for key in [key for key, own in tallies.items() if key and own[0].sums[0] < SHARED_ROWS]:
        few = tallies.pop(key)
        tallies[_RARE] = [a + b for a, b in zip(tallies[_RARE], few, strict=True)] if _RARE in tallies else few
    segments, decisions = [], []
    for key in [None, *sorted(key for key in tallies if key is not None)]:
        metrics = [tally.metrics() for tally in tallies[key]]
        if rival and by_rank:
            metrics[1] |= dict.fromkeys(_CALIBRATED)
        name, cutoffs = "All" if key is None else key or "(missing)", tallies[key][0].cutoffs
        segments.append((name, list(zip(("This model", rival), metrics, strict=False))))
        decisions += [(name, cutoffs.rates())] if cutoffs else []
    return {
        "name": rows.files.root.rpartition("/")[2],
        "segment": segment,
        "segments": segments,
        "decisions": decisions,
        "cutoffs": tallies[None][0].details(0, 1)["cutoffs"],
    }
