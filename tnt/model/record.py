"""Reading run.json, the record of how a run's model was made."""

from typing import Any

from tnt.errors import InputError
from tnt.runtime import storage

_KEYS = ("format", "rows", "results", "seconds", "settings")


def read_record(run: str) -> dict[str, Any]:
    path = f"{run}/run.json"
    record = storage.read_json(path)
    if not isinstance(record, dict) or not record.keys() >= set(_KEYS):
        raise InputError(f"{path} is damaged, or is not TNT's. Restore it from a copy, or run `tnt train` again.")
    return record
