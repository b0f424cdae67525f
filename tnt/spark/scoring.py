"""Scoring a Spark frame."""

import dataclasses
import uuid
from collections.abc import Iterable, Iterator

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, types
from pyspark.sql.pandas.types import from_arrow_type

from tnt.data.destinations import mark_for
from tnt.data.files import Piece
from tnt.errors import InputError
from tnt.features.values import blank_missing, to_numbers, to_timestamps
from tnt.model.file_rows import FileRows
from tnt.model.model import Model
from tnt.model.scorer import Scorer
from tnt.runtime.engine import Engine
from tnt.spark.faults import explained
from tnt.spark.frames import positional


def score(model: Model, frame: DataFrame, reasons: int = 0, prefix: str = "") -> DataFrame:
    """`frame` with the columns that `tnt score` writes. Spark sends the model to each executor once."""
    return scored(Scorer.of(model, frame.columns, frame.columns, reasons, prefix=prefix), frame)


def unchecked(scorer: Scorer) -> list[str]:
    """The columns that may have any type: those that are only kept, and images."""
    return scorer.reads if scorer.model.parts.preprocessor.image_column else scorer.reads[len(scorer.model.columns) :]


def by_sequence(scorer: Scorer, frame: DataFrame) -> DataFrame:
    """For a model of sequences, with each entity's rows in one partition."""
    if not scorer.model.parts.preprocessor.spans_rows:
        return frame
    if frame.isStreaming:
        raise InputError(
            "A model of sequences needs each entity's rows together, and a stream hands them over in parts. "
            "Write the stream to a table, and score that."
        )
    return frame.repartition(frame["`" + scorer.reads[0].replace("`", "``") + "`"])


def scored(scorer: Scorer, frame: DataFrame) -> DataFrame:
    source = positional(by_sequence(scorer, frame), scorer.reads, unchecked(scorer))
    added = scorer.added
    stored = dict(zip(scorer.reads, source.schema.fields, strict=True))
    # A stream's watermark is in its column's metadata, and so are comments and the attributes of Spark ML.
    kinds = [(stored[name].dataType, stored[name].metadata) for name in scorer.keep]
    kinds += [(from_arrow_type(field.type), {}) for field in added]
    schema = types.StructType(
        [types.StructField(f"o{i}", kind, metadata=metadata) for i, (kind, metadata) in enumerate(kinds)]
    )

    def task(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for table in scorer(pa.record_batch(batch.columns, scorer.reads) for batch in batches):
            yield from table.rename_columns(schema.names).to_batches()

    return source.mapInArrow(task, schema).toDF(*scorer.keep, *added.names)


def shared_out(rows: FileRows, engine: Engine) -> FileRows:
    """With a large text file cut into pieces, if its numbers and dates are all spelled plainly.

    Any other spelling is read by the clues of the whole file, so that must stay with one task.
    """
    spelled = {name: column for column, name in zip(rows.columns, rows.stored_names, strict=True) if column.is_ordered}
    files, marks = rows.files.cut_for(engine), {rows.files.config.decimal, *(c.reading.decimal for c in rows.columns)}
    pieces = [piece for piece in files.pieces() if piece.span]
    if "," in marks or any(map(files.has_semicolons, {piece.path for piece in pieces})):
        return rows

    def is_plain(piece: Piece) -> bool:
        try:
            for batch in files.read(piece, list(spelled)):
                for name, cells in zip(spelled, blank_missing(batch, rows.missing).columns, strict=True):
                    (to_numbers if spelled[name].kind == "number" else to_timestamps)(name, cells)
        except InputError:
            return False
        return True

    return dataclasses.replace(rows, files=files) if not spelled or all(engine.map(is_plain, pieces)) else rows


def _mark(name: str, columns: list[str]) -> str:
    """The comment of a table's last column. It does not hold for a copy under another name, or with other columns."""
    return f"Written by tnt score ({mark_for([name.rpartition('.')[2].strip('`').lower(), *columns])})"


def _check_table(source: DataFrame, name: str, overwrite: bool) -> None:
    """Only an empty table, or one of earlier scores, may be replaced."""
    spark = source.sparkSession
    if not spark.catalog.tableExists(name):
        return
    old = spark.table(name)
    if set(old.inputFiles()) & set(source.inputFiles()):
        raise InputError("--out is the input itself. Choose another table.")
    if not (overwrite or old.schema[-1].metadata.get("comment") == _mark(name, old.columns) or old.isEmpty()):
        raise InputError(f"TNT would replace the table {name}, which it did not write. Choose another, or --overwrite.")


def replace_table(scorer: Scorer, source: DataFrame, name: str, overwrite: bool) -> int:
    """Returns the number of rows. Most catalogs drop the old table first, so all rows are scored before that."""
    spark, suffix = source.sparkSession, f"_tnt_{uuid.uuid4().hex[:8]}"
    draft = f"{name[:-1]}{suffix}`" if name.endswith("`") else name + suffix
    try:
        with explained():
            _check_table(source, name, overwrite)
            # This also proves that the name is a name, and so safe in a statement.
            scored(scorer, source).write.saveAsTable(draft)
            try:
                _require_all_rows(scorer, source.count(), spark.table(draft).count(), name)
                whole = spark.table(draft)
                *kept, last = (whole["`" + each.replace("`", "``") + "`"] for each in whole.columns)
                marked = last.alias(whole.columns[-1], metadata={"comment": _mark(name, whole.columns)})
                whole.select(*kept, marked).write.option("overwriteSchema", "true").saveAsTable(name, mode="overwrite")
            finally:
                spark.sql(f"DROP TABLE {draft}")
    except AnalysisException as error:
        raise InputError(f"Spark cannot write the table {name}: {str(error).strip().splitlines()[0][:300]}") from None
    return spark.table(name).count()


def _require_all_rows(scorer: Scorer, given: int, found: int, name: str) -> None:
    featurizer = scorer.model.parts.featurizer
    least = min(given, 1) if featurizer and featurizer.merges_rows else given
    if found < least:
        raise InputError(
            f"Only {found:,} rows arrived of the {given:,} that were read, so the table {name} is left as it was. "
            "Put Spark's warehouse on storage that every node sees."
        )
