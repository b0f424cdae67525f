"""`tnt compare`."""

from typing import Any

from tnt import api
from tnt.runtime.progress import console, metrics_table


def compare_pipelines(
    data: str, label: str | None, out: str, names: list[str], given: dict[str, Any], **flags: Any
) -> None:
    pipelines = [name.strip() for listed in names for name in listed.split(",") if name.strip()]
    table = api.compare(data, label, out, pipelines, settings=given, **flags)
    metrics = table.astype(object).where(table.notna(), None).to_dict("index")
    console().print(metrics_table(table.attrs["split"], metrics))
