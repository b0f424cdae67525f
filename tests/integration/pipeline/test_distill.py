"""Students of scores that came with the data."""

import numpy as np
import pandas as pd
import pytest
from helpers import metrics_of, mixed_table

import tnt

BRIEF = {"student.trees": 40, "student.depth": 3, "student.epochs": 4}


def scored(rows, seed=0):
    frame = mixed_table(rows, seed=seed)[["age", "city", "member", "noise"]]
    logit = (frame["age"] - 50) / 15 + 1.5 * (frame["city"] == "Oslo") - frame["member"] * (frame["age"] > 40)
    frame = frame.assign(score=1 / (1 + np.exp(-logit)))
    return frame.assign(y=np.where(np.random.default_rng(seed + 50).random(rows) < frame["score"], "yes", "no"))


def test_scores_alone_give_a_student_that_follows_and_explains_them(cli, tmp_path):
    data, run, test = tmp_path / "data.csv", tmp_path / "run", scored(500, 1).drop(columns="y")
    scored(3000).drop(columns="y").to_csv(data, index=False)
    test.to_csv(tmp_path / "test.csv", index=False)
    flags = [part for key, value in BRIEF.items() for part in ("--set", f"{key}={value}")]
    flags += ["--engine", "local", "--test", tmp_path / "test.csv"]
    code, _, log = cli("distill", data, "--teacher-column", "SCORE", "--out", run, *flags)
    model, fidelity = tnt.load(run), metrics_of(run)["fidelity"]["test"]
    predicted, why = model.predict(test.drop(columns="score")), model.explain(test)
    assert code == 0 and f"correlation of {fidelity['correlation']:.4f}" in log and "score" not in model.columns
    assert fidelity["correlation"] == pytest.approx(np.corrcoef(predicted, test["score"])[0, 1], abs=1e-6)
    assert fidelity["rms_difference"] == pytest.approx(np.sqrt(np.mean((predicted - test["score"]) ** 2)), rel=1e-4)
    assert fidelity["rms_difference"] < 0.015 and model.importance()["noise"] < 0.02 * model.importance()["age"]
    np.testing.assert_allclose(why.base + why.contributions.sum(axis=1), np.log(predicted / (1 - predicted)))
    assert "follows another model" in (run / "report.html").read_text()
    assert "score is predicted as" in cli("explain", run, data, "--row", 0)[1]
    assert "without a label" in cli("report", run, "--data", data)[2]


def test_with_a_label_both_models_are_measured(tmp_path):
    model = tnt.distill(scored(3000), "score", tmp_path, "y", settings=BRIEF, quiet=True)
    found = metrics_of(tmp_path)["test"]
    assert model.classes == ["no", "yes"] and model.columns == ["age", "city", "member", "noise"]
    assert found["student"]["auc"] == pytest.approx(found["teacher"]["auc"], abs=0.01) and found["teacher"]["auc"] > 0.7


def test_scores_on_another_scale_are_followed_as_numbers(tmp_path):
    frame = scored(2000).drop(columns="y").assign(score=lambda rows: (300 + 550 * rows["score"]).round())
    model = tnt.distill(frame, "score", tmp_path, settings=BRIEF | {"report": False}, quiet=True)
    assert model.task == "regression" and np.abs(model.predict(frame) - frame["score"]).mean() < 8


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        ({"score": lambda rows: rows["score"].mask(rows.index == 3)}, {}, "missing or infinite"),
        ({"score": lambda rows: 5 * rows["score"]}, {"label": "y"}, "no probability"),
        ({"score": 0.5}, {}, "in every row"),
        ({"score": "high"}, {}, "'score' must hold numbers"),
        ({}, {"teacher_column": "scor"}, "teacher's column 'scor' is not in the data"),
        ({"y": lambda rows: rows["age"] % 3}, {"label": "y"}, "several classes"),
        ({}, {"settings": {"pipeline": "mlp-dgbdt"}}, "Use dgbdt"),
    ],
)
def test_scores_that_cannot_teach_are_refused(tmp_path, change, arguments, message):
    with pytest.raises(tnt.InputError, match=message):
        tnt.distill(scored(100).assign(**change), **{"teacher_column": "score"} | arguments, out=tmp_path, quiet=True)
    assert not (tmp_path / "model").exists()


@pytest.mark.slow
def test_a_spark_frame_gives_the_same_student(spark, tmp_path):
    frame, given = scored(1000).drop(columns="y"), BRIEF | {"report": False}
    sources = {"local": frame, "spark": spark.createDataFrame(frame)}
    found = pd.DataFrame(
        {
            k: tnt.distill(v, "score", tmp_path / k, settings=given, quiet=True).predict(frame)
            for k, v in sources.items()
        }
    )
    np.testing.assert_allclose(found["spark"], found["local"], atol=1e-4)
