"""The settings that a pipeline's models train with, and the combinations that cannot work.

A setting that the user gave is obeyed or refused. Only the others take the defaults of the registry.
"""

import json
from dataclasses import replace
from typing import Any

from tnt import registry, settings, tasks
from tnt.errors import InputError, shown, warn_of
from tnt.features.columns import Column
from tnt.features.target import Target
from tnt.features.values import bind
from tnt.pipeline import unread_settings
from tnt.registry import DATA_KINDS, ModelSpec
from tnt.settings import Settings

_CRITERIA_OF_CLASSES = ("gini", "entropy")


def _models(given: Settings) -> list[ModelSpec]:
    """An imported forest takes the first stage's place, and so that model's rules do not apply."""
    return [spec for spec in given.models.present if not (spec.slot == "first" and given.forest.source)]


def _has_teacher(given: Settings) -> bool:
    models = given.models
    return bool(models.teacher or given.columns.teacher or (models.student and models.student.has_own_teacher))


def _fixed(given: Settings) -> dict[str, Any]:
    fixed = {key: value for spec in _models(given) for key, value in spec.fixed.items()}
    if given.models.student and not _has_teacher(given):
        fixed["student.alpha"] = 0
    if given.student.max_features_per_tree == 1 or given.student.pairs == 0:
        fixed["student.pair_terms"] = 0
    return fixed


def conflicts(given: Settings) -> list[str]:
    """The keys of the user's settings that this pipeline cannot obey."""
    values = settings.flatten(given.as_dict())
    return [key for key, value in _fixed(given).items() if key in given.given and values[key] != value]


def _section(given: Settings, name: str) -> Any:
    defaults: dict[str, Any] = {}
    for spec in given.models.present:
        defaults |= spec.defaults
        defaults |= {} if given.models.teacher else spec.defaults_without_teacher
    values = {key: value for key, value in defaults.items() if key not in given.given} | _fixed(given)
    own = {key.removeprefix(f"{name}."): value for key, value in values.items() if key.startswith(f"{name}.")}
    return replace(getattr(given, name), **own)


def first_stage(given: Settings) -> settings.Forest:
    config: settings.Forest = _section(given, "forest")
    return config


def teacher(given: Settings) -> settings.Teacher:
    config: settings.Teacher = _section(given, "teacher")
    return config


def student(given: Settings) -> settings.Student:
    config: settings.Student = _section(given, "student")
    if config.pairs is not None:
        config = replace(config, max_features_per_tree=min(config.max_features_per_tree or 2, 2 if config.pairs else 1))
    if config.gates is None:
        config = replace(config, gates="oblique" if config.layer else "column")
    if config.gates == "oblique" or config.loss == "residuals":  # These have no greedy start to choose their size.
        config = replace(config, trees=config.trees or 20, depth=config.depth or 4)
    return config


def is_bagged(given: Settings) -> bool:
    """Whether the first stage can score each training row by trees that were grown without it."""
    return bool(
        given.models.first and given.models.first.is_bagged and given.forest.bootstrap and not given.forest.source
    )


def has_out_of_bag(given: Settings) -> bool:
    """Whether the saved model is a bagged forest."""
    return given.models.last == "forest" and is_bagged(given)


def hidden_layers(given: Settings) -> int:
    """How many layers of the teacher a student can read."""
    teacher = given.models.teacher
    if teacher is None or registry.is_custom(teacher.name):
        return 0
    return 1 if teacher.needs == "images" else len(given.teacher.hidden)


def check(given: Settings) -> None:
    """Refuse what can be refused before the data is read, and warn of settings that will have no effect."""
    for key in conflicts(given):
        value, needed = settings.flatten(given.as_dict())[key], _fixed(given)[key]
        raise InputError(
            f"Setting {key} cannot be {shown(value)} for the pipeline {given.models}, which needs {shown(needed)}. "
            + ("Use forest.min_gain." if key == "forest.prune" else "Remove it.")
        )
    for key, purpose in unread_settings.misplaced(given).items():
        raise InputError(
            f"Setting {key} is for {purpose}. Remove it, or set it to {json.dumps(settings.DEFAULTS[key])}."
        )
    _check_data(given)
    _check_task_settings(given)
    _check_first_stage(given)
    for spec in given.models.present:
        if spec.check:
            registry.load(spec.check)(given)
    if given.models.student:
        _check_student(given)
    idle = unread_settings.idle(given, first_stage(given), student(given))
    warn_of(f"Setting {key} has no effect on this run of the pipeline {given.models}." for key in idle)


def _check_task_settings(given: Settings) -> None:
    task, columns = given.chosen_task, given.columns
    for name, other in tasks.TASKS.items():
        for key in other.settings.values() if name != given.task else ():
            if key in given.given:
                raise InputError(f"Setting {key} is for task={name}. Set that task, or remove the setting.")
    if bool(columns.query) != bool(task and task.has_queries):
        raise InputError("Settings task=ranking and columns.query need each other. Set both, or neither.")
    if columns.exposure and not (task and task.takes_exposure):
        raise InputError(
            "Setting columns.exposure needs task=poisson, gamma or tweedie. Set one, or use columns.weight."
        )
    if task:
        given.decision.applied_to(task)
    if given.half_life and not given.warm_start:
        raise InputError("Setting half_life needs warm_start, the run whose rows are to fade. Set both, or neither.")
    for key in ("time_budget", "warm_start"):
        if getattr(given, key):
            _require_column_trees(given, key)
    if columns.offset or (task and task.needs_column_trees):
        _require_column_trees(given, "columns.offset" if columns.offset else f"task={task}")


def column_trees_obstacle(given: Settings, setting: str) -> str | None:
    """Why these settings cannot go with one that needs the default kind of student, if they cannot."""
    first, _, last = given.models
    config = student(given)
    if not (last and config.gates == "column" and config.loss == "sum") or (first and not first.is_bagged):
        return (
            f"The pipeline {given.models} cannot take {setting}. Use the default one, or another that starts with at "
            "most a bagged forest and ends in dgbdt, with student.gates=column and student.loss=sum."
        )
    others = {"columns.entity": given.columns.entity, "columns.teacher": given.columns.teacher}
    for key in (key for key, value in (others | {"forest.source": given.forest.source}).items() if value):
        return f"Setting {key} cannot go with {setting}. Remove one of them."
    return None


def _require_column_trees(given: Settings, setting: str) -> None:
    if obstacle := column_trees_obstacle(given, setting):
        raise InputError(obstacle)


def check_roles(given: Settings, target: Target) -> None:
    """Refuse settings that this label cannot take, whatever the pipeline."""
    _check_task_settings(given)
    given.decision.applied_to(target.task)
    if given.columns.offset and target.outputs > 1:
        raise InputError(
            f"Setting columns.offset needs a task with one output, and this {target.task} task has {target.outputs}. "
            "Remove it, or set another task."
        )


def _check_data(given: Settings) -> None:
    models, columns = given.models, given.columns
    for spec in models.present:
        if spec.needs and spec.needs != columns.data_kind:
            raise InputError(f"The pipeline {models} reads {spec.needs}. {DATA_KINDS[spec.needs].hint}")
    if columns.entity and not columns.time:
        raise InputError("Setting columns.entity needs columns.time, which orders each entity's rows.")
    if columns.image and (columns.entity or not models.present[0].reads_images):
        able = " or ".join(name for name, spec in registry.MODELS.items() if spec.reads_images)
        raise InputError(f"The pipeline {models} cannot read images. Start it with {able}, without columns.entity.")
    if columns.teacher and (models.first or models.teacher or models.present[-1].has_own_teacher):
        raise InputError(
            f"The pipeline {models} has stages before its student, whose place the teacher's column takes. Use dgbdt."
        )
    if columns.teacher and (columns.entity or given.negative_rate < 1):
        raise InputError("A teacher's column cannot go with columns.entity or negative_rate. Remove that setting.")


def _check_first_stage(given: Settings) -> None:
    spec, config = given.models.first, first_stage(given)
    if config.source is not None and (spec is None or spec.stands_alone):
        raise InputError(
            f"Setting forest.source takes a forest's place, and the pipeline {given.models} has none to give."
        )
    if spec is None or config.source is not None:
        return
    unsuitable = _CRITERIA_OF_CLASSES if spec.fits_gradients else ("regularised",)
    if config.criterion in unsuitable:
        raise InputError(f"Setting forest.criterion cannot be {config.criterion} for {spec.name}. Remove it.")
    if config.criterion in ("entropy", "random") and config.shrinkage != "none":
        raise InputError(
            f"Setting forest.criterion={config.criterion} knows no shrinkage. Use cart or rf, not {spec.name}."
        )


def _check_student(given: Settings) -> None:
    config, layers = student(given), hidden_layers(given)
    if config.layer and config.layer > layers:
        raise InputError(
            f"Setting student.layer is {config.layer}, but {given.models} has {layers} hidden layers to read."
        )
    if config.layer and config.gates == "column":
        raise InputError(
            f"Setting student.gates cannot be column: this student of {given.models} has no gate on a raw column."
        )
    if config.pairs is not None and (config.gates != "column" or (given.student.max_features_per_tree or 0) > 2):
        raise InputError(
            "Setting student.pairs is for a glass box. Set student.gates=column and student.max_features_per_tree=2."
        )
    asks_for_terms = "student.pair_terms" in given.given
    for name in ("monotone", "max_features_per_tree", *["pair_terms"] * asks_for_terms):
        if getattr(config, name) and config.gates != "column":
            raise InputError(f"Setting student.{name} needs gates on one column each. Set student.gates=column.")


def check_task(given: Settings, target: Target) -> None:
    """Refuse what can be refused only once the label is known."""
    check_roles(given, target)
    suited = {spec.name: spec.tasks for spec in _models(given) if spec.tasks}
    criterion = given.forest.criterion
    if given.models.first and not given.forest.source and criterion in _CRITERIA_OF_CLASSES:
        suited[str(criterion)] = tuple(name for name, task in tasks.TASKS.items() if task.has_classes)
    for name, task_names in suited.items():
        if target.task.name not in task_names:
            raise InputError(
                f"{name} is for {' and '.join(task_names)} tasks, and this one is {target.task}. "
                "See docs/models.md for a model that suits it."
            )


def monotone_columns(config: settings.Student, columns: list[Column], target: Target) -> dict[int, int]:
    """The direction of each constrained column, by its position."""
    names = [column.name for column in columns]
    signs: dict[int, int] = {}
    for name, sign in config.monotone.items():
        position = names.index(bind(name, names, "Setting student.monotone: column"))
        if columns[position].role != "input":
            raise InputError(f"Setting student.monotone cannot hold {shown(name)}, which no gate reads. Remove it.")
        if columns[position].kind != "number":
            raise InputError(
                f"Setting student.monotone needs number columns; {shown(name)} is a {columns[position].kind}."
            )
        if target.task.has_output_per_class:
            raise InputError(f"Setting student.monotone cannot hold {shown(name)} for a multiclass task. Remove it.")
        signs[position] = sign
    return signs
