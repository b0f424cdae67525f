"""From what a user gives, as a mapping, a file or flags, to validated settings."""

import difflib
import re
from collections.abc import Mapping
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

import yaml
from pydantic import TypeAdapter, ValidationError

from tnt.errors import InputError, shown
from tnt.settings.sections import DEFAULTS, KEYS, SECTIONS, Settings, flatten
from tnt.tasks import Task

# Runs that were stored before run.json had `given` list at least these keys, whether they were set or not.
_ALWAYS_RECORDED = {
    "input": "separator encoding decimal date_format missing drop_null_labels",
    "columns": "id weight time group ignore categorical special",
    "split": "validation test stratify",
    "features": "vocabulary min_count folds prior_rows",
    "forest": "trees depth bins feature_share bootstrap min_leaf_rows shrinkage strength group_size memory_mb",
    "teacher": "embedding hidden dropout min_count leaves members blend learning_rate weight_decay batch_size epochs",
    "student": "trees depth alpha temperature max_features_per_tree monotone undistilled learning_rate batch_size",
}


def _likely_meant(key: str) -> list[str]:
    """Keys that differ by a slip of the hand, or by their section. Sharing a section alone makes no two alike."""

    def likeness(first: str, second: str) -> float:
        first, second = (re.sub(r"[\W_]", "", each.lower()) for each in (first, second))
        return difflib.SequenceMatcher(None, first, second).ratio()

    section, _, name = key.rpartition(".")
    if respelled := [each for each in KEYS if likeness(key, each) == 1]:
        return respelled
    by_name = {each: found for each in KEYS if (found := likeness(name, each.rpartition(".")[2])) >= 0.8}
    in_section = [each for each in by_name if likeness(section, each.rpartition(".")[0]) >= 0.7]
    near = in_section or [each for each in by_name if by_name[each] == 1 or not section]
    return [each for each in near if by_name[each] == max(map(by_name.__getitem__, near))]


def _keys_set(layer: dict[str, Any]) -> set[str]:
    """The keys that a pipeline must obey or refuse, and may not give a default of its own. Null sets nothing.

    The settings of a run.json list the keys that were not set too. There, a key is set if `given` names it, or if its
    value is not the default.
    """
    keys = {key for key, value in layer.items() if value is not None} - {"given"}
    lists_all = all(f"{section}.{name}" in layer for section, own in _ALWAYS_RECORDED.items() for name in own.split())
    if not (lists_all or "given" in layer):
        return keys
    given = layer.get("given", ())
    if not isinstance(given, list | tuple):
        raise InputError("The entry `given` lists the keys that a run was given. Leave it as run.json has it.")
    values = {key: tuple(layer[key]) if isinstance(layer[key], list) else layer[key] for key in keys}
    return {key for key in keys if key in given or values[key] != DEFAULTS[key]}


@cache
def _validator() -> TypeAdapter[Settings]:
    return TypeAdapter(Settings)


def resolve(*layers: Mapping[str, Any] | None) -> Settings:
    """Validate settings given as nested or dotted keys. Later layers win."""
    tree: dict[str, Any] = {}
    flat = [flatten(layer or {}) for layer in layers]
    values = {key: value for layer in flat for key, value in layer.items() if key != "given"}
    for key, value in values.items():
        if key not in KEYS:
            near = " or ".join(_likely_meant(key))
            raise InputError(
                f"Unknown setting {key}. " + (f"Did you mean {near}?" if near else "See docs/settings.md.")
            )
        section, _, name = key.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[name] = value
    given: set[str] = set()
    for layer in flat:
        given = (given - layer.keys()) | _keys_set(layer)
    if {"decision.threshold", "decision.false_negative_cost"} <= given:
        raise InputError("Settings decision.threshold and decision.false_negative_cost both set the cut-off. Keep one.")
    try:
        return _validator().validate_python(tree | {"given": sorted(given)})
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"][: 2 if first["loc"][0] in SECTIONS else 1]))
        rule = first["msg"].removeprefix("Value error, ")
        raise InputError(f"Setting {key} cannot be {shown(first['input'])}. {rule}.") from None


def require_plain_table(given: Mapping[str, Any]) -> None:
    config = resolve(given)
    if config.columns.data_kind or config.models.needs_images:
        raise InputError("The estimators take one example a row. For sequences and images, use tnt.train.")


def estimator_task(given: Mapping[str, Any], usual: Task) -> str:
    """The name of the task for a classifier or a regressor, whose settings may ask for another of its kind."""
    task = resolve(given).chosen_task or usual
    if task.has_classes != usual.has_classes:
        raise InputError(f"Setting task cannot be {task} for this estimator. Remove it, or use the other estimator.")
    return task.name


def read_config(name: str) -> dict[str, Any]:
    """Read a YAML file, or the shipped preset of that name."""
    shipped = resources.files("tnt") / "presets"
    # A wheel holds the presets inside the package. A checkout has them beside it.
    preset = (shipped if shipped.is_dir() else Path(__file__).parents[2] / "conf") / f"{name}.yaml"
    try:
        text = (preset if preset.is_file() else Path(name)).read_text(encoding="utf-8-sig")
        config = yaml.safe_load(text) or {}
    except (OSError, UnicodeError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read the config {name}: {error}") from None
    if not isinstance(config, dict):
        raise InputError(f"The config {name} must be a YAML mapping, such as `forest: {{trees: 80}}`.")
    return config


def parse_assignments(assignments: list[str]) -> dict[str, Any]:
    """Read `KEY=VALUE` flags, each value as YAML."""
    values = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, not {shown(assignment)}.")
        try:
            values[key.strip()] = yaml.safe_load(text)
        except yaml.YAMLError:
            raise InputError(f"The value of {key} is not YAML. Put it in quotes: --set '{key}=\"{text}\"'.") from None
    return flatten(values)
