"""run.json, the record of how a run's model was made, and the part of it that goes along with the model."""

import copy
from typing import Any

from tnt.errors import InputError
from tnt.pipeline_spec import PipelineSpec
from tnt.runtime import storage

_KEYS = ("format", "rows", "results", "seconds", "settings")


def read_record(run: str) -> dict[str, Any]:
    path = f"{run}/run.json"
    record = storage.read_json(path)
    if not isinstance(record, dict) or not record.keys() >= set(_KEYS):
        raise InputError(f"{path} is damaged, or is not TNT's. Restore it from a copy, or run `tnt train` again.")
    return record


def measurements_of(record: dict[str, Any]) -> dict[str, Any]:
    """How the model did, and what it takes to measure it again. Unlike the whole record, this quotes no row."""
    columns = record["settings"]["columns"]
    return {
        "results": record["results"],
        "saved": PipelineSpec.parse(record["settings"]["pipeline"]).last,  # What the results call this model.
        "columns": {role: columns.get(role) for role in ("weight", "query")},
        "points": record.get("points"),
    }


def metrics_in(measurements: dict[str, Any]) -> dict[str, Any]:
    """What `Model.metrics` gives."""
    if "results" not in measurements:
        return {}
    by_split = copy.deepcopy({split: result["metrics"] for split, result in measurements["results"].items()})
    split = "test" if "test" in by_split else "validation"
    return {**by_split[split][measurements["saved"]], "split": split, **by_split}
