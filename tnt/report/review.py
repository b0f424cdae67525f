"""Measuring a saved model on labelled rows: by segment, and beside an existing model's scores."""

import dataclasses
from typing import Any

import numpy as np
import pyarrow as pa

from tnt.errors import InputError, shown
from tnt.features.columns import Column
from tnt.features.values import bind, canonical
from tnt.model.file_rows import KEPT, FileRows
from tnt.model.model import Model
from tnt.tasks.metrics import Tally

MAX_SEGMENTS = 100
_CALIBRATED = ("logloss", "logloss_interval")


def review(model: Model, rows: FileRows, weight: str | None, segment: str | None, rival: str | None) -> dict[str, Any]:
    """`rival` is a column of probabilities or values. Scores on another scale are compared by rank alone."""
    target, available = model.parts.target, rows.files.schema.names
    if rival and target.task.has_output_per_class:
        raise InputError("--compare takes one score column, so it cannot serve a multiclass model.")
    if model.parts.preprocessor.spans_rows:
        raise InputError("--data needs one example a row. To measure a model of sequences, train it with --test.")
    label, segment, rival = (name and bind(name, available) for name in (target.name, segment, rival))
    weight = weight if weight in available else None
    is_spelled = not target.classes or target.reading.decimal is not None
    extra = {name: Column(name, "number") for name in (rival, weight) if name and name not in model.columns}
    extra[str(label)] = Column(str(label), "number" if is_spelled else "category", reading=target.reading)
    rows = dataclasses.replace(
        rows,
        columns=[*rows.columns, *extra.values()],
        stored_names=[*rows.stored_names, *extra],
        keep=(segment,) if segment else (),
    )

    def numbers(batch: pa.Table, name: str) -> np.ndarray:
        values = np.asarray(canonical(name, batch[name], "number"))
        if not np.isfinite(values).all():
            raise InputError(f"Column {shown(name)} has missing or infinite values. Remove those rows.")
        return values

    low, high = np.inf, -np.inf
    for batch in rows if rival else ():
        low, high = min(low, numbers(batch, str(rival)).min()), max(high, numbers(batch, str(rival)).max())
    by_rank = target.task.has_positive_class and not 0 <= low <= high <= 1
    tallies: dict[str | None, list[Tally]] = {}
    for batch in rows:
        labels = target.encode(batch[label])
        if np.isnan(labels).any():
            raise InputError(f"Label {shown(label)} is null in some rows. Remove them.")
        scores = [model.parts.frame_scores(batch)]
        if rival:
            given = numbers(batch, rival)[:, None]
            scores.append((given - low) / (high - low or 1) * 8 - 4 if by_rank else target.task.scores(given))
        truth, weights = target.matrix(labels), numbers(batch, weight) if weight else np.ones(len(batch))
        groups: dict[str | None, Any] = {None: slice(None)}
        if segment:
            coded = pa.array(canonical(segment, batch[KEPT + segment], "category")).dictionary_encode()
            if len({*tallies, *coded.dictionary.to_pylist()} - {None}) > MAX_SEGMENTS:
                raise InputError(f"Segment column {shown(segment)} has over {MAX_SEGMENTS} values. Group them first.")
            groups |= {value: coded.indices.to_numpy() == i for i, value in enumerate(coded.dictionary.to_pylist())}
        for key, chosen in groups.items():
            new = [Tally.of(target.task, each[chosen], truth[chosen], weights[chosen]) for each in scores]
            tallies[key] = [a + b for a, b in zip(tallies[key], new, strict=True)] if key in tallies else new
    if not tallies:
        raise InputError("The data has no rows.")
    segments = []
    for key in [None, *sorted(key for key in tallies if key is not None)]:
        metrics = [tally.metrics() for tally in tallies[key]]
        if rival and by_rank:
            metrics[1] |= dict.fromkeys(_CALIBRATED)
        segments.append(
            ("All" if key is None else key or "(missing)", list(zip(("This model", rival), metrics, strict=False)))
        )
    return {"name": rows.files.root.rpartition("/")[2], "segment": segment, "segments": segments}
