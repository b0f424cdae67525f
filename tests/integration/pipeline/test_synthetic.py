"""The rows with swapped cells that a small table's student also learns from."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import QUICK, mixed_table, prepared
from plans import change_plans

import tnt
from tnt.features.swapping import draw_sources, swapped
from tnt.runtime import shards


def test_synthetic_rows_keep_most_of_one_real_row():
    bases, sources = draw_sources(50, 30, 5000, 0.2, seed=0)
    assert np.bincount(bases).tolist() == [100] * 50
    assert (sources != bases).mean() == pytest.approx(0.2, abs=0.01) and (sources == bases).all(axis=0).any()


def test_swapping_encoded_rows_equals_encoding_swapped_cells(tmp_path):
    run, encoded = prepared(mixed_table(1000), tmp_path)
    encoding, (shard,) = encoded.encoding.get(), encoded.split("test")
    encoder, rows = encoding.encoder, encoding.read(shard)[1]
    sources = draw_sources(shard.rows, len(encoder.columns), 200, 0.3, seed=0)[1]
    found = swapped(encoder, shards.read(run.work, shard, ["features", "bins", "fields"]), sources)

    cells = rows._replace(
        numbers=np.array([own[sources[i]] for own, i in zip(rows.numbers, encoder.number_owners, strict=True)]),
        slots=np.array([own[sources[i]] for own, i in zip(rows.slots, encoder.categories, strict=True)]),
    )
    np.testing.assert_array_equal(found["features"], encoded.bins.scale(encoder.transform(cells)))
    np.testing.assert_array_equal(found["bins"], encoded.bins.assign(encoder.transform(cells)))
    np.testing.assert_array_equal(found["fields"], encoder.fields(cells, encoded.field_starts))


@pytest.mark.parametrize("kind", ["multiclass", "regression"])
def test_a_copy_with_no_cell_swapped_gets_the_soft_label_of_its_real_row(tmp_path, monkeypatch, kind):
    """The teacher's stage labels real rows from the shards, by other code than that which labels the copies."""
    change_plans(monkeypatch, lambda plan: replace(plan, teacher=replace(plan.teacher, folds=1)))
    monkeypatch.setattr("tnt.pipeline.synthetic._SWAPPED_SHARE", 0)
    monkeypatch.setattr("tnt.pipeline.teacher.best_shares", lambda _, held: np.ones(len(held.scores)) / 3)
    tnt.train(
        mixed_table(600, kind), "y", tmp_path, settings=QUICK | {"student.refit": True, "report": False}, quiet=True
    )
    real = [
        shards.read_file(f"{tmp_path}/work/teacher/{split}/part-00000.parquet") for split in ("train", "validation")
    ]
    copies = shards.read_file(f"{tmp_path}/work/student/refit/rows/validation/part-00000.parquet")["soft"]
    distances = np.abs(copies[:, None] - shards.concatenate(real)["soft"]).max(axis=2)
    assert distances.min(axis=1).max() < 1e-4 and distances.min(axis=0).max() < 1e-4
