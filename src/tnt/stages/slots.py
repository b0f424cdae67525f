"""What a pipeline's name means for each stage's settings, and which combinations cannot work."""

from dataclasses import replace

from tnt import settings
from tnt.errors import InputError, require
from tnt.plan import END_TO_END, is_own
from tnt.settings import Settings


def first_stage(given: Settings) -> settings.Forest:
    plan, config = given.plan, given.forest
    if plan.first in ("cart", "jsdt"):
        # A teacher may only see the leaves of rows that the tree has not, so a tree that feeds one keeps its bag.
        bootstrap = config.bootstrap and plan.teacher is not None
        config = replace(config, trees=1, feature_share=config.feature_share or 1, bootstrap=bootstrap)
    if plan.first == "gbdt":
        config = replace(config, feature_share=config.feature_share or 0.4)
    return config if plan.first in ("jsdt", "jsdf") else replace(config, shrinkage="none")


def student(given: Settings) -> settings.Student:
    plan, config = given.plan, given.student
    if plan.teacher == "densenet":
        config = replace(config, layer=config.layer or 1)
    mixes = config.layer or plan.student in ("sdt", END_TO_END) or is_own(plan.student)
    config = replace(config, gates=config.gates or ("oblique" if mixes else "column"))
    if plan.student == "sdt":
        config = replace(config, trees=1, depth=config.depth or 6)
    if plan.student == "sgbm":  # it knows one target: the teacher's scores if there are any, else the labels
        config = replace(config, loss="residuals", alpha=1, temperature=1)
    if config.gates == "oblique" or config.loss == "residuals":
        config = replace(config, trees=config.trees or 20, depth=config.depth or 4)
    return config if plan.teacher or plan.student == END_TO_END else replace(config, alpha=0)


def check(given: Settings) -> None:
    plan, columns, config = given.plan, given.columns, student(given)
    about = f"The pipeline {plan}"
    if plan.teacher in ("lstm", "convnet") and not columns.entity:
        raise InputError(f"{about} reads sequences. Set columns.entity and columns.time, for a table in long form.")
    if columns.entity and not columns.time:
        raise InputError("Setting columns.entity needs columns.time, which orders each entity's rows.")
    if plan.teacher == "densenet" and not columns.image:
        raise InputError(f"{about} reads images. Train it on a folder of them, or set columns.image.")
    if columns.image and (plan.teacher != "densenet" or plan.first or columns.entity):
        raise InputError(
            f"{about} cannot read images. Use pipeline=densenet or densenet-dgbdt, without columns.entity."
        )
    if columns.image:
        require("images", "Reading images", "timm", "PIL")
    for part in filter(is_own, plan):
        from tnt.networks.own import own_class

        own_class(str(part))
    if not plan.student:
        return
    layers = 1 if columns.image else len(given.teacher.hidden) if plan.teacher and not is_own(plan.teacher) else 0
    if config.layer and config.layer > layers:
        raise InputError(f"Setting student.layer is {config.layer}, but {plan} has {layers} hidden layers to read.")
    if config.gates == "column" and (config.layer or plan.student == END_TO_END or is_own(plan.student)):
        raise InputError(f"Setting student.gates cannot be column: this student of {plan} has no gate on a raw column.")
    if config.loss == "residuals" and is_own(plan.student):
        raise InputError("Setting student.loss=residuals needs trees, and this student is your own module. Remove it.")
    for name in ("monotone", "max_features_per_tree"):
        if getattr(config, name) and config.gates != "column":
            raise InputError(f"Setting student.{name} needs gates on one column each. Set student.gates=column.")
