"""Scoring with a saved model: frames of every kind, files, and the stored format."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pytest
from helpers import ODD, RELEASE, hard_rows, mixed_table

import tnt
from tnt.model import saved, store

FORMAT_1 = RELEASE / "run"


def test_every_kind_of_frame_scores_alike(runs, task):
    model, frame = tnt.load(runs(task)), hard_rows()
    expected, table = model.predict(frame), pa.Table.from_pandas(frame)
    assert np.isfinite(expected).all()
    shuffled = frame[frame.columns[::-1]].assign(extra=[[1]] * len(frame)).rename(columns={"age": " AGE"})
    for other in (
        table,
        table.to_batches()[0],
        polars.from_pandas(frame),
        frame.to_dict("list"),
        shuffled,
        frame.astype(object),
    ):
        np.testing.assert_array_equal(model.predict(other), expected)
    assert len(model.predict(frame[:0])) == 0


def test_a_row_scores_the_same_alone_as_in_a_batch(runs, task):
    model, frame = tnt.load(runs(task)), hard_rows(40)
    for rows in (frame, frame.assign(when=None, shop=7)):  # the second takes the short cut for plain values
        alone = np.concatenate([model.predict(row) for row in rows.to_dict("records")])
        np.testing.assert_array_equal(alone, model.predict(rows))


def test_threads_share_a_model(runs):
    model, frames = tnt.load(runs("binary")), [mixed_table(5000, seed=seed) for seed in range(8)]
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_array_equal(list(pool.map(model.predict, frames)), list(map(model.predict, frames)))


def test_unseen_values_share_a_slot_that_is_not_the_missing_one(runs):
    model, row = tnt.load(runs("regression")), hard_rows().iloc[20].to_dict()
    first, second, missing, known = (model.predict(row | {"city": city})[0] for city in ("Ur", "Troy", None, "Oslo"))
    assert first == second and len({first, missing, known}) == 3
    with pytest.warns(tnt.InputWarning, match="'OSLO', which scores as unseen.*'Oslo'"):
        model.predict(row | {"city": "OSLO"})


def test_what_cannot_be_scored_is_named(runs):
    model, frame = tnt.load(runs("binary")), hard_rows()
    for broken, cause in (
        (frame.drop(columns="income"), "'income' is not in the data"),
        (frame.assign(age="old"), "'age' must hold numbers, but has 'old'"),
        (frame.assign(when=45000), "'when' must hold dates"),
        (frame.to_numpy(), "not ndarray"),
    ):
        with pytest.raises(tnt.InputError, match=cause):
            model.predict(broken)


@pytest.mark.parametrize("out", ["scores.csv", "scores.parquet", "scores"])
def test_the_command_keeps_row_order_over_many_batches(cli, runs, task, tmp_path, out):
    frame = mixed_table(70_000, seed=4).assign(id=np.arange(70_000)[::-1] + 2**60)
    frame.to_parquet(tmp_path / "rows.parquet", row_group_size=20_000)
    assert (
        cli("score", runs(task), tmp_path / "rows.parquet", "--out", tmp_path / out, "--keep", "id", "--keep", ODD)[0]
        == 0
    )
    found = pd.read_csv(tmp_path / out) if out.endswith("csv") else pd.read_parquet(tmp_path / out)
    model = tnt.load(runs(task))
    pd.testing.assert_frame_equal(found, pd.concat([frame[["id", ODD]], model.score(frame)], axis=1))
    columns = {"binary": "probability", "regression": "prediction"}.get(
        task, [f"probability_{c}" for c in model.classes]
    )
    np.testing.assert_allclose(found[columns], model.predict(frame))


def test_a_failed_command_leaves_the_old_output(cli, runs, tmp_path):
    frame, out = mixed_table(80_000).astype({"age": str}).assign(prediction=1), tmp_path / "scores.csv"
    frame.loc[79_000, "age"] = "old"
    frame.to_parquet(tmp_path / "rows.parquet")
    out.write_text(earlier := '"prediction"\n1\n')
    for flags, cause in (
        ([], "'old'"),
        (["--keep", "prediction"], "clashes"),
        (["--out", tmp_path], "holds other data"),
    ):
        code, _, errors = cli("score", runs("binary"), tmp_path / "rows.parquet", "--out", out, "--overwrite", *flags)
        assert code == 2 and cause in errors
    assert out.read_text() == earlier and len(list(tmp_path.iterdir())) == 2


def test_embedding_new_rows_matches_training(cli, runs, tmp_path):
    mixed_table(3000).to_parquet(tmp_path / "rows.parquet")
    assert cli("embed", runs("binary"), tmp_path / "rows.parquet", "--out", tmp_path / "leaves.parquet")[0] == 0
    found, stored = pd.read_parquet(tmp_path / "leaves.parquet"), pd.read_parquet(runs("binary") / "work/embed/test")

    def rows(frame):
        return {(*leaves, *values) for leaves, values in zip(frame["leaves"], frame["group_values"], strict=True)}

    assert len(found) == 3000 and rows(stored) <= rows(found)


def test_a_stored_model_of_format_1_still_scores_and_explains():
    model, expected = tnt.load(FORMAT_1), json.loads((FORMAT_1 / "expected.json").read_text())
    rows = pd.DataFrame(expected["rows"])
    np.testing.assert_allclose(model.predict(rows), expected["probabilities"], rtol=1e-12)
    np.testing.assert_allclose(model.explain(rows).contributions, expected["contributions"], atol=1e-12)


def test_the_format_can_be_scored_from_its_description_alone():
    from reference_scorer import predict

    expected = json.loads((FORMAT_1 / "expected.json").read_text())
    found = [predict(FORMAT_1 / "model", row) for row in expected["rows"]]
    np.testing.assert_allclose(found, expected["probabilities"], rtol=1e-12)


def test_a_new_model_can_be_scored_from_its_description_alone(runs):
    from reference_scorer import predict

    frame = mixed_table(30, seed=5).drop(columns="y").astype({"when": str, "shop": int})
    rows = frame.astype(object).where(frame.notna(), None).assign(shop=frame["shop"].map("{:03}".format))
    found = [predict(runs("binary") / "model", row) for row in rows.to_dict("records")]
    np.testing.assert_allclose(found, tnt.load(runs("binary")).predict(frame), rtol=1e-12)


def test_a_model_that_requires_an_unknown_feature_is_refused(runs):
    files = saved.to_files(tnt.load(runs("binary")))
    files["model.json"] = files["model.json"].replace(b'"readings"', b'"readings", "time travel"')
    with pytest.raises(tnt.InputError, match=r"needs 'time travel'.*Upgrade"):
        store.from_files(files, "here")


def test_a_stored_run_of_format_1_still_gives_its_report(cli, tmp_path):
    run = shutil.copytree(FORMAT_1, tmp_path / "run")
    assert cli("report", run)[0] == 0 and "How good it is" in (run / "report.html").read_text()


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("*/arrays.safetensors", lambda data: data[:-9], "truncated or edited"),
        ("*/model.json", lambda data: data.replace(b"age", b"agE"), "truncated or edited"),
        ("*/model.json", None, "incomplete"),
        ("current.json", lambda data: data.replace(b'"format": 1', b'"format": 3'), "format 3, newer"),
        ("current.json", lambda data: data[:20], "damaged"),
        ("current.json", None, "no model"),
    ],
)
def test_a_damaged_or_newer_model_is_refused(tmp_path, file, change, cause):
    [path] = (shutil.copytree(FORMAT_1, tmp_path / "run") / "model").glob(file)
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    with pytest.raises(tnt.InputError, match=cause):
        tnt.load(tmp_path / "run")
