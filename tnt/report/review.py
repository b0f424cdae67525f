"""Measuring a saved model on new rows: by segment, beside an existing model's scores, and over time."""

import dataclasses
import functools
import operator
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from tnt import settings
from tnt.errors import SHARED_ROWS, InputError
from tnt.features.values import bind, canonical
from tnt.model import evaluation
from tnt.model.model import Model
from tnt.model.monitoring import Finish, Rival, Sums, Watch
from tnt.model.parts import Parts
from tnt.tasks.metrics import Tally

MAX_SEGMENTS, MAX_PERIODS = 100, 1000
_RARE = " (rare values)"  # No cell starts with a space.
_CALIBRATED = ("logloss", "logloss_interval", "calibration_error")


class Source(Protocol):
    """A table in files or on Spark."""

    name: str
    names: list[str]
    config: settings.Input

    def groups(self, watch: Watch, finish: Finish, most: int) -> dict[Any, Any]:
        """What `finish` makes of each group's sums, in the order of their values. There must be rows."""

    def ends(self, column: str) -> tuple[float, float]:
        """Its least and its greatest number."""


def _total(tallies: list[list[Tally]]) -> list[Tally]:
    return [functools.reduce(operator.add, of_one_model) for of_one_model in zip(*tallies, strict=True)]


def _merged(by_value: dict[Any, list[Tally]]) -> dict[str, list[Tally]]:
    """By the values as categories, with those of few rows put together."""
    alike: dict[str, list[list[Tally]]] = {}
    for value, tallies in by_value.items():
        alike.setdefault(pa.array(canonical("", pa.array([value]), "category"))[0].as_py(), []).append(tallies)
    for text in [text for text, own in alike.items() if text and _total(own)[0].sums[0] < SHARED_ROWS]:
        alike.setdefault(_RARE, []).extend(alike.pop(text))
    return {text or "(missing)": _total(alike[text]) for text in sorted(alike)}


def review(model: Model, source: Source, segment: str | None, rival: str | None, by: str | None) -> dict[str, Any]:
    """`rival` is a column of probabilities or values. Scores on another scale are compared by rank alone."""
    parts, by_rank = model.parts, False
    watch = Watch.of(model, source.names, segment, measures=True, config=source.config)
    if rival:
        if parts.target.outputs > 1:
            raise InputError(f"--compare takes one score column, so it cannot serve a {parts.task} model.")
        low, high = source.ends(rival := bind(rival, source.names))
        by_rank = parts.task.has_positive_class and not 0 <= low <= high <= 1
        watch = dataclasses.replace(watch, rival=Rival(rival, (low, high) if by_rank else None))

    def finish(parts: Parts, sums: Sums) -> tuple[list[Tally], int]:
        return watch.tallies(parts, sums), sums.unlabelled

    groups = source.groups(watch, finish, MAX_SEGMENTS)
    by_value = {value: tallies for value, (tallies, _) in groups.items()}
    everyone = _total([*by_value.values()])
    if segment and parts.task.has_queries:  # A query may span several segments.
        everyone = source.groups(dataclasses.replace(watch, by=None), finish, 1)[None][0]
    segments, decisions = [], []
    for name, tallies in [("All", everyone), *(_merged(by_value).items() if segment else ())]:
        metrics = [tally.metrics(evaluation.units(parts)[1]) for tally in tallies]
        if by_rank:
            metrics[1] |= dict.fromkeys(_CALIBRATED)
        segments.append((name, list(zip(("This model", rival), metrics, strict=False))))
        decisions += [(name, tallies[0].cutoffs.rates())] if tallies[0].cutoffs else []
    return {
        "name": source.name,
        "unlabelled": sum(unlabelled for _, unlabelled in groups.values()),
        "segment": watch.by,
        "segments": segments,
        "decisions": decisions,
        "cutoffs": everyone[0].details(0, 1)["cutoffs"],
        "over_time": by and _over_time(model, source, by),
    }


def _over_time(model: Model, source: Source, by: str) -> dict[str, Any]:
    """A period of few rows is left out, since its figures would be noise, and would tell of single rows."""
    explains = model.parts.explainer is not None
    watch = Watch.of(model, source.names, by, measures=True, drifts=True, explains=explains, config=source.config)

    def finish(parts: Parts, sums: Sums) -> dict[str, Any]:
        metrics, moved = watch.metrics(parts, sums), np.asarray(sums.contributions) / sums.rows
        if metrics["rows"] < SHARED_ROWS:
            metrics = dict.fromkeys(metrics) | {name: metrics[name] for name in ("rows", "unlabelled")}
        return {"metrics": metrics, "drift": watch.drift(parts, sums), "contributions": moved}

    found = source.groups(watch, finish, MAX_PERIODS)
    periods = {value: own for value, own in found.items() if value is not None and own["drift"]["rows"] >= SHARED_ROWS}
    left_out = sum(own["drift"]["rows"] for value, own in found.items() if value not in periods)
    if not periods:
        raise InputError(f"No value of --by {by} has {SHARED_ROWS} rows. Give a column of days, weeks or months.")
    return {"by": watch.by, "periods": periods, "left_out": left_out}
