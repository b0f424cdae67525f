"""Several pipelines on one prepared table."""

import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

from tnt.errors import InputError, shown, warn_of
from tnt.model.record import measurements_of, metrics_in
from tnt.pipeline import configuration, unread_settings
from tnt.pipeline.resuming import changed_after_prepare
from tnt.pipeline_spec import PipelineSpec
from tnt.runtime import storage
from tnt.settings import Settings, flatten, resolve

_SIZES = ("forest.trees", "student.trees")


def folders(out: str, names: list[str]) -> dict[str, str]:
    if not names:
        raise InputError("Name the pipelines to compare, such as --pipeline gbdt,deepfm,jsdf-deepfm-dgbdt.")
    found: dict[str, str] = {}
    for name in names:
        folder = f"{out}/" + re.sub(r"[^\w.=-]+", "_", name).strip("._").lower()
        if folder in (f"{out}/", f"{out}/work", f"{out}/model", *found.values()):
            raise InputError(f"The name {shown(name)} gives no folder of its own. Choose another.")
        found[name] = folder
    return found


def _unsuited(config: Settings) -> set[str]:
    values = config.as_given()
    # A model of one tree would stop being one, and so no longer be what the comparison asked for.
    single = {key for spec in config.models.present for key in _SIZES if spec.defaults.get(key) == 1}
    resized = [key for key in single if values.get(key, 1) != 1]
    return {*configuration.conflicts(config), *unread_settings.misplaced(config), *resized}


def variant_settings(shared: Settings, variants: Mapping[str, Mapping[str, Any]]) -> dict[str, Settings]:
    """A shared setting is for the pipelines that it suits. If it suits none, it stays, to be obeyed or refused."""
    for changes in variants.values():
        changed_after_prepare(shared, changes)  # This refuses what cannot differ between them.
    configs = {name: resolve(shared.as_given(), changes) for name, changes in variants.items()}
    unsuited = {name: _unsuited(config) for name, config in configs.items()}
    unsuited_to_all = set.intersection(*unsuited.values())
    for name, keys in unsuited.items():
        left_out = keys - unsuited_to_all - set(flatten(variants[name]))
        configs[name] = resolve({key: value for key, value in configs[name].as_given().items() if key not in left_out})
        warn_of(f"Setting {key} does not apply to the pipeline {name}." for key in sorted(left_out))
    return configs


def in_sharing_order(configs: dict[str, Settings]) -> list[str]:
    """The work folder holds one result for each stage, so pipelines that start alike must follow each other."""

    def stages(name: str) -> str:
        config, plan = configs[name], configs[name].models
        first = plan.first and (plan.first.name, configuration.first_stage(config))
        return repr((first, plan.teacher and plan.teacher.name, configuration.teacher(config)))

    return sorted(configs, key=stages)


def table(runs: dict[str, str]) -> pd.DataFrame:
    """Each saved model's metrics, its stages' seconds, and its folder.

    The metrics are of the rows that `attrs["split"]` names, and then again as `validation_auc` and so on.
    `attrs["baseline"]` has those of a model that reads no input, for each split.
    """

    def single(metrics: dict[str, Any], prefix: str = "") -> dict[str, Any]:
        return {prefix + key: value for key, value in metrics.items() if not key.endswith("_interval")}

    rows = {}
    for name, folder in runs.items():
        record = storage.read_json(f"{folder}/run.json")
        found = metrics_in(measurements_of(record))
        split, saved = found["split"], PipelineSpec.parse(record["settings"]["pipeline"]).last
        rows[name] = single(found[split][saved]) | single(found["validation"][saved], "validation_")
        rows[name] |= {"seconds": sum(record["seconds"].values()), "run": folder}
    baseline = {each: single(found[each]["baseline"]) for each in ("validation", split) if "baseline" in found[each]}
    frame = pd.DataFrame.from_dict(rows, orient="index").rename_axis("pipeline")
    frame.attrs = {"split": split, "baseline": baseline}
    return frame
