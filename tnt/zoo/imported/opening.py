"""From the setting `forest.source` to the reader for that library."""

import dataclasses
import math
import uuid
from typing import Any

from tnt import settings
from tnt.errors import InputError, require
from tnt.runtime import storage
from tnt.zoo.imported import lightgbm, mllib, sklearn, xgboost
from tnt.zoo.imported.source import Source, refusal, texts


def _from_path(path: str) -> Source:
    if not storage.exists(path):
        raise refusal(f"{path} does not exist.")
    if (files := storage.files(path)) != [path]:
        if not files or not mllib.is_saved(path):
            raise refusal(f"{path} is a folder, but not one that an MLlib model saved.")
        return mllib.read(path)
    content = storage.read(path)
    if content.startswith(b"{L"):  # XGBoost's binary JSON
        require("xgboost", f"Setting forest.source: {path}, unlike a model saved as .json,", "xgboost")
        from xgboost import Booster

        return _from_xgboost(Booster(model_file=bytearray(content)))
    if (text := content.removeprefix(b"\xef\xbb\xbf").lstrip()).startswith(b"tree"):
        return lightgbm.read(text.decode())
    if text.startswith(b"{") and b'"learner"' in text:
        return xgboost.read(text)
    raise refusal(
        f"{path} is not what LightGBM's or XGBoost's save_model writes. TNT never opens a pickle, which can run any "
        "code: load a model that you trust in Python, and pass the object as the setting."
    )


def _from_xgboost(model: Any) -> Source:
    if not hasattr(model, "get_booster"):
        return xgboost.read(model.save_raw("json"))
    booster = model.get_booster()  # the estimator, unlike its booster, stops at its best round
    booster = booster[: model.best_iteration + 1] if hasattr(model, "best_iteration") else booster
    return xgboost.read(booster.save_raw("json"), math.nan if model.missing is None else model.missing)


def _from_object(model: Any, scratch: str) -> Source:
    classes = [(each.__module__.partition(".")[0], each.__name__) for each in type(model).__mro__]
    libraries = {library for library, _ in classes}
    if "xgboost" in libraries and "pyspark" in libraries:
        return _from_xgboost(model.get_booster())
    if "xgboost" in libraries:
        return _from_xgboost(model)
    if "lightgbm" in libraries:
        found = lightgbm.read(getattr(model, "booster_", model).model_to_string())
        return dataclasses.replace(found, labels=texts(model.classes_)) if hasattr(model, "classes_") else found
    if "pyspark" in libraries and hasattr(model, "save"):
        folder = f"{scratch}/_source-{uuid.uuid4().hex[:8]}"  # where Spark's tasks can write, and TNT can read
        try:
            model.save("file://" * storage.is_local(folder) + folder)
            return mllib.read(folder)
        finally:
            storage.remove(folder)
    for kind in sklearn.KINDS:
        if {("sklearn", f"{kind}Classifier"), ("sklearn", f"{kind}Regressor")} & set(classes):
            return sklearn.read(model, kind)
    raise refusal(
        f"TNT cannot read a {type(model).__name__}. Give a model of LightGBM, XGBoost or MLlib, or one of "
        f"scikit-learn's {', '.join(sklearn.KINDS)}. Any other model's scores can go to tnt distill."
    )


def open_source(config: settings.Forest, scratch: str) -> Source:
    given = config.source
    assert given is not None
    if given.endswith(" object>") and not isinstance(given, settings.Held):
        raise refusal("it was a Python object, which a run does not keep. Train again, or give a saved model's path.")
    try:
        held = isinstance(given, settings.Held)
        source = _from_object(getattr(given, "value", None), scratch) if held else _from_path(storage.absolute(given))
    except InputError:
        raise
    except (ValueError, LookupError, AttributeError, TypeError) as error:
        raise refusal(f"{given} is damaged, or has not been trained ({repr(error)[:200]}).") from None
    if not source.trees:
        raise refusal(f"{given} has no trees.")
    if config.columns and len(config.columns) != len(source.inputs):
        raise InputError(
            f"Setting forest.columns has {len(config.columns)} names, but the forest reads {len(source.inputs)}."
        )
    for each, name in zip(source.inputs, config.columns, strict=False):
        each.name = name
    if any(each.name is None for each in source.inputs):
        raise refusal(
            f"it does not know the names of its {len(source.inputs)} columns. List them, in order, in forest.columns."
        )
    return source
