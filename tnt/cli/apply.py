"""`tnt score`, `tnt embed` and `tnt explain --out`: a table through the model, a batch at a time."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from tnt import api
from tnt.cli.tables import file_rows, load_for_scoring, open_files
from tnt.data import destinations, writers
from tnt.data.datasets import Featurizer, numbered
from tnt.data.files import BATCH_ROWS, Files, Piece
from tnt.errors import InputError, caught_warnings, warn_of
from tnt.features.values import bind_each
from tnt.model.file_rows import FileRows
from tnt.model.scorer import Scorer
from tnt.runtime import storage
from tnt.runtime.engine import Engine, LocalEngine
from tnt.runtime.shuffle import Shuffle

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


class _Part(NamedTuple):
    """What a task tells the driver of the file that it wrote."""

    rows: int
    warnings: list[str]


def apply(
    run: str,
    data: str,
    out: str,
    keep: list[str],
    format: str | None,
    given: dict[str, Any],
    engine: str | None,
    master: str | None,
    reasons: int | None,
    overwrite: bool,
    **options: Any,
) -> None:
    """`reasons` is None to embed. `options` are the scorer's."""
    model, config = load_for_scoring(run, given)
    out = storage.absolute(out)
    on_spark = engine == "spark" or bool(master) or api.needs_spark(format)
    if on_spark and engine == "local":
        raise InputError("A master, a catalog table or one of Spark's formats needs --engine spark.")
    if reasons is None and out.lower().endswith(".csv"):
        raise InputError("Embeddings are lists, which CSV cannot hold. End --out in .parquet.")
    files = None if api.needs_spark(format) else open_files(model, data, format, config)
    check_destination(out, data, format, files, overwrite)
    with contextlib.ExitStack() as stack:
        spark = stack.enter_context(api.spark_session(master, None)) if on_spark else None
        if files:
            names = files.schema.names
            rows = file_rows(model, files)
            scorer = Scorer.of(
                model, [*{*names, *rows.stored_names}], bind_each(keep, names), reasons, config, **options
            )
            written = _score_files(scorer, rows, out, spark)
        else:
            frame = api.open_table(data, format, config, spark)
            scorer = Scorer.of(model, frame.columns, bind_each(keep, frame.columns), reasons, config, **options)
            written = _score_frame(scorer, frame, out)
    with contextlib.suppress(OSError):  # The scores are published, and stay so whether or not this is allowed.
        destinations.remove_leftovers(out)
    print(f"Wrote {written:,} rows to {out}")


def check_destination(out: str, data: str, format: str | None, files: Files | None, overwrite: bool) -> None:
    root = storage.absolute(data)
    inputs = files.paths if files else [] if format == "table" else storage.files(root)
    destinations.check(out, root, inputs, overwrite)


def _score_files(scorer: Scorer, rows: FileRows, out: str, spark: "SparkSession | None") -> int:
    engine: Engine = LocalEngine()
    if spark:
        from tnt.spark.engine import SparkEngine
        from tnt.spark.scoring import shared_out

        engine = SparkEngine(spark)
        rows = shared_out(rows, engine)
    preprocessor, pieces = scorer.model.parts.preprocessor, rows.files.pieces()
    # A row with no cell filled belongs to no sequence.
    rows = dataclasses.replace(rows, keep=tuple(scorer.keep), empty_rows=not preprocessor.spans_rows)
    if any(map(rows.files.is_untyped, rows.keep)):
        rows = rows.with_integers(engine.map(rows.integer_columns, pieces))
    empty = scorer.empty(rows.kept_schema)
    if not spark:
        return writers.write(out, scorer(rows), empty)

    def score_pieces(write: Callable[..., _Part], staging: str) -> list[_Part]:
        if preprocessor.featurizer and preprocessor.spans_rows:
            return _by_sequence(engine, rows, preprocessor.featurizer, write, staging)
        return engine.map(lambda job: write(job[0], rows.read(job[1])), list(enumerate(pieces)))

    return staged(scorer, score_pieces, out, empty)


def _by_sequence(engine: Engine, rows: FileRows, featurizer: Featurizer, write: Any, staging: str) -> list[_Part]:
    def checked(table: pa.Table) -> pa.Table:
        featurizer.require_keys(table)
        return table

    def tables(piece: Piece) -> Iterable[pa.Table]:
        return numbered(checked, rows.read(piece))

    pieces = rows.files.pieces()
    shuffle = Shuffle(engine, max(len(pieces), engine.slots), BATCH_ROWS, f"{staging}/_between")
    return list(shuffle.run(pieces, tables, featurizer.places, lambda bucket, table: write(bucket, [table])).values())


def _score_frame(scorer: Scorer, frame: Any, out: str) -> int:
    from tnt.spark.frames import each_partition
    from tnt.spark.scoring import by_sequence, unchecked

    def score_partitions(write: Callable[..., _Part], staging: str) -> list[_Part]:
        return each_partition(by_sequence(scorer, frame), scorer.reads, write, unchecked(scorer))

    return staged(scorer, score_partitions, out, scorer.empty(None))


def staged(
    scorer: Callable[[Any], writers.Tables], job: Callable[[Any, str], list[_Part]], out: str, empty: pa.Table
) -> int:
    """Tasks write to a hidden folder, and only a finished job whose rows have all arrived becomes the output."""
    staging = destinations.staging_folder(out)
    token, existed = f"{staging}/_shared", storage.exists(out)

    def write(number: int, batches: Iterable[pa.RecordBatch]) -> _Part:
        if not storage.exists(token):
            raise writers.unshared(out)
        with caught_warnings() as caught:
            rows = writers.write_parquet(writers.part_path(staging, number), scorer(batches))
        return _Part(rows, caught)

    storage.write(token, b"")
    try:
        parts = job(write, staging)
        warn_of(text for part in parts for text in part.warnings)
        rows = sum(part.rows for part in parts)
        storage.remove(token)  # A job that may not delete fails here, before old and new scores are mixed.
        writers.gather(staging, out, empty, rows)
    finally:
        storage.remove(staging)
        if not (existed or storage.is_file(out) or storage.entries(out)):
            storage.remove(out)
    return rows


def score_to_table(
    run: str,
    data: str,
    table: str,
    keep: list[str],
    format: str | None,
    given: dict[str, Any],
    master: str | None,
    reasons: int,
    overwrite: bool,
    **options: Any,
) -> None:
    model, config = load_for_scoring(run, given)
    if not format or not api.needs_spark(format):
        raise InputError("--to-table needs data that Spark reads itself. Give --format table, or a Spark source.")
    if table.lower() == data.lower():
        raise InputError("--out is the input itself. Choose another table.")
    with api.spark_session(master, None) as spark:
        from tnt.spark.frames import read
        from tnt.spark.scoring import replace_table

        frame = read(spark, data, format)
        scorer = Scorer.of(model, frame.columns, bind_each(keep, frame.columns), reasons, config, **options)
        print(f"Wrote {replace_table(scorer, frame, table, overwrite):,} rows to the table {table}")
