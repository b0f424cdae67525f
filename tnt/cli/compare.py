"""`tnt compare`."""

from typing import Any

from tnt import api
from tnt.runtime.progress import console, metrics_table


def compare_pipelines(
    data: str, label: str | None, out: str, names: list[str], given: dict[str, Any], **flags: Any
) -> None:
    pipelines = [name.strip() for listed in names for name in listed.split(",") if name.strip()]
    table = api.compare(data, label, out, pipelines, settings=given, **flags)
    rows = table.astype(object).where(table.notna(), None).to_dict("index")
    keys = [key.removeprefix("validation_") for key in table if key.startswith("validation_")]
    for split in dict.fromkeys((table.attrs["split"], "validation")):
        prefix = "validation_" * (split == "validation")
        found = {
            name: {key: row[prefix + key] for key in keys} | {"seconds": row["seconds"]} for name, row in rows.items()
        }
        # A model that was kept from an earlier release has no baseline beside it.
        baseline = table.attrs["baseline"].get(split)
        first = {"baseline": baseline | {"seconds": 0}} if baseline else {}
        console().print(metrics_table(split, first | found))
