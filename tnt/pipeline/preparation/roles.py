"""Which column is the label, which are inputs, and which have another role. Only their names are needed."""

import dataclasses
import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from tnt import settings
from tnt.data import frames
from tnt.data.files import Files, check_names, is_index
from tnt.data.json_lines import NESTED
from tnt.errors import InputError, shown
from tnt.features.columns import Column
from tnt.features.spelling.reading import Reading
from tnt.features.values import bind, bind_each, declared_kind

MAX_COLUMNS = 10_000


@dataclass(frozen=True)
class Roles:
    """Columns by the names they have in the data."""

    label: str
    inputs: list[str]
    categorical: set[str]
    special: dict[str, tuple[float, ...]]
    id: str | None
    weight: str | None
    time: str | None
    group: str | None
    entity: str | None
    image: str | None
    # The teacher's column is also the label, if the data has no other.
    teacher: str | None
    query: str | None = None
    # These two count among the inputs, since scoring needs them too.
    exposure: str | None = None
    offset: str | None = None
    text: set[str] = field(default_factory=set)
    numeric: set[str] = field(default_factory=set)  # These are never taken for ids.
    # These columns pass through untouched. Each has its rough size in bytes a row.
    carried: dict[str, int] = field(default_factory=dict)
    # Each text column that holds numbers or dates has a reading.
    readings: dict[str, Reading] = field(default_factory=dict)

    @property
    def used(self) -> list[str]:
        named = (self.label, self.id, self.weight, self.time, self.group, self.entity, self.teacher, self.query)
        return list(dict.fromkeys([*self.inputs, *(name for name in named if name is not None)]))

    def with_categories(self, names: Iterable[str]) -> "Roles":
        return dataclasses.replace(self, categorical=self.categorical | set(names))

    def of_examples(self, columns: list[Column], carried: dict[str, int]) -> "Roles":
        """The roles once sequences or images have become examples with these columns."""
        return dataclasses.replace(
            self,
            inputs=[column.name for column in columns],
            categorical={column.name for column in columns if column.kind == "category"},
            special={column.name: column.special for column in columns if column.special},
            entity=None,
            image=None,
            carried=carried,
        )


def assign_roles(names: list[str], label: str, config: settings.Columns) -> Roles:
    check_names([name for name in names if name])

    def one(setting: str) -> str | None:
        name = getattr(config, setting)
        return None if name is None else bind(name, names, f"Setting columns.{setting}: column")

    def many(setting: str) -> list[str]:
        return bind_each([*getattr(config, setting)], names, f"Setting columns.{setting}: column")

    single = {"teacher": config.teacher and bind(config.teacher, names, "The teacher's column")}
    label = bind(label, names, "Label")
    single |= {role: one(role) for role in ("id", "weight", "time", "group", "entity", "image", "query")}
    added = {role: one(role) for role in ("exposure", "offset")}
    for role, name in (single | added).items():
        if name == label and role != "teacher":
            raise InputError(f"Column {shown(label)} cannot be both the label and columns.{role}.")
    if config.time and config.group and not config.entity:
        raise InputError("Settings columns.time and columns.group ask for two different splits. Keep one of them.")
    taken = {label, *single.values(), *many("ignore")} - set(added.values())
    if chosen := set(many("use")):
        if clashing := chosen & {label, *many("ignore")}:
            what = "the label" if label in clashing else "in columns.ignore"
            name = label if label in clashing else min(clashing)
            raise InputError(f"Column {shown(name)} is {what}, so it cannot be in columns.use. Remove it from there.")
        taken |= set(names) - chosen - set(added.values())
    inputs = [name for name in names if name not in taken and not is_index(name)]
    inputs = [single["image"]] if single["image"] else inputs
    if not set(inputs) - set(added.values()):
        raise InputError(
            "No column is left to learn from. Check columns.use and columns.ignore, "
            "and that the table has more than a label."
        )
    if len(inputs) > MAX_COLUMNS:
        raise InputError(
            f"The table has {len(inputs):,} inputs; the limit is {MAX_COLUMNS:,}. List some in columns.ignore."
        )
    special = dict(zip(many("special"), config.special.values(), strict=True))
    kinds = {kind: set(many(kind)) for kind in ("text", "categorical", "numeric")}
    _check_one_kind_each({role: {name} for role, name in added.items() if name} | kinds)
    return Roles(
        label,
        inputs,
        kinds["categorical"],
        special,
        text=kinds["text"],
        numeric=kinds["numeric"],
        carried={},
        readings={},
        **single,
        **added,
    )


def _check_one_kind_each(named: dict[str, set[str]]) -> None:
    for first, second in itertools.combinations(named, 2):
        if both := named[first] & named[second]:
            raise InputError(f"Column {shown(min(both))} is in both columns.{first} and columns.{second}. Keep one.")


def column_names(data: Any) -> list[str]:
    if isinstance(data, Files):
        return list(data.schema.names)
    return list(data.columns) if frames.is_spark(data) else frames.column_names(data)


def plan_roles(data: Any, test: Any, label: str, config: settings.Settings, validation: Any = None) -> Roles:
    """What can be settled, and refused, from the columns alone."""
    roles = assign_roles(column_names(data), label, config.columns)
    used = set(roles.used)
    for each in data.schema if isinstance(data, Files) else ():
        # What a JSON file has in a nested column is not known until that is read.
        if each.name in used and each.name != roles.image and each.type != NESTED:
            declared_kind(each.name, each.type)
    for split, table in (("test", test), ("validation", validation)):
        if table is not None:
            bind_each(roles.used, column_names(table), f"For the {split} data, column")
    # The reasons of a sequence name its summaries, which are checked once they exist.
    if not roles.entity:
        check_reasons(config.reasons, roles)
    return roles


def check_reasons(config: settings.Reasons, roles: Roles) -> None:
    for name in (name for names in config.texts.values() for name in names):
        bind(name, roles.inputs, "Setting reasons.texts: column")
