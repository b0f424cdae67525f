"""Going on from prepared rows: in a later job, or with another pipeline."""

from collections.abc import Mapping
from typing import Any

from tnt.errors import InputError
from tnt.pipeline import unread_settings
from tnt.pipeline.prepare import Prepared
from tnt.runtime import storage, work_files
from tnt.runtime.run import Run, work_digest
from tnt.settings import Settings, flatten, resolve

_FIXED_BY_PREPARE = (
    *("seed", "task", "quantiles", "tweedie_power", "positive", "negative_rate", "teacher.min_count"),
    *("warm_start", "half_life", "model_mb"),
    *("input.", "columns.", "sequences.", "images.", "split.", "features."),
)


def save_settings(run: Run) -> None:
    saved = {"code": work_digest(), "work": run.work, "settings": run.settings.as_given()}
    storage.write_json(f"{run.work}/_settings.json", saved)


def resumed_settings(work: str, changes: dict[str, Any]) -> Settings:
    """The settings that the run last had, with changes to the stages after the first."""
    if not storage.exists(f"{work}/_settings.json"):
        raise InputError(f"Nothing is prepared in {work}. Run `tnt train` first, with --until prepare if you like.")
    saved = storage.read_json(f"{work}/_settings.json", "Run `tnt train` again.")
    if (saved["code"], saved["work"]) != (work_digest(), work):
        raise InputError(f"{work} was prepared by another build of TNT, or in another place. Run `tnt train` again.")
    return changed_after_prepare(resolve(saved["settings"]), changes)


def changed_after_prepare(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    changed, before = resolve(settings.as_given(), changes), flatten(settings.as_dict())
    # A setting of the earlier pipeline's own does not follow the run to another one.
    if stale := unread_settings.misplaced(changed).keys() - flatten(changes).keys():
        changed = resolve({key: value for key, value in changed.as_given().items() if key not in stale})
    for key, value in flatten(changed.as_dict()).items():
        if key.startswith(_FIXED_BY_PREPARE) and value != before[key]:
            raise InputError(f"Setting {key} was fixed when the data was prepared. To change it, run `tnt train`.")
    return changed


def load_prepared(work: str) -> Prepared:
    prepared: Prepared = work_files.read(f"{work}/_prepared.safetensors")
    return prepared
