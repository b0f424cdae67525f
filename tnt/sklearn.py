"""TNT as scikit-learn estimators, for pipelines and cross-validation. They train in this process."""

import tempfile
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_consistent_length, check_is_fitted, validate_data

from tnt import api, tasks
from tnt.features.target import Target, class_values, label_text
from tnt.settings import estimator_task, flatten, require_plain_table, resolve
from tnt.tasks import Task

__all__ = ["TNTClassifier", "TNTRegressor"]


class _Estimator(BaseEstimator):
    """`settings` takes the dotted keys of docs/settings.md. `out` keeps the run and its report in that folder.

    After `fit`, `model_` is the `tnt.Model`. A pandas frame keeps its text, category and date columns.
    """

    def __init__(
        self, settings: dict[str, Any] | None = None, out: str | None = None, random_state: int | None = 0
    ) -> None:
        self.settings = settings
        self.out = out
        self.random_state = random_state

    def set_params(self, **params: Any) -> Self:
        """Also takes single settings, for a search: `student__trees`, `student.trees` or `settings__student.trees`."""
        own = {name: value for name, value in params.items() if name in self._get_param_names()}
        single = {
            name.removeprefix("settings__").replace("__", "."): params[name] for name in params if name not in own
        }
        super().set_params(**own)
        if single:
            resolve(single)
            self.settings = flatten(self.settings or {}) | single
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _frame(self, X: Any, reset: bool) -> pd.DataFrame:
        if isinstance(X, pd.DataFrame):
            validate_data(self, X, reset=reset, skip_check_array=True)
        else:
            X = pd.DataFrame(validate_data(self, X, reset=reset, ensure_all_finite=False))
        names = getattr(self, "feature_names_in_", [f"x{i}" for i in range(self.n_features_in_)])
        return X.set_axis(names, axis=1)

    def _labels(self, y: Any) -> np.ndarray:
        return np.asarray(validate_data(self, y=y, y_numeric=isinstance(self, RegressorMixin)))

    def _earlier(self) -> Target | None:
        """What the model of `warm_start` predicts."""
        run = flatten(self.settings or {}).get("warm_start")
        return None if run is None else api.load(run).parts.target

    def _fit(self, X: Any, y: np.ndarray, sample_weight: Any, task: Task, **changes: Any) -> Self:
        frame = self._frame(X, reset=True)
        check_consistent_length(frame, y)
        label = next(name for name in ("y", "label", "tnt label") if name not in frame)
        # Cross-validation holds out its own rows, so none are set aside for testing.
        settings = {"seed": self.random_state or 0, "split.test": 0, **flatten(self.settings or {}), **changes}
        if earlier := self._earlier():  # A few new rows need not show the task, or have every class.
            label, settings["task"] = earlier.name, settings.get("task") or earlier.task.name
        settings["task"] = estimator_task(settings, task)
        require_plain_table(settings)
        added = {label: y}
        if sample_weight is not None:
            added["tnt weight"] = _check_sample_weight(sample_weight, y, ensure_non_negative=True)
            settings["columns.weight"] = "tnt weight"
        with tempfile.TemporaryDirectory() as scratch:
            self.model_ = api.train(frame.assign(**added), label, self.out or scratch, settings=settings, quiet=True)
        return self

    def _predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "model_")
        return self.model_.predict(self._frame(X, reset=False))


class TNTClassifier(ClassifierMixin, _Estimator):
    __doc__ = _Estimator.__doc__

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        y = self._labels(y)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        task, texts = tasks.for_classes(len(self.classes_)), _texts(self.classes_)
        if earlier := self._earlier():
            self._fit(X, y, sample_weight, task)
            own = {earlier.index(str(text)): label for text, label in zip(texts, self.classes_, strict=True)}
            self.classes_ = np.unique([own.get(i, label) for i, label in enumerate(earlier.classes)])
            return self
        if None not in texts and len(class_values(map(str, texts))) == len(texts):
            return self._fit(X, y, sample_weight, task)
        # TNT would read some of these labels as missing, or two of them as one. Their positions stand in for them.
        positive = flatten(self.settings or {}).get("positive")
        changes = {"positive": self.classes_.tolist().index(positive)} if positive in self.classes_.tolist() else {}
        return self._fit(X, codes, sample_weight, task, **changes)

    def _positions(self) -> np.ndarray:
        """The place in `classes_` of each of the model's classes, which are either the labels or their positions."""
        target = self.model_.parts.target
        found = [None if text is None else target.index(text) for text in _texts(self.classes_)]
        return np.argsort(np.array(found)) if {*found} == {*range(len(found))} else np.array(target.classes)

    def predict_proba(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "model_")
        return self.model_.predict_proba(self._frame(X, reset=False))[:, np.argsort(self._positions())]

    def predict(self, X: Any) -> np.ndarray:
        predicted = self._predict(X)
        if predicted.ndim == 1:
            best = (predicted > self.model_.parts.task.parameters["threshold"]).astype(int)
        else:
            best = predicted.argmax(axis=1)
        return np.asarray(self.classes_[self._positions()[best]])


def _texts(labels: np.ndarray) -> list[str | None]:
    return list(label_text("y", pa.array(labels.tolist())).to_pylist())


class TNTRegressor(RegressorMixin, _Estimator):
    __doc__ = _Estimator.__doc__

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._fit(X, self._labels(y), sample_weight, tasks.REGRESSION)

    def predict(self, X: Any) -> np.ndarray:
        return self._predict(X)
