"""What earlier releases stored, as today's code expects it. No other module knows of an earlier format.

A model's arrays have never changed their meaning, so only its description and the files around it need work.
"""

import copy
import dataclasses
from typing import Any

from tnt.features.columns import Column
from tnt.features.spelling.reading import Reading
from tnt.model.record import measurements_of, read_record
from tnt.model.year_ranges import last_year
from tnt.runtime import storage

Json = dict[str, Any]
FORMATS = (1, 2)
_BACKGROUND_ROWS = 5000  # Format 1 did not count its background, which had up to this many training rows.


def upgraded(description: Json) -> Json:
    """The content of model.json, with every key that a model saved today would have."""
    found = copy.deepcopy(description)
    parts, summary = found["parts"], found["summary"]
    found.setdefault("requires", [])
    found["target"] = {"parameters": {}, "reading": {}} | found["target"]
    summary.setdefault("rows", summary.get("background_rows", _BACKGROUND_ROWS))
    summary.setdefault("held_out_rows", summary["rows"] / 8)
    terms = {"soft-trees": ["amounts", "trees"], "soft-trees-and-pairs": ["amounts", "trees", "pairs"]}
    if parts["predictor"]["type"] in terms:
        parts["predictor"].setdefault("terms", terms[parts["predictor"]["type"]])
    if found["format"] == 1:
        for column, seen in zip(parts["encoder"]["columns"], summary["columns"], strict=True):
            _add_reading(column, seen)
        if (front := parts.get("front")) and front["type"] == "sequences":
            for column in (front["time"], *front["channels"], *front["others"]):
                _add_reading(column, None)
    return found


def _add_reading(column: Json, seen: Json | None) -> None:
    """Format 1 saved none, so it is worked out from the column's summary. The raw columns of a sequence lack that."""
    plain = Column(column["name"], column["kind"], tuple(column["special"]))
    # If training missed a code that came as float32, its trees have learned that value as an ordinary number.
    values = {*seen.get("grid", ()), *seen.get("edges", ())} if seen else set()
    missed = seen is None or bool(values & set(plain.rounded_codes(is_float32=True)))
    year = last_year(seen["grid"]) if seen and plain.kind == "date" else None
    column |= {"reading": dataclasses.asdict(Reading(last_year=year, inferred=True, exact_codes=missed))}
    column["role"] = "input"


def record_outside_history(run: str, version: str, current: str | None) -> Json | None:
    """Released runs have their current version's record in run.json alone, and format 1 does not name the version."""
    record = read_record(run) if storage.exists(f"{run}/run.json") else None
    return record if record and record.get("version", current) == version else None


def measurements_in_record(run: str, version: str, current: str | None) -> Json:
    """Format 1 kept a model's measurements only in that record."""
    record = record_outside_history(run, version, current)
    return measurements_of(record) if record else {}
