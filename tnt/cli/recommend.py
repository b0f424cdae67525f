"""`tnt recommend`."""

from typing import Any

import pyarrow as pa

from tnt import api
from tnt.cli.apply import check_destination, staged
from tnt.cli.tables import load_for_scoring, open_files
from tnt.data import writers
from tnt.data.files import Files
from tnt.model.file_rows import FileRows, as_stored
from tnt.model.model import Model
from tnt.model.recommending import Chosen, Recommender, Side
from tnt.runtime import storage


def recommend(
    run: str,
    paths: tuple[str, str, str | None],
    out: str,
    format: str | None,
    given: dict[str, Any],
    master: str | None,
    overwrite: bool,
    **options: Any,
) -> None:
    """`paths` are those of the rows, the candidates and the pairs to leave out. `options` are the recommender's."""
    model, config = load_for_scoring(run, given)
    out = storage.absolute(out)
    if api.needs_spark(format) or master:
        with api.spark_session(master, None) as spark:
            from tnt.spark.frames import read

            sources = [path and read(spark, path, format or "parquet") for path in paths]
            for path in filter(None, paths):
                check_destination(out, path, format, None, overwrite)
            names: Any = [each.columns if each else None for each in sources]
            written = _on_spark(model, Recommender.of(model.parts, names, config=config, **options), sources, out)
    else:
        files = [open_files(model, path, format, config) if path else None for path in paths]
        for each in filter(None, files):
            check_destination(out, each.root, format, each, overwrite)
        names = [each and each.schema.names for each in files]
        written = _from_files(model, Recommender.of(model.parts, names, config=config, **options), files, out)
    print(f"Wrote {written:,} rows to {out}")


def _side_rows(model: Model, files: Files, side: Side) -> FileRows:
    """Its inputs as the model reads them, and all of its columns as `tnt score --keep` writes them."""
    columns = [column for column in model.parts.encoder.columns if column.name in side.inputs]
    rows = FileRows(files, columns, [*side.inputs.values()], model.parts.preprocessor.missing, keep=(*side.names,))
    return rows.with_integers([rows.integer_columns(piece) for piece in files.pieces()])


def _from_files(model: Model, recommender: Recommender, files: list[Any], out: str) -> int:
    sides = recommender.rows, recommender.candidates
    rows, of_candidates = (_side_rows(model, own, side) for own, side in zip(files, sides, strict=False))
    candidates, keys = of_candidates.whole().combine_chunks(), [key for side in sides for key in side.keys]
    listed = [pa.table(batch.columns, keys) for batch in files[2].batches(keys)] if files[2] else []
    excluded = pa.concat_tables(listed, promote_options="permissive") if listed else None
    empty = pa.schema([*rows.kept_schema, *of_candidates.kept_schema, *recommender.added(model.parts)]).empty_table()

    def joined(chosen: Chosen) -> pa.Table:
        own = [as_stored(chosen.batch, name).take(chosen.rows) for name in sides[0].names]
        theirs = [as_stored(candidates, name).take(chosen.candidates) for name in sides[1].names]
        return pa.table([*own, *theirs, *chosen.outputs.columns], empty.column_names)

    return writers.write(out, map(joined, recommender(model.parts, rows, candidates, excluded)), empty)


def _on_spark(model: Model, recommender: Recommender, sources: list[Any], out: str) -> int:
    from tnt.spark.frames import each_partition, empty_table
    from tnt.spark.recommending import recommended

    found = recommended(model, recommender, sources[0], sources[1], sources[2])
    names = found.columns
    return staged(iter, lambda write, _: each_partition(found, names, write, names), out, empty_table(found))
