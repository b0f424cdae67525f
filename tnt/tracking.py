"""Logging a published run to MLflow. Logged models name this module as their loader, so it must keep its name."""

import contextlib
import tempfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import tnt
from tnt import settings
from tnt.errors import InputError, require, shown
from tnt.model import outputs, store, versions
from tnt.model.model import Model
from tnt.runtime import storage

_SCORING_NEEDS = ("numba", "numpy", "pandas", "pyarrow", "pydantic", "pyyaml", "safetensors")


class _Pyfunc:
    def __init__(self, model: Model) -> None:
        self.model, self._optional = model, _optional(model)

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        # MLflow has turned the request into a frame, and has refused it if it lacks a required column.
        if absent := [name for name in self._optional if name not in model_input.columns]:
            if model_input.columns.empty:
                raise InputError(f"The request has none of the model's columns, such as {shown(absent[0])}.")
            model_input = model_input.copy()
            model_input[absent] = None
        return _probability_first(self.model.score(model_input))


def _optional(model: Model) -> list[str]:
    """The columns that had missing values in training, which MLflow's own `infer_signature` also makes optional.

    The others stay required, so that a misspelled name is refused.
    """
    if model.parts.featurizer:
        return []
    columns = zip(model.parts.encoder.columns, model.parts.summary["columns"], strict=True)
    return [
        column.name
        for column, about in columns
        if column.name in model.columns and (column.is_bag or about["shares"][0 if column.kind == "category" else -1])
    ]


def _probability_first(scored: Any) -> Any:
    """Asked for a double, MLflow's `spark_udf` takes the first column of numbers, which must not be the class."""
    if "probability" in scored and scored["prediction"].dtype.kind in "iuf":
        return scored[["probability", *scored.columns.drop("probability")]]
    return scored


def _load_pyfunc(path: str) -> _Pyfunc:
    return _Pyfunc(store.load(path))


@contextlib.contextmanager
def _refusals(consequence: str) -> Iterator[None]:
    from mlflow.exceptions import MlflowException

    try:
        yield
    except MlflowException as error:
        raise InputError(f"{consequence} Check mlflow.* and MLFLOW_TRACKING_URI. {str(error)[:300]}") from None


def load_registered(uri: str) -> Model:
    """The model behind an MLflow URI such as models:/name/3. The code that was logged with it is not run."""
    require("mlflow", f"Loading {shown(uri)}", "mlflow")
    import mlflow

    with _refusals(f"MLflow cannot give {shown(uri)}."), tempfile.TemporaryDirectory() as scratch:
        folder = mlflow.artifacts.download_artifacts(uri, dst_path=scratch)
        flavor = mlflow.models.Model.load(folder).flavors.get("python_function", {})
        if flavor.get("loader_module") != __name__:
            raise InputError(f"The model {shown(uri)} was not logged by TNT. Open it with mlflow.pyfunc.load_model.")
        found = store.load(f"{folder}/data/model")
    return Model(found.parts, found.measurements)  # It has no folder now.


def _experiment_id(name: str) -> str:
    import mlflow

    found = mlflow.get_experiment_by_name(name)
    return str(found.experiment_id if found else mlflow.create_experiment(name))


def check(config: settings.MLflow) -> None:
    """Reach the store before hours are spent on training."""
    if config.register and not config.experiment:
        raise InputError("Setting mlflow.register needs mlflow.experiment, the experiment to log the run in.")
    if config.experiment:
        require("mlflow", "Setting mlflow.experiment", "mlflow", "scipy")
        with _refusals("MLflow cannot be used."):
            _experiment_id(config.experiment)


def _signature(model: Model) -> Any:
    from mlflow.models import ModelSignature, infer_signature
    from mlflow.types.schema import AnyType, ColSpec, Schema

    # MLflow would refuse an integer for a double, or a code for a string. TNT's own rule for types does the checking.
    optional = set(_optional(model))
    inputs = Schema([ColSpec(AnyType(), name, required=name not in optional) for name in model.columns])
    blank = outputs.scored(model.parts, model.parts.preprocessor.blank())
    return ModelSignature(inputs, infer_signature(None, _probability_first(blank.to_pandas())).outputs)


def log_run(config: settings.MLflow, model: Model, folder: str) -> str | None:
    """Returns the logged model's URI, if logging was asked for."""
    if not config.experiment:
        return None
    import mlflow

    record = storage.read_json(f"{folder}/run.json")
    metrics = {f"seconds.{stage}": seconds for stage, seconds in record["seconds"].items()} | {
        f"{split}.{stage}.{name}": value
        for split, result in record["results"].items()
        for stage, found in result["metrics"].items()
        for name, value in found.items()
        if isinstance(value, int | float)
    }
    with (
        _refusals(f"The model is published in {folder}, but MLflow did not take it."),
        tempfile.TemporaryDirectory() as scratch,
        mlflow.start_run(experiment_id=_experiment_id(config.experiment), nested=bool(mlflow.active_run())),
    ):
        mlflow.log_params(settings.flatten(record["settings"]))
        mlflow.log_metrics(metrics)
        if record["settings"]["report"]:
            mlflow.log_text(storage.read(f"{folder}/report.html").decode(), "report.html")
        featurizer = model.parts.featurizer
        needs = sorted({*_SCORING_NEEDS, *model.parts.predictor.packages, *(featurizer.packages if featurizer else ())})
        versions.publish(scratch, Model(model.parts, model.measurements), None)
        package = Path(tnt.__file__).parent
        logged = mlflow.pyfunc.log_model(
            name="model",
            loader_module=__name__,
            data_path=f"{scratch}/model",
            # TNT is on no package index, so the model carries its code.
            code_paths=[str(package)],
            # No package index has a local version, such as torch's +cpu.
            pip_requirements=[f"{name}=={metadata.version(name).partition('+')[0]}" for name in needs],
            signature=_signature(model),
            registered_model_name=config.register,
        )
    return str(logged.model_uri)
