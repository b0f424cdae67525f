"""`tnt score` and `tnt embed`: a table through the model, a batch at a time."""

import contextlib
import uuid
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from tnt import api, storage
from tnt.cli.tables import open_files, scoring_settings
from tnt.errors import InputError
from tnt.features.values import bind
from tnt.model.scorer import Scorer
from tnt.sources import writers
from tnt.sources.examples import numbered
from tnt.sources.files import BATCH_ROWS, Files, Piece
from tnt.sources.sequences import Sequences
from tnt.stages.engine import Engine
from tnt.stages.shuffle import Shuffle


def _by_sequence(engine: Engine, files: Files, names: list[str], front: Sequences, write: Any, parts: str) -> list[int]:
    def checked(batch: pa.RecordBatch) -> pa.Table:
        front.require_keys(table := pa.Table.from_batches([batch]))
        return table

    def tables(piece: Piece) -> Iterable[pa.Table]:
        return numbered(checked, files.read(piece, names))

    pieces = files.pieces()
    shuffle = Shuffle(engine, max(len(pieces), engine.slots), BATCH_ROWS, f"{parts}/_between")
    return list(shuffle.run(pieces, tables, front.places, lambda bucket, rows: write(bucket, [rows])).values())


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
) -> None:
    """`reasons` is None to embed."""
    model, out = api.load(run), storage.absolute(out)
    config = scoring_settings(model, given)
    on_spark = engine == "spark" or bool(master) or api.needs_spark(format)
    if on_spark and engine == "local":
        raise InputError("A master, a catalog table or one of Spark's formats needs --engine spark.")
    if reasons is None and out.lower().endswith(".csv"):
        raise InputError("Embeddings are lists, which CSV cannot hold. End --out in .parquet.")
    if out == storage.absolute(data):
        raise InputError("--out is the input itself. Choose another path.")
    writers.check_destination(out)
    with contextlib.ExitStack() as stack:
        spark = stack.enter_context(api.spark_session(master, None)) if on_spark else None
        source = (
            api.open_table(data, format, config, spark)
            if api.needs_spark(format)
            else open_files(model, data, format, config)[0]
        )
        available = source.schema.names
        scorer = Scorer.of(model, available, [bind(name, available) for name in keep], reasons, config.reasons)
        empty = scorer.empty(source.schema if isinstance(source, Files) else None)
        if spark is None:
            rows = writers.write(out, scorer(source.batches(scorer.reads)), empty)
        else:
            # Tasks write beside the output, and only a finished job takes its place.
            parts = f"{out.rpartition('/')[0]}/_tnt-{uuid.uuid4().hex[:8]}"
            stack.callback(storage.remove, parts)

            def write_part(number: int, batches: Iterable[pa.RecordBatch]) -> int:
                return writers.write_parquet(writers.part_path(parts, number), scorer(batches))

            from tnt.spark.engine import SparkEngine
            from tnt.spark.frames import each_partition
            from tnt.spark.scoring import by_sequence, unchecked

            if isinstance(source, Files) and isinstance(model._front, Sequences):
                counts = _by_sequence(SparkEngine(spark), source, scorer.reads, model._front, write_part, parts)
            elif isinstance(source, Files):
                pieces = list(enumerate(source.pieces()))
                counts = SparkEngine(spark).map(
                    lambda job: write_part(job[0], source.read(job[1], scorer.reads)), pieces
                )
            else:
                counts = each_partition(by_sequence(scorer, source), scorer.reads, write_part, unchecked(scorer))
            rows = sum(counts)
            writers.gather(parts, out, empty)
    print(f"Wrote {rows:,} rows to {out}")


def score_to_table(
    run: str,
    data: str,
    table: str,
    keep: list[str],
    format: str | None,
    given: dict[str, Any],
    master: str | None,
    reasons: int,
) -> None:
    model = api.load(run)
    config = scoring_settings(model, given)
    if not format or not api.needs_spark(format):
        raise InputError("--to-table needs data that Spark reads itself. Give --format table, or a Spark source.")
    if table.lower() == data.lower():
        raise InputError("--out is the input itself. Choose another table.")
    with api.spark_session(master, None) as spark:
        from tnt.spark.frames import read
        from tnt.spark.scoring import replace_table, scored

        frame = read(spark, data, format)
        scorer = Scorer.of(model, frame.columns, [bind(name, frame.columns) for name in keep], reasons, config.reasons)
        print(f"Wrote {replace_table(scored(scorer, frame), table):,} rows to the table {table}")
