"""The model that is to be updated: what it knows of its training, and whether new rows suit it."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tnt.errors import InputError, shown
from tnt.features.target import names_class
from tnt.features.values import loose_name
from tnt.model import folders, store, versions
from tnt.model.model import Model
from tnt.pipeline.preparation.learned import Learned
from tnt.pipeline.preparation.roles import Roles
from tnt.pipeline.warm import kept_teacher
from tnt.runtime import storage
from tnt.settings import KEYS, Settings, flatten, resolve

if TYPE_CHECKING:
    from tnt.model.predictor import Stored

# An update keeps the settings that say what the model is, what it must pass and where it is logged, unless it is given
# others. How a run goes is its own affair.
_INHERITED = (
    "seed",
    "negative_rate",
    "half_life",
    "input.missing",
    "columns.",
    "split.",
    "features.",
    "teacher.",
    "student.",
    "decision.",
    "reasons.",
    "gate.",
    "mlflow.",
    "keep_work",
)


@dataclass(frozen=True)
class Earlier:
    model: Model
    run: str
    version: str
    settings: dict[str, Any]
    rows: float  # How many rows' worth of evidence it holds, after any fading.
    fading: float  # What that evidence is multiplied by in this update.
    # Its gates know counts as they would be in a table of this many rows, which is that of its first training.
    count_rows: float
    shrinkage: dict[str, dict[str, float]]  # Of each category column's means, as `Encodings` has it.
    teacher: "Stored | None"
    tables: list[str]  # The fingerprint of each table that it was trained or updated on.
    learned: Learned | None
    notes: list[str]  # What it does not hold, for the user.

    @classmethod
    def open(cls, given: Settings) -> "Earlier":
        path = storage.absolute(str(given.warm_start))
        try:
            model = store.load(path)
        except InputError as error:
            raise InputError(f"Setting warm_start needs the folder of a run. {error}") from None
        assert model.origin
        parts, (run, version) = model.parts, model.origin
        _check_model(model, given, f"Setting warm_start: the model in {path}")
        record = versions.record_of(run, version)
        inherited, notes = _inherited(model, record), []
        # The path that was typed may have been relative, and the run may have moved since.
        if rival := (record or {}).get("compared_with"):
            inherited["gate.no_worse_than"] = run if rival == "." else rival
        if record is None:
            notes.append(
                f"{path} has no run.json, so its gates, and settings such as student.monotone, hold only if they are "
                "given again."
            )
        counted = np.expm1(parts.encoder.encodings[: parts.encoder.vocabulary.starts[:2][-1], 0]).sum()
        guess = record["rows"]["train"] if record else float(counted) or parts.summary["rows"]
        training = parts.summary.get("training", {"rows": guess, "count_rows": guess})
        if inherited.get("columns.weight") and parts.encoder.categories:
            notes.append(
                "A model stores how many rows each category had, not their weights, so those count as average."
            )
        if (teacher := kept_teacher.read(run, version)) is None:
            notes.append(
                "No teacher was kept with the earlier model, so the student goes on from its own scores alone."
            )
        config, recorded = resolve(inherited), (record or {}).get("shrinkage", {}).get("categories", {})
        half_life = given.half_life or config.half_life
        return cls(
            model=model,
            run=run,
            version=version,
            settings=inherited,
            rows=training["rows"],
            fading=0.5 ** (1 / half_life) if half_life else 1.0,
            count_rows=training["count_rows"],
            shrinkage=_shrinkage(model, config, recorded),
            teacher=teacher,
            tables=training.get("tables", [record["fingerprint"]] if record else []),
            learned=Learned.restored(versions.learned_rows(run, version)),
            notes=notes,
        )

    @classmethod
    def of_this_run(
        cls, model: Model, config: Settings, shrinkage: dict[str, dict[str, float]], teacher: "Stored | None"
    ) -> "Earlier":
        """A model that has just been measured, and is to catch up. Its rows are of the same run, so none fade."""
        training = model.parts.summary["training"]
        return cls(
            model=model,
            run="",
            version=folders.name_of(model),
            settings={},
            rows=training["rows"],
            fading=1.0,
            count_rows=training["count_rows"],
            shrinkage=_shrinkage(model, config, shrinkage),
            teacher=teacher,
            tables=training["tables"],
            learned=None,
            notes=[],
        )

    def under(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The inherited settings, with those that are given. Either way to set a cut-off replaces the other."""
        given = flatten(given)
        decides = any(key.startswith("decision.") for key in given)
        return {
            key: value for key, value in self.settings.items() if not (decides and key.startswith("decision."))
        } | given

    def bound(self, roles: Roles) -> Roles:
        """The new table's roles, with its inputs in the model's order. They must be the model's own columns."""
        parts, fix = self.model.parts, "To change a model's columns, train it without warm_start."
        found = {loose_name(name): name for name in roles.inputs}
        inputs, exact = [], set(roles.inputs)
        for name in parts.encoder.names:
            if (own := name if name in exact else found.get(loose_name(name))) is None:
                raise InputError(
                    f"Setting warm_start: the model reads the column {shown(name)}, which is no input here. {fix}"
                )
            inputs.append(own)
        for name in sorted(exact - set(inputs)):
            raise InputError(
                f"Setting warm_start: the column {shown(name)} is new to the model. List it in columns.ignore. {fix}"
            )
        if loose_name(roles.label) != loose_name(parts.target.name):
            raise InputError(
                f"Setting warm_start: the model predicts {shown(parts.target.name)}, not {shown(roles.label)}."
            )
        kinds = dict(zip(inputs, parts.encoder.columns, strict=True))
        for name, column in kinds.items():
            role = "exposure" if name == roles.exposure else "offset" if name == roles.offset else "input"
            is_category = name in roles.categorical and column.kind != "list"
            kind = "text" if name in roles.text else "category" if is_category else column.kind
            special = tuple(sorted(set(roles.special.get(name, ()))))
            if (role, kind, special) != (column.role, column.kind, column.special):
                raise InputError(f"Setting warm_start: the settings of the column {shown(name)} have changed. {fix}")
        return dataclasses.replace(roles, inputs=inputs).with_categories(
            name for name in inputs if kinds[name].kind == "category"
        )


def _shrinkage(model: Model, config: Settings, recorded: dict[str, dict[str, float]]) -> dict[str, dict[str, float]]:
    """What the run's record lacks, or all if there is none, is taken from the settings."""
    fixed = config.features.prior_rows if not isinstance(config.features.prior_rows, str) else 20.0
    return {name: {"prior_rows": fixed, "weight": 1.0} | recorded.get(name, {}) for name in model.parts.encoder.names}


def _check_model(model: Model, given: Settings, about: str) -> None:
    parts = model.parts
    if parts.explainer is None or parts.featurizer or not parts.is_labelled:
        raise InputError(
            f"{about} cannot be updated. That takes trees with gates on one column each, of a labelled plain table."
        )
    if model.edits:
        raise InputError(
            f"{about} was edited, which an update would undo. Run `tnt rollback`, update it, and edit it again."
        )
    if given.task and given.task != model.task:
        raise InputError(
            f"{about} has task={model.task}, and an update cannot make that {given.task}. Train without warm_start."
        )
    for name, key in parts.task.settings.items():
        if key in given.given and getattr(given, key) != parts.task.parameters[name]:
            raise InputError(f"{about} has {key}={parts.task.parameters[name]}, which an update cannot change.")
    if given.positive is not None and model.classes and not names_class(given.positive, model.classes[-1]):
        raise InputError(f"{about} has positive={shown(model.classes[-1])}, which an update cannot change.")


def _inherited(model: Model, record: dict[str, Any] | None) -> dict[str, Any]:
    """The settings of its run that are no defaults, and those that the model itself shows."""
    parts, defaults = model.parts, flatten(Settings().as_dict())
    stored = flatten(record["settings"]) if record else {}
    known = flatten(
        resolve({key: value for key, value in stored.items() if key in KEYS and key.startswith(_INHERITED)}).as_dict()
    )
    own = {f"columns.{role}": name for role, name in model.measurements.get("columns", {}).items()}
    own |= {f"columns.{column.role}": column.name for column in parts.encoder.columns if column.role != "input"}
    own |= {key: parts.task.parameters[name] for name, key in parts.task.settings.items()}
    own |= flatten({"reasons": dataclasses.asdict(parts.reasons)}) | {
        "task": model.task,
        "input.missing": parts.preprocessor.missing,
        "columns.text": tuple(column.name for column in parts.encoder.columns if column.kind == "text"),
        "columns.special": {column.name: column.special for column in parts.encoder.columns if column.special},
    }
    if record is None and "threshold" in parts.task.requires:
        own["decision.threshold"] = parts.task.parameters["threshold"]
    if record is None and parts.is_glass_box:
        own["student.max_features_per_tree"] = max(map(len, parts.exact_explainer().interacting))
    found = known | {key: value for key, value in own.items() if value is not None}
    return {key: value for key, value in found.items() if value != defaults[key]}
