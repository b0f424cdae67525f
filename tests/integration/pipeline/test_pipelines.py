"""The paper's family of pipelines on plain tables: each trains, saves, loads and scores as it was evaluated."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import QUICK, QUICK_FLAGS, hard_rows, metrics_of, mixed_table
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

import tnt
from tnt import registry, settings
from tnt.pipeline import configuration
from tnt.zoo.custom.modules import Custom

FAMILY = {
    "cart": {},
    "jsdt": {},
    "rf": {},
    "jsdf": {},
    "gbdt": {"forest.trees": 30},
    "bagging": {"forest.criterion": "entropy", "forest.prune": 0.002},
    "xgboost": {"forest.trees": 30, "forest.per_class": True},
    "adaboost": {},
    "cdt": {},
    "deepforest": {"forest.levels": 2},
    "adaboost-mlp": {},
    "cdt-mlp": {},
    "jsdt-mlp-dndf": {},
    "odt": {},
    "sdt": {},
    "sgbm": {},
    "dgbdt": {},
    "mlp": {},
    "widedeep": {},
    "deepfm": {},
    "jsdt-mlp": {},
    "cart-mlp": {"teacher.leaf_input": "one-hot"},
    "rf-deepfm": {"teacher.leaf_input": "one-hot"},
    "gbdt-deepfm": {},
    "mlp-sdt": {"student.gates": "column"},
    "mlp-sgbm": {"student.gates": "oblique"},
    "mlp-dgbdt": {"student.gates": "oblique", "student.loss": "residuals"},
    "jsdt-mlp-sdt": {},
    "jsdt-mlp-dgbdt": {"student.layer": 2},
    "jsdt-own_modules:Tiny": {},
    "mlp-own_modules:Tiny": {},
    "dtnt": {},
}
BY_TASK = {
    "binary": list(FAMILY),
    "multiclass": ["cart", "gbdt", "sgbm", "gbdt-deepfm", "jsdt-mlp-sdt", "dtnt", "xgboost", "adaboost", "deepforest"],
    "regression": ["jsdf", "gbdt", "sgbm", "jsdt-mlp", "jsdt-mlp-sdt", "jsdt-mlp-dgbdt", "deepforest", "odt"],
}
BRIEF = QUICK | {"teacher.epochs": 6, "student.epochs": 6, "student.undistilled": False, "report": False}


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    """`compared(task)` is the folder and the table of one comparison of the task's pipelines."""
    done = {}

    def run(task):
        if task not in done:
            out, variants = tmp_path_factory.mktemp(task), {n: FAMILY[n] | {"pipeline": n} for n in BY_TASK[task]}
            data = mixed_table(2000, task), "y", out, variants, mixed_table(600, task, seed=1)
            done[task] = out, tnt.compare(*data, BRIEF, quiet=True)
        return done[task]

    return run


def saved(compared, name, task="binary"):
    return compared(task)[0] / name.replace(":", "_").lower()


@pytest.mark.parametrize(("task", "name"), [(task, name) for task in BY_TASK for name in BY_TASK[task]])
@pytest.mark.slow
def test_every_pipeline_learns_and_scores_as_it_was_evaluated(compared, task, name):
    model, test = tnt.load(saved(compared, name, task)), mixed_table(600, task, seed=1)
    reported, predicted = compared(task)[1].loc[name], model.predict(test)
    if task == "regression":
        assert root_mean_squared_error(test["y"], predicted) == pytest.approx(reported["rmse"], rel=1e-5)
        assert reported["r2"] > 0.3
    else:
        assert log_loss(test["y"], predicted) == pytest.approx(reported["logloss"], rel=1e-4)
        assert reported["auc"] > 0.7
    assert np.isfinite(model.predict(hard_rows())).all() and len(model.predict(test[:0])) == 0
    np.testing.assert_allclose(model.predict(test.iloc[3].to_dict()), predicted[3:4], rtol=1e-4)


@pytest.mark.slow
def test_a_saved_teacher_is_the_one_that_taught(compared):
    """One is scored from raw rows and the other from training's own Parquet."""
    for task, teacher, whole in [("binary", "jsdt-mlp", "jsdt-mlp-sdt"), ("regression", "jsdt-mlp", "jsdt-mlp-sdt")]:
        served, trained_teacher = (metrics_of(saved(compared, name, task))["test"] for name in (teacher, whole))
        key = "rmse" if task == "regression" else "logloss"
        assert served["teacher"][key] == pytest.approx(trained_teacher["network"][key], rel=1e-5)
        assert set(served) == {"baseline", "forest", "teacher"}


def test_compare_runs_a_shared_stage_once_and_prints_both_splits(cli, tmp_path):
    mixed_table(400).to_csv(tmp_path / "data.csv", index=False)
    flags = "--label", "y", "--out", tmp_path, "--engine", "local", "--set", "report=false", *QUICK_FLAGS
    names = "JSDT-DNN-SDT,mlp", "--pipeline", "jsdt-mlp"
    code, out, log = cli("compare", tmp_path / "data.csv", *flags, "--pipeline", *names)
    assert code == 0 and [log.count(f"{stage}: done") for stage in ("encode", "forest", "teacher")] == [1, 1, 2]
    assert out.index("baseline") < out.index("JSDT-DNN-SDT") < out.index(" mlp ") < out.index("jsdt-mlp")
    for split, table in zip(("test", "validation"), out.split("On validation"), strict=True):
        assert f"{metrics_of(tmp_path / 'mlp')[split]['teacher']['auc']:.4f}" in table


@pytest.mark.parametrize("name", ["cart", "jsdt-mlp", "jsdt-mlp-sdt", "sgbm", "deepforest", "cdt"])
@pytest.mark.slow
def test_every_kind_of_model_has_a_report_and_drift(compared, cli, tmp_path, name):
    run = saved(compared, name)
    mixed_table(100).to_parquet(tmp_path / "new.parquet")
    assert cli("report", run, "--data", tmp_path / "new.parquet", "--out", tmp_path / "report.html")[0] == 0
    page = (tmp_path / "report.html").read_text()
    assert page.count("(this model)") == 1 and "Partial dependence" in page and "<script>" not in page
    assert ("Its path in tree" in page) == (name in ("cart", "jsdt-mlp-sdt", "cdt"))
    assert cli("drift", run, tmp_path / "new.parquet")[0] == 0
    assert cli("score", run, tmp_path / "new.parquet", "--out", tmp_path / "scores.csv")[0] == 0


@pytest.mark.slow
def test_what_does_not_apply_is_refused_by_name(compared, cli, tmp_path):
    frame, data = mixed_table(20), tmp_path / "new.parquet"
    frame.to_parquet(data)
    for name in ("cart", "mlp", "sdt", "dtnt"):
        with pytest.raises(tnt.InputError, match=r"Exact Shapley values.* student\.gates=column"):
            tnt.load(saved(compared, name)).explain(frame)
        code, _, message = cli("export", saved(compared, name), "--to", "onnx", "--out", tmp_path / "model.onnx")
        assert code == 2 and "exports need" in message and not (tmp_path / "model.onnx").exists()
    assert "no paths" in cli("explain", saved(compared, "mlp"), data, "--row", 0)[2]
    assert "no first stage" in cli("embed", saved(compared, "mlp"), data, "--out", tmp_path / "leaves.parquet")[2]
    assert " z(" in cli("explain", saved(compared, "sdt"), data, "--row", 0)[1]
    model = tnt.load(saved(compared, "mlp-sdt"))
    found = model.explain(frame)
    np.testing.assert_allclose(1 / (1 + np.exp(-found.base - found.contributions.sum(axis=1))), model.predict(frame))


@pytest.mark.slow
def test_an_oblique_path_follows_the_gates(compared):
    model, row = tnt.load(saved(compared, "sdt")), mixed_table(5).iloc[[4]]
    trees, (path,) = model.parts.predictor, model.paths(row)
    x = model.parts.encoder.transform(model.parts.preprocessor.rows(row))[:, 0]
    z = np.nan_to_num(np.arcsinh((x - trees.standard[0]) / trees.standard[1]))
    node = 0
    for text, probability in path.steps:
        right = 1 / (1 + np.exp(trees.threshold[0, node] - trees.weight[0, node] @ z))
        assert probability == pytest.approx(right if " > " in text else 1 - right)
        node = 2 * node + 1 + (" > " in text)
    assert path.probability == pytest.approx(np.prod([step[1] for step in path.steps])) and len(path.steps) == 3


@pytest.mark.slow
def test_dependence_of_any_model_is_the_mean_over_a_background(compared):
    model, background = tnt.load(saved(compared, "jsdt-mlp")), mixed_table(50)
    found = model.dependence("age", "city", grid={"age": [20, 70], "city": ["Oslo"]}, background=background)
    held = [model.predict(background.assign(age=age, city="Oslo")) for age in (20, 70)]
    np.testing.assert_allclose(found["score"], [np.log(p / (1 - p)).mean() for p in held], rtol=1e-5)
    assert model.importance()["age"] > 3 * model.importance()["noise"]
    with pytest.raises(tnt.InputError, match="background="):
        model.dependence("age")


def test_an_oblique_tree_learns_a_slanted_border_that_cart_cannot(tmp_path):
    x = np.random.default_rng(0).normal(size=(2000, 8))
    frame = pd.DataFrame(x).add_prefix("x").assign(y=x.sum(axis=1) > 0)
    shallow = {"forest.depth": 2, "student.depth": 2, "student.epochs": 10, "report": False}
    found = tnt.compare(frame, "y", tmp_path, ["cart", "sdt", "odt"], settings=shallow, quiet=True)["auc"]
    assert found["sdt"] > 0.98 and found["odt"] > 0.95 and found["cart"] < 0.8
    hard = tnt.load(tmp_path / "odt")
    assert len(np.unique(hard.predict(frame))) <= 4 and hard.paths(frame[:1])[0].probability == 1


@pytest.mark.parametrize("leaves", ["embedding", "one-hot"])
def test_leaves_carry_what_a_linear_teacher_cannot_see(tmp_path, leaves):
    x = np.random.default_rng(0).uniform(-1, 1, (3000, 2))
    frame = pd.DataFrame(x, columns=["a", "b"]).assign(y=np.abs(x).max(axis=1) < 0.7)
    given = {"teacher.hidden": [], "teacher.leaf_input": leaves, "teacher.members": 1, "teacher.epochs": 20}
    given |= {"teacher.blend": False, "report": False}
    found = tnt.compare(frame, "y", tmp_path, ["mlp", "jsdt-mlp"], settings=given, quiet=True)["auc"]
    assert found["jsdt-mlp"] > 0.95 and found["mlp"] < 0.6


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"pipeline": "jsdf-dgbdt"}, "two neighbours"),
        ({"pipeline": "mlp-cart"}, "a student"),
        ({"pipeline": "lstm"}, "columns.entity"),
        ({"pipeline": "mlp-sdt", "student.layer": 3}, "has 2 hidden layers"),
        ({"pipeline": "mlp-sdt", "student.monotone": {"age": 1}}, "student.gates=column"),
        ({"pipeline": "jsdf-densenet"}, "cannot read images"),
        ({"pipeline": "deepforest-mlp"}, "stands alone"),
        ({"pipeline": "nbdt"}, "nbdt is for multiclass tasks"),
        ({"pipeline": "dndf", "teacher.hidden": []}, "last hidden layer"),
        ({"pipeline": "gbdt", "forest.prune": 0.1}, "forest.min_gain"),
        ({"forest.criterion": "entropy"}, "knows no shrinkage"),
        ({"pipeline": "nowhere:Net"}, "PYTHONPATH"),
        ({"pipeline": "os:getcwd"}, "subclass of torch.nn.Module"),
        ({"pipeline": "own_modules:Flat"}, r"not \(rows, 1\)"),
    ],
)
def test_a_pipeline_that_cannot_work_is_refused(tmp_path, given, message):
    with pytest.raises(tnt.InputError, match=message):
        tnt.train(mixed_table(100), "y", tmp_path, settings=given, quiet=True)
    assert not (tmp_path / "model").exists()


def test_an_own_module_survives_a_batch_of_one_row():
    assert Custom("own_modules:Tiny", 3, 2).train()(torch.ones(1, 3)).shape == (1, 2)


def test_the_papers_spellings_are_understood():
    spelled = {"JSDT-DNNs-SDT": "jsdt-mlp-sdt", "W&D": "widedeep", "gbdt-Rank_LSTM-sGBM": "gbdt-lstm-sgbm"}
    spelled |= {"random-forest-wide-deep": "rf-widedeep", "my.dnn:Conv-dGBDT": "my.dnn:Conv-dgbdt"}
    assert {name: settings.resolve({"pipeline": name}).pipeline for name in spelled} == spelled


@pytest.mark.slow
def test_other_pipelines_train_on_spark_with_two_workers(spark, tmp_path):
    variants = {"hidden": {"pipeline": "jsdt-mlp-dgbdt", "student.layer": 2}}
    variants["boosted"] = {
        "pipeline": "gbdt-own_modules:Tiny",
        "forest.trees": 2,
        "forest.depth": 2,
        "forest.rows_mb": 0,
    }
    test, given = mixed_table(600, seed=1), BRIEF | {"training.workers": 2, "teacher.blend": False}
    table = tnt.compare(mixed_table(2000), "y", tmp_path, variants, test, given, engine="spark", quiet=True)
    for name in variants:
        auc = roc_auc_score(test["y"], tnt.load(tmp_path / name).predict(test))
        assert auc > 0.8 and auc == pytest.approx(table["auc"][name], abs=1e-3)


@pytest.mark.parametrize(
    "given",
    [{}, {"student.gates": "oblique"}, {"task": "regression"}, *({"pipeline": name} for name in registry.MODELS)],
)
def test_the_settings_that_a_run_records_can_be_used_again(given):
    first = settings.resolve(given)
    again = settings.resolve(json.loads(json.dumps(first.as_record())))
    assert not configuration.conflicts(again) and set(again.given) <= set(given)
    for section in (configuration.first_stage, configuration.teacher, configuration.student):
        assert section(again) == section(first)
