"""TNT as Spark ML stages, for `Pipeline` and `CrossValidator`."""

import tempfile
import uuid
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark import ml
from pyspark.ml.functions import array_to_vector, vector_to_array
from pyspark.ml.linalg import DenseVector, VectorUDT
from pyspark.ml.param import Param, Params, TypeConverters
from pyspark.ml.param.shared import (
    HasFeaturesCol,
    HasLabelCol,
    HasPredictionCol,
    HasProbabilityCol,
    HasRawPredictionCol,
    HasValidationIndicatorCol,
    HasWeightCol,
)
from pyspark.ml.util import (
    DefaultParamsReadable,
    DefaultParamsReader,
    DefaultParamsWritable,
    DefaultParamsWriter,
    MLReader,
    MLWriter,
)
from pyspark.sql import Column, DataFrame, functions, types

from tnt import settings, tasks
from tnt.errors import InputError, shown
from tnt.features.values import bind, bind_each
from tnt.model import saved, store
from tnt.model.model import Model
from tnt.model.parts import Parts
from tnt.model.scorer import Scorer
from tnt.runtime import shards
from tnt.spark.frames import positional

_CHUNK = 2**20
_ROLES = "id", "weight", "time", "group", "query", "exposure", "offset"


def _column(name: str) -> Column:
    return functions.col("`" + name.replace("`", "``") + "`")


def _expanded(frame: DataFrame, sizes: dict[str, int]) -> list[Column]:
    """Element i of the vector `v` as the column `v[i]`; a vector of another length is an error."""
    columns = []
    for name, size in sizes.items():
        values = vector_to_array(_column(bind(name, frame.columns)))
        wrong = functions.raise_error(f"Column {shown(name)} has a vector whose length is not {size}.")
        checked = functions.when(functions.size(values) != size, wrong).otherwise(values)
        columns += [(values if i else checked)[i].alias(f"{name}[{i}]") for i in range(size)]
    return columns


class _Columns(
    HasLabelCol, HasPredictionCol, HasProbabilityCol, HasRawPredictionCol, DefaultParamsReadable, DefaultParamsWritable
):
    quantilePrefix: Param[str] = Param(
        Params._dummy(),
        "quantilePrefix",
        "what the name of each quantile's column starts with",
        TypeConverters.toString,
    )

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(quantilePrefix="quantile_")

    def setParams(self, **values: Any) -> Any:
        return self._set(**values)

    def setLabelCol(self, value: str) -> Any:
        return self._set(labelCol=value)

    def setPredictionCol(self, value: str) -> Any:
        return self._set(predictionCol=value)

    def setProbabilityCol(self, value: str) -> Any:
        return self._set(probabilityCol=value)

    def setRawPredictionCol(self, value: str) -> Any:
        return self._set(rawPredictionCol=value)


class _Estimator(ml.Estimator, _Columns, HasFeaturesCol, HasValidationIndicatorCol, HasWeightCol):
    """Takes its parameters as keywords. Inputs may be raw columns, ML vectors, or both.

    Each of TNT's settings is a parameter too, for a grid: `stage.getParam("student.trees")`.
    """

    inputCols: Param[list[str]] = Param(
        Params._dummy(),
        "inputCols",
        "the columns to learn from, beside any featuresCol; by default `features` if there is such a vector, else all",
        TypeConverters.toListString,
    )
    settings: Param[dict[str, Any]] = Param(Params._dummy(), "settings", "a dict of TNT's dotted settings")
    out: Param[str] = Param(
        Params._dummy(),
        "out",
        "a folder that all nodes share, in which each fit keeps its run; by default a temporary local one",
        TypeConverters.toString,
    )

    def __init__(self, **values: Any) -> None:
        super().__init__()
        self._setDefault(inputCols=[], settings={}, out="")
        self._set(**values)

    def setFeaturesCol(self, value: str) -> Any:
        return self._set(featuresCol=value)

    def setWeightCol(self, value: str) -> Any:
        return self._set(weightCol=value)

    def setValidationIndicatorCol(self, value: str) -> Any:
        return self._set(validationIndicatorCol=value)

    def _split(self, dataset: DataFrame) -> tuple[DataFrame, DataFrame | None]:
        """The training rows and, if a column marks them, the validation rows. Neither has that column."""
        if not self.isSet(self.validationIndicatorCol):
            return dataset, None
        name = bind(self.getValidationIndicatorCol(), dataset.columns, "validationIndicatorCol")
        if not isinstance(dataset.schema[name].dataType, types.BooleanType | types.IntegralType):
            raise InputError(f"validationIndicatorCol {shown(name)} must be true for validation rows, and else false.")
        validates = _column(name).cast("boolean").eqNullSafe(True)
        return dataset.where(~validates).drop(name), dataset.where(validates).drop(name)

    def _fit(self, dataset: DataFrame) -> "TNTModel":
        from tnt import api

        given, label = settings.flatten(self.getOrDefault(self.settings)), self.getLabelCol()
        given |= {key: self.getOrDefault(key) for key in settings.KEYS if self.isSet(key)}
        settings.require_plain_table(given)
        if self.isSet(self.weightCol):
            given["columns.weight"] = self.getWeightCol()
        dataset, validation = self._split(dataset)
        vectors = {field.name for field in dataset.schema.fields if isinstance(field.dataType, VectorUDT)}
        inputs = [*self.getOrDefault(self.inputCols), *[self.getFeaturesCol()] * self.isSet(self.featuresCol)]
        inputs = inputs or (["features"] if "features" in vectors else dataset.columns)
        roles = [given[f"columns.{role}"] for role in _ROLES if given.get(f"columns.{role}")]
        names = list(dict.fromkeys(bind_each([*inputs, label, *roles], dataset.columns)))
        first = {name: dataset.select(_column(name).alias("v")).dropna().first() for name in names if name in vectors}
        sizes = {name: len(row[0]) for name, row in first.items() if row}
        columns = [*(_column(name) for name in names if name not in vectors), *_expanded(dataset, sizes)]
        frame, validation = dataset.select(*columns), None if validation is None else validation.select(*columns)
        if isinstance(self, TNTRegressor):
            given["task"] = settings.estimator_task(given, tasks.REGRESSION)
        elif "task" not in given:
            classes = frame.select(_column(label).alias("y")).dropna().distinct().limit(3).count()
            given["task"] = tasks.for_classes(classes).name
        with tempfile.TemporaryDirectory() as scratch:
            # CrossValidator fits several at once, and holds out its own rows.
            out = f"{self.getOrDefault(self.out) or scratch}/{self.uid}-{uuid.uuid4().hex[:8]}"
            given = {"split.test": 0, **given}
            model = TNTModel(api.train(frame, label, out, settings=given, validation=validation, quiet=True))
        return self._copyValues(model._set(vectorSizes=sizes))._resetUid(self.uid)


for _key in settings.KEYS:
    setattr(_Estimator, _key, Param(Params._dummy(), _key, "see docs/settings.md"))


class TNTClassifier(_Estimator):
    __doc__ = _Estimator.__doc__


class TNTRegressor(_Estimator):
    __doc__ = _Estimator.__doc__


def _added_columns(parts: Parts, scores: np.ndarray, labels: pa.Array) -> list[pa.Array]:
    predicted = parts.predictions(scores)
    if not parts.task.has_classes:
        middle = predicted[np.arange(len(scores)), parts.task.explained_outputs(scores)]
        return [pa.array(each) for each in (middle, *(predicted.T if "levels" in parts.task.parameters else ()))]
    chosen = parts.task.output_columns(scores, labels)["prediction"]
    scores = np.hstack([-scores, scores]) if parts.task.has_positive_class else scores
    return [chosen, *map(shards.to_arrow, (parts.task.predictions(scores), scores))]


class TNTModel(ml.Model, _Columns):
    """Adds `prediction` and, for classes, the vectors `probability` and `rawPrediction`, in the order of
    `model.classes`. For quantiles it adds each one's column, and `prediction` is the middle one.

    `model` is the `tnt.Model`.
    """

    vectorSizes: Param[dict[str, int]] = Param(Params._dummy(), "vectorSizes", "the length of each input vector")

    def __init__(self, model: Model | None = None) -> None:
        super().__init__()
        self._setDefault(vectorSizes={})
        self.model = model

    @property
    def featureImportances(self) -> DenseVector:
        """Each input's share of `model.importance()`, in the order of `model.columns`. They add up to 1."""
        assert self.model is not None
        importance = self.model.importance()[self.model.columns].to_numpy()
        return DenseVector(importance / (importance.sum() or 1))

    def _transform(self, dataset: DataFrame) -> DataFrame:
        assert self.model is not None
        classes, names = self.model.classes, dataset.columns
        outputs = [
            self.getPredictionCol(),
            *([self.getProbabilityCol(), self.getRawPredictionCol()] if classes else []),
        ]
        levels = self.model.parts.task.parameters.get("levels", ())
        outputs += [f"{self.getOrDefault(self.quantilePrefix)}{level}" for level in levels]
        for name in set(outputs) & set(names):
            raise InputError(f"Column {shown(name)} clashes with an output column of that name. Rename one of them.")
        frame = dataset.select("*", *_expanded(dataset, self.getOrDefault(self.vectorSizes)))
        wide = frame.columns
        scorer = Scorer.of(self.model, wide, [], 0)
        source = positional(frame, wide, unchecked=set(wide) - set(scorer.reads))
        # Spark's evaluators want numeric labels back as doubles.
        labels = (
            pa.array(classes)
            if classes and isinstance(classes[0], str)
            else pa.array(map(float, classes), pa.float64())
        )
        kinds: list[types.DataType] = [types.StringType() if pa.types.is_string(labels.type) else types.DoubleType()]
        kinds += [types.ArrayType(types.DoubleType()) if classes else types.DoubleType()] * (len(outputs) - 1)
        schema = types.StructType(
            [*source.schema.fields[: len(names)], *(types.StructField(f"o{i}", kind) for i, kind in enumerate(kinds))]
        )

        def task(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            parts = scorer.model.parts
            for batch in filter(len, batches):
                added = _added_columns(parts, parts.frame_scores(pa.record_batch(batch.columns, wide)), labels)
                yield pa.record_batch([*batch.columns[: len(names)], *added], schema.names)

        scored = source.mapInArrow(task, schema)
        vectors = [array_to_vector(scored[f"o{i}"]) if classes else scored[f"o{i}"] for i in range(1, len(outputs))]
        # As in MLlib, a column whose name is empty is left out.
        added = [column for name, column in zip(outputs, [scored["o0"], *vectors], strict=True) if name]
        return scored.select(*schema.names[: len(names)], *added).toDF(*names, *filter(None, outputs))

    def write(self) -> MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> Any:
        return _Reader()


class _Writer(MLWriter):
    """Spark writes the model's files, so any path that Spark can reach will do."""

    def __init__(self, stage: TNTModel) -> None:
        super().__init__()
        self.stage = stage

    def saveImpl(self, path: str) -> None:
        assert self.stage.model is not None
        DefaultParamsWriter.saveMetadata(self.stage, path, self.sparkSession.sparkContext)
        files = saved.to_all_files(self.stage.model)
        rows = [
            (name, at, bytearray(data[at : at + _CHUNK]))
            for name, data in files.items()
            for at in range(0, len(data), _CHUNK)
        ]
        self.sparkSession.createDataFrame(rows, "file string, at long, bytes binary").coalesce(1).write.parquet(
            f"{path}/data"
        )


class _Reader(MLReader):
    def load(self, path: str) -> TNTModel:
        metadata = DefaultParamsReader.loadMetadata(path, self.sparkSession.sparkContext)
        rows = sorted(self.sparkSession.read.parquet(f"{path}/data").collect(), key=lambda row: row["at"])
        files = {
            name: b"".join(row["bytes"] for row in rows if row["file"] == name)
            for name in {row["file"] for row in rows}
        }
        stage = TNTModel(store.from_files(files, path))._resetUid(metadata["uid"])
        DefaultParamsReader.getAndSetParams(stage, metadata)
        return stage
