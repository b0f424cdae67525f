"""Cut-offs, reasons as columns, and what a notebook asks of a model."""

import json
import pickle
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK, RELEASE, metrics_of, mixed_table
from sklearn import metrics
from sklearn.model_selection import GridSearchCV

import tnt
from tnt.sklearn import TNTClassifier

BRIEF = QUICK | {"pipeline": "dgbdt", "report": False}


def test_a_cost_sets_the_cut_off_and_changing_it_trains_nothing_again(cli, tmp_path):
    frame, test = mixed_table(600), mixed_table(500, seed=1)
    plain = tnt.train(frame, "y", tmp_path, test, BRIEF, quiet=True)
    assert "threshold" not in json.loads(next(tmp_path.glob("model/*/model.json")).read_text())["requires"]
    code, _, errors = cli("resume", tmp_path, "--engine", "local", "--set", "decision.false_negative_cost=4")
    model = tnt.load(tmp_path)
    assert code == 0 and "student: kept from an earlier run" in errors
    np.testing.assert_array_equal(model.predict(test), plain.predict(test))
    expected = np.where(model.predict(test) > 0.2, "yes", "no")
    assert (
        list(pickle.loads(pickle.dumps(model)).score(test)["prediction"])
        == list(expected)
        != list(plain.score(test)["prediction"])
    )
    assert model.metrics["accuracy"] == pytest.approx(np.mean(expected == test["y"]))
    assert "threshold" in json.loads((tmp_path / "model" / model.origin[1] / "model.json").read_text())["requires"]
    test.to_parquet(tmp_path / "rows.parquet")
    cli("score", tmp_path, tmp_path / "rows.parquet", "--out", tmp_path / "out.csv", "--set", "decision.threshold=0.9")
    assert list(pd.read_csv(tmp_path / "out.csv")["prediction"] == "yes") == list(model.predict(test) > 0.9)


@pytest.mark.parametrize(
    ("task", "given", "words"),
    [
        ("binary", {"decision.threshold": 1}, "decision.threshold cannot be 1"),
        ("binary", {"decision.false_negative_cost": -2}, "decision.false_negative_cost cannot be -2"),
        ("binary", {"decision": {"threshold": 0.2, "false_negative_cost": 2}}, "both set the cut-off"),
        ("multiclass", {"decision.threshold": 0.2}, "decision.threshold applies to binary tasks"),
        ("binary", {"student.pairs": 2, "student.max_features_per_tree": 3}, "student.pairs is for a glass box"),
    ],
)
def test_bad_settings_are_refused_by_name(tmp_path, task, given, words):
    with pytest.raises(tnt.InputError, match=words):
        tnt.train(mixed_table(200, task), "y", tmp_path, settings=given, quiet=True)
    assert not (tmp_path / "work/split").exists()


def test_the_report_has_cut_offs_and_rates_by_segment(cli, glass_run, tmp_path):
    run = shutil.copytree(glass_run, tmp_path / "run", ignore=shutil.ignore_patterns("work"))
    frame = mixed_table(1000, seed=3).assign(region=np.tile(["north", "south"], 500))
    frame.to_csv(tmp_path / "rows.csv", index=False)
    signed = (run / "report.html").read_bytes()
    assert cli("report", run, "--data", tmp_path / "rows.csv", "--segment", "region")[0] == 0
    assert (run / "report.html").read_bytes() == signed
    page, south = next(run.glob("report-*.html")).read_text(), frame.assign(p=tnt.load(run).predict(frame))[1::2]
    flagged, positive = south["p"] > 0.3, south["y"] == "yes"
    row = page.split('id="decisions"')[1].split("<td>south")[1].split("</tr>")[0]
    expected = (
        flagged.mean(),
        flagged[~positive].mean(),
        1 - flagged[positive].mean(),
        south["p"].mean(),
        positive.mean(),
    )
    assert [float(each) / 100 for each in re.findall(r"<td>([\d.]+)%", row)] == pytest.approx(expected, abs=6e-4)
    assert row.count(" to ") == 4 and "0.3 (in use)" in page.split('id="cutoffs"')[1].split("</table>")[0]


def test_reasons_as_columns_say_what_the_sentences_do(cli, runs, tmp_path):
    frame = mixed_table(200, seed=4)
    frame.to_parquet(tmp_path / "rows.parquet")
    flags = "--out", tmp_path / "out.parquet", "--reasons", 2, "--set", "reasons.format=columns"
    for _ in range(2):
        assert cli("score", runs("binary"), tmp_path / "rows.parquet", *flags)[0] == 0
    found, model = pd.read_parquet(tmp_path / "out.parquet"), tnt.load(runs("binary"))
    assert list(found)[2:] == [f"reason_{rank}_{part}" for rank in (1, 2) for part in ("column", "value", "amount")]
    parts, sentences = model.explain(frame).contributions, model.score(frame, reasons=1)["reason_1"]
    for i, (column, value, amount) in found.iloc[:, 2:5].dropna(how="all").iterrows():
        assert amount == pytest.approx(parts.loc[i].max()) and column == parts.loc[i].idxmax()
        assert sentences[i].startswith(f"{column} is missing" if value is None else f"{column} = {value} ")


def test_a_model_knows_its_metrics_and_can_be_measured_saved_and_shown(runs, task, tmp_path):
    model, frame = tnt.load(runs(task)), mixed_table(500, task, seed=6)
    key, found = model.parts.task.gate_metric, model.evaluate(frame)
    assert model.metrics[key] == metrics_of(runs(task))["test"]["student"][key] and model.metrics["split"] == "test"
    peer = {
        "auc": lambda: metrics.roc_auc_score(frame["y"], model.predict(frame)),
        "accuracy": lambda: np.mean(model.score(frame)["prediction"] == frame["y"]),
        "rmse": lambda: metrics.root_mean_squared_error(frame["y"], model.predict(frame)),
    }
    assert found[key] == pytest.approx(peer[key](), rel=2e-4) and found["rows"] == 500
    pickle.loads(pickle.dumps(model)).save(tmp_path / "copy")
    assert tnt.load(tmp_path / "copy").metrics == model.metrics
    np.testing.assert_array_equal(tnt.load(tmp_path / "copy").predict(frame.to_dict("records")), model.predict(frame))
    assert model._repr_html_().count("<img") == 4 and model.predict([]).size == 0
    with pytest.raises(tnt.InputError, match="'y' is not in the data"):
        model.evaluate(frame.drop(columns="y"))


def test_a_released_run_has_metrics_and_the_package_lists_its_names():
    assert 0.5 < tnt.load(RELEASE / "run").metrics["auc"] <= 1
    assert {"train", "load", "Model", "InputError"} <= set(dir(tnt)) and "importlib" not in dir(tnt)


def test_a_search_can_vary_single_settings_and_the_estimator_keeps_the_cut_off():
    frame = mixed_table(400)
    x, grid = frame.drop(columns="y"), {"student__trees": [1, 6], "decision.threshold": [0.3]}
    search = GridSearchCV(TNTClassifier(BRIEF), grid, cv=2, scoring="roc_auc").fit(x, frame["y"])
    best = search.best_estimator_
    assert search.best_params_["student__trees"] == len(best.model_.parts.trees.leaves)
    assert len(set(search.cv_results_["mean_test_score"])) == 2  # On so few rows, either may win.
    assert list(best.predict(x) == "yes") == list(best.predict_proba(x)[:, 1] > 0.3)
    with pytest.raises(ValueError, match=r"Did you mean student\.trees"):
        best.set_params(student__tres=3)
