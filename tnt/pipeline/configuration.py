"""What a pipeline's name means for each stage's settings, and which combinations cannot work."""

from dataclasses import replace
from typing import Any

from tnt import settings
from tnt.errors import InputError, require
from tnt.features.target import Target
from tnt.plan import DEEP_FOREST, END_TO_END, HEADS, SERIES, is_own
from tnt.settings import Settings

# Of the settings that the user leaves open.
_DEFAULTS: dict[str | None, dict[str, Any]] = {
    "cart": {"feature_share": 1},
    "jsdt": {"feature_share": 1},
    "bagging": {"feature_share": 1},
    "gbdt": {"feature_share": 0.4},
    "xgboost": {"feature_share": 0.4, "depth": 6, "criterion": "regularised"},
    "adaboost": {"feature_share": 1, "depth": 3, "min_leaf_rows": 1e-3},  # its rows' weights become very unequal
    "cdt": {"feature_share": 1, "depth": 3},
    DEEP_FOREST: {"depth": 64, "min_leaf_rows": 1},
}
_GRADIENTS = ("gbdt", "xgboost")


def first_stage(given: Settings) -> settings.Forest:
    plan, config = given.plan, given.forest
    open_ones = {name: value for name, value in _DEFAULTS.get(plan.first, {}).items() if getattr(config, name) is None}
    config = replace(config, **open_ones, trees=1 if plan.first in ("cart", "jsdt") else config.trees)
    if plan.first in ("cart", "jsdt", "adaboost", "cdt"):
        # A teacher may only see the leaves of rows that the tree has not, so a tree that feeds one keeps its bag.
        config = replace(config, bootstrap=config.bootstrap and plan.teacher is not None)
    if plan.first in ("jsdt", "jsdf"):
        return config
    return replace(config, shrinkage="none", ties=config.ties or "fair")


def has_out_of_bag(given: Settings) -> bool:
    """Whether the saved model is a bagged forest."""
    return given.pipeline in ("bagging", "rf", "jsdf") and given.forest.bootstrap and not given.forest.source


def teacher(given: Settings) -> settings.Teacher:
    """An image's activation map, and a head, each belong to one network."""
    alone = given.plan.teacher == "densenet" or given.plan.student in HEADS
    return replace(given.teacher, members=1, blend=False) if alone else given.teacher


def student(given: Settings) -> settings.Student:
    plan, config = given.plan, given.student
    if plan.student in HEADS:
        alpha = config.alpha if plan.student == "nbdt" else 0
        return replace(config, alpha=alpha, gates="oblique", trees=config.trees or 10, depth=config.depth or 6)
    if plan.teacher == "densenet":
        config = replace(config, layer=config.layer or 1)
    mixes = config.layer or plan.student in ("odt", "sdt", END_TO_END) or is_own(plan.student)
    config = replace(config, gates=config.gates or ("oblique" if mixes else "column"))
    if plan.student in ("odt", "sdt"):
        config = replace(config, trees=1, depth=config.depth or 6)
    if plan.student == "sgbm":  # it knows one target: the teacher's scores if there are any, else the labels
        config = replace(config, loss="residuals", alpha=1, temperature=1)
    if config.gates == "oblique" or config.loss == "residuals":
        config = replace(config, trees=config.trees or 20, depth=config.depth or 4)
    taught = plan.teacher or plan.student == END_TO_END or given.columns.teacher
    return config if taught else replace(config, alpha=0)


def _check_first_stage(given: Settings) -> None:
    plan, config = given.plan, first_stage(given)
    if config.source is not None:
        if plan.first in (None, DEEP_FOREST):
            raise InputError(f"Setting forest.source takes a forest's place, and the pipeline {plan} has none to give.")
        return
    if plan.first is None:
        return
    if config.prune and plan.first in (*SERIES, DEEP_FOREST):
        raise InputError(f"Setting forest.prune does not apply to {plan.first}. Use forest.min_gain.")
    fits = {"gini": False, "entropy": False, "regularised": True}.get(str(config.criterion))
    if fits is not None and fits != (plan.first in _GRADIENTS):
        raise InputError(f"Setting forest.criterion cannot be {config.criterion} for {plan.first}. Remove it.")
    if config.criterion in ("entropy", "random") and config.shrinkage != "none":
        raise InputError(
            f"Setting forest.criterion={config.criterion} knows no shrinkage. Use cart or rf, not {plan.first}."
        )
    if plan.first == DEEP_FOREST and config.trees < 2:
        raise InputError(
            "Setting forest.trees must be at least 2 for a deep forest, whose trees leave out a fold each."
        )


def check_task(given: Settings, target: Target) -> None:
    """What can be refused only once the label is known."""
    plan, classes = given.plan, ("binary", "multiclass")
    first = None if given.forest.source else plan.first
    tasks = {"adaboost": classes, "cdt": ("binary",), "dndf": classes, "nbdt": ("multiclass",)}
    tasks |= {"gini": classes, "entropy": classes}
    for part in (first, plan.student, first and given.forest.criterion):
        if part and target.task not in tasks.get(part, [target.task]):
            raise InputError(
                f"{part} is for {' and '.join(tasks[part])} tasks, and this one is {target.task}. "
                "See docs/models.md for a model that suits it."
            )


def check(given: Settings) -> None:
    plan, columns, config = given.plan, given.columns, student(given)
    about = f"The pipeline {plan}"
    if plan.teacher in ("lstm", "convnet") and not columns.entity:
        raise InputError(f"{about} reads sequences. Set columns.entity and columns.time, for a table in long form.")
    if columns.entity and not columns.time:
        raise InputError("Setting columns.entity needs columns.time, which orders each entity's rows.")
    if plan.teacher == "densenet" and not columns.image:
        raise InputError(f"{about} reads images. Train it on a folder of them, or set columns.image.")
    if columns.image and (plan[:2] not in ((None, "densenet"), (DEEP_FOREST, None)) or columns.entity):
        raise InputError(
            f"{about} cannot read images. Use pipeline=densenet, densenet-dgbdt or deepforest, without columns.entity."
        )
    if plan.teacher == "densenet":
        require("images", "Reading images", "timm", "PIL")
        if (given.images.size or 32) < 32:
            raise InputError("Setting images.size must be at least 32 for a network.")
    if columns.teacher and (plan.first or plan.teacher or plan.student == END_TO_END):
        raise InputError(f"{about} has stages before its student, whose place the teacher's column takes. Use dgbdt.")
    if columns.teacher and (columns.entity or given.negative_rate < 1):
        raise InputError("A teacher's column cannot go with columns.entity or negative_rate. Remove that setting.")
    _check_first_stage(given)
    for part in filter(is_own, plan):
        from tnt.zoo.custom.modules import own_class

        own_class(str(part))
    if not plan.student:
        return
    layers = 1 if columns.image else len(given.teacher.hidden) if plan.teacher and not is_own(plan.teacher) else 0
    if plan.student in HEADS and (is_own(plan.teacher) or config.layer or (plan.student == "dndf" and not layers)):
        raise InputError(
            f"{about} puts trees on its teacher's last hidden layer. Use one of TNT's teachers, with teacher.hidden "
            "and without student.layer."
        )
    if config.layer and config.layer > layers:
        raise InputError(f"Setting student.layer is {config.layer}, but {plan} has {layers} hidden layers to read.")
    if config.gates == "column" and (config.layer or plan.student in ("odt", END_TO_END) or is_own(plan.student)):
        raise InputError(f"Setting student.gates cannot be column: this student of {plan} has no gate on a raw column.")
    if config.loss == "residuals" and is_own(plan.student):
        raise InputError("Setting student.loss=residuals needs trees, and this student is your own module. Remove it.")
    for name in ("monotone", "max_features_per_tree"):
        if getattr(config, name) and config.gates != "column":
            raise InputError(f"Setting student.{name} needs gates on one column each. Set student.gates=column.")
