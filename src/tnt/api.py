"""`tnt.train` and `tnt.load`."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal

from tnt import storage
from tnt.errors import InputError, require
from tnt.model import store
from tnt.model.model import Model
from tnt.settings import Settings, resolve
from tnt.sources import frames
from tnt.sources.delimited import CRITEO_COLUMNS
from tnt.sources.files import FORMATS, Files, normal_format

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

EngineName = Literal["spark", "local"]


def load(path: str | os.PathLike[str]) -> Model:
    """Open the model of a run, given the run's folder or its `model` folder. It needs neither Spark nor torch."""
    return store.load(storage.absolute(path))


def train(
    data: Any,
    label: str | None = None,
    out: str | os.PathLike[str] = "run",
    test: Any = None,
    settings: Mapping[str, Any] | None = None,
    *,
    format: str | None = None,
    engine: EngineName | None = None,
    master: str | None = None,
    quiet: bool = False,
) -> Model:
    """Train a model, save it in the folder `out`, and return it.

    `data` and `test` are Spark, pandas, Polars or Arrow frames, or paths. `settings` takes the dotted keys of
    docs/settings.md. Frames in memory train in this process and all else on Spark, unless `engine` says otherwise.
    An active Spark session is used as it is, and left running.
    """
    require("train", "Training", "torch", "jinja2", "matplotlib")
    from tnt.stages import pipeline, survey
    from tnt.stages.engine import Engine, LocalEngine
    from tnt.stages.progress import Reporter

    label, config = with_format_defaults(format, label, resolve(settings))
    folder = storage.absolute(out)
    on_spark = any(frames.is_spark(each) or (is_path(each) and needs_spark(format)) for each in (data, test))
    engine = engine or ("spark" if on_spark or master or is_path(data) else "local")
    if engine not in ("spark", "local") or (engine == "local" and (on_spark or master)):
        raise InputError(
            f"The engine cannot be {engine!r} here. Spark frames, Spark's formats and a master need 'spark'."
        )
    if not on_spark:  # so that a slip is refused before Spark has started
        data, test = (open_table(each, format, config, None) for each in (data, test))
        survey.plan_roles(data, test, label, config)
    with contextlib.ExitStack() as stack:
        runner: Engine = LocalEngine()
        if engine == "spark":
            own = next((each.sparkSession for each in (data, test) if frames.is_spark(each)), None)
            spark = own or stack.enter_context(spark_session(master, folder))
            from tnt.spark.engine import SparkEngine

            runner = SparkEngine(spark, folder)
            data, test = (open_table(each, format, config, spark) for each in (data, test))
        roles = survey.plan_roles(data, test, label, config)
        return pipeline.train(runner, data, test, roles, config, folder, Reporter(quiet))


def is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def needs_spark(format: str | None) -> bool:
    return normal_format(format) not in (None, *FORMATS)


@contextlib.contextmanager
def spark_session(master: str | None, log_folder: str | None) -> Iterator["SparkSession"]:
    require("spark", "The Spark engine", "pyspark")
    from tnt.spark.session import session

    with session(master, log_folder) as spark:
        yield spark


def open_table(data: Any, format: str | None, config: Settings, spark: "SparkSession | None") -> Any:
    """Files or a Spark frame for a path; anything else as it is."""
    if not is_path(data):
        return data
    if spark is not None and format and needs_spark(format):
        from tnt.spark.frames import read

        return read(spark, os.fspath(data), format)
    return Files.find(os.fspath(data), format, config.input)


def with_format_defaults(format: str | None, label: str | None, config: Settings) -> tuple[str, Settings]:
    if format == "criteo":
        # Hashes such as 12345678 or 1234e567 only look like numbers.
        hashed = tuple(name for name in CRITEO_COLUMNS if name.startswith("C"))
        columns = dataclasses.replace(config.columns, categorical=config.columns.categorical + hashed)
        return label or "label", dataclasses.replace(config, columns=columns)
    if label is None:
        raise InputError("Say which column to predict, with --label.")
    return str(label), config
