"""Other libraries' forests as the first stage: leaf ids and predictions against the libraries' own."""

import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from helpers import QUICK, QUICK_FLAGS, metrics_of
from sklearn import ensemble, linear_model, tree

import tnt
from tnt.model.outputs import embedded

NUMBERS, INPUTS = ["net income", "age", "zeros"], ["net income", "age", "zeros", "city", "shop"]
CITIES = [f"Zürich {i}" for i in range(40)]
ALONE = {"pipeline": "rf", "report": False}


def table(rows, task="binary", seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "net income": np.where(random.random(rows) < 0.2, np.nan, random.normal(size=rows).round(1)),
            "age": random.integers(-20, 60, rows).astype(float),
            "zeros": random.normal(size=rows) * (random.random(rows) < 0.5),
            "city": pd.Categorical.from_codes(random.integers(-1, 40, rows), CITIES),
            "shop": pd.Categorical(10 * random.integers(0, 6, rows), range(0, 60, 10)),
        }
    )
    score = frame["net income"].fillna(2) + frame["age"] / 20 + (frame["zeros"] == 0) + random.normal(size=rows)
    score += frame["city"].cat.codes % 3 + frame["shop"].cat.codes % 2 - 3
    return frame.assign(
        y={"binary": score > 0, "multiclass": np.digitize(score, [0, 2]), "regression": 9 * score}[task]
    )


def new_rows():
    """With missing values where training had none."""
    frame = table(300, seed=2)[INPUTS]
    frame.loc[:20, ["age", "zeros"]] = np.nan
    return frame


def imported(source, task, out, **given):
    """TNT trains on so few rows that they lack many of the forest's categories."""
    tnt.train(table(40, task, seed=1), "y", out, settings=ALONE | {"forest.source": source} | given, quiet=True)
    return tnt.load(out)


def agrees(model, frame, leaves, predicted):
    found = embedded(model.parts, model.parts.preprocessor.dataset(frame))["leaves"].to_pylist()
    np.testing.assert_array_equal(found, np.reshape(leaves, (len(frame), -1)))
    predicted = np.asarray(predicted)
    predicted = predicted[:, 1] if model.task == "binary" and predicted.ndim == 2 else predicted
    np.testing.assert_allclose(model.predict(frame), predicted, rtol=1e-4, atol=2e-5)


def predictions(peer, frame):
    return getattr(peer, "predict_proba", peer.predict)(frame)


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("binary", {"sigmoid": 0.7}),
        ("binary", {"boosting_type": "rf", "subsample": 0.7, "subsample_freq": 1}),
        ("multiclass", {"zero_as_missing": True}),
        ("regression", {}),
    ],
)
def test_lightgbm(tmp_path, task, options):
    kind, rows = lightgbm.LGBMRegressor if task == "regression" else lightgbm.LGBMClassifier, table(3000, task)
    peer = kind(n_estimators=12, min_data_per_group=5, verbose=-1, n_jobs=1, **options).fit(rows[INPUTS], rows["y"])
    peer.booster_.save_model(tmp_path / "model.txt")
    frame = new_rows()
    frame["city"] = frame["city"].cat.rename_categories({CITIES[0]: "Atlantis"})
    for source in (peer, tmp_path / "model.txt"):
        agrees(
            imported(source, task, tmp_path / "run"),
            frame,
            peer.predict(frame, pred_leaf=True),
            predictions(peer, frame),
        )


def test_lightgbm_on_an_array_of_codes_needs_the_names(tmp_path):
    rows, frame = table(2000), new_rows().astype({"shop": float})
    data = lightgbm.Dataset(rows[["age", "shop"]].to_numpy(float), rows["y"], categorical_feature=[1])
    peer, x = lightgbm.train({"objective": "binary", "verbose": -1}, data, 5), frame[["age", "shop"]].to_numpy()
    with pytest.raises(tnt.InputError, match=r"names of its 2 columns.*forest\.columns"):
        imported(peer, "binary", tmp_path)
    model = imported(peer, "binary", tmp_path, **{"forest.columns": ["age", "shop"], "positive": False})
    agrees(model, frame, peer.predict(x, pred_leaf=True), 1 - peer.predict(x))


@pytest.mark.parametrize(
    ("task", "options", "ending"),
    [
        ("binary", {}, "json"),
        ("multiclass", {"max_cat_to_onehot": 8}, "ubj"),
        ("regression", {"booster": "dart", "rate_drop": 0.3}, "json"),
    ],
)
def test_xgboost(tmp_path, task, options, ending):
    rows, frame = table(3000, task), new_rows()
    for each in (rows, frame):
        each["city"] = each["city"].cat.rename_categories(lambda text: text.replace("ü", "u"))
    kind = xgboost.XGBRegressor if task == "regression" else xgboost.XGBClassifier
    peer = kind(n_estimators=8, enable_categorical=True, n_jobs=1, **options).fit(rows[INPUTS], rows["y"])
    peer.save_model(tmp_path / f"model.{ending}")
    for source in (peer, tmp_path / f"model.{ending}"):
        model = tnt.train(rows[:40], "y", tmp_path / "run", settings=ALONE | {"forest.source": source}, quiet=True)
        agrees(model, frame, peer.apply(frame), predictions(peer, frame))


def test_categories_that_xgboost_garbled_are_refused(tmp_path):
    rows = table(200)
    peer = xgboost.XGBClassifier(n_estimators=2, enable_categorical=True, n_jobs=1).fit(rows[INPUTS], rows["y"])
    with pytest.raises(tnt.InputError, match="values of 'city' that are not ASCII"):
        imported(peer, "binary", tmp_path)


def test_an_xgboost_estimator_keeps_its_best_round_and_its_missing_code(tmp_path):
    rows, frame = table(600), new_rows()[NUMBERS].assign(city=None, shop=None)
    peer = xgboost.XGBClassifier(missing=0, early_stopping_rounds=3, n_jobs=1)
    peer.fit(rows[NUMBERS][:300], rows["y"][:300], eval_set=[(rows[NUMBERS][300:], rows["y"][300:])], verbose=False)
    agrees(imported(peer, "binary", tmp_path), frame, peer.apply(frame[NUMBERS]), peer.predict_proba(frame[NUMBERS]))


@pytest.mark.parametrize(
    ("task", "peer"),
    [
        ("binary", ensemble.RandomForestClassifier(6)),
        ("multiclass", ensemble.ExtraTreesClassifier(6)),
        ("regression", tree.DecisionTreeRegressor()),
        ("binary", ensemble.GradientBoostingClassifier(n_estimators=6, loss="exponential")),
        ("multiclass", ensemble.GradientBoostingClassifier(n_estimators=6)),
        ("regression", ensemble.GradientBoostingRegressor(n_estimators=6)),
    ],
)
def test_scikit_learn(tmp_path, task, peer):
    rows, frame = table(1000, task), new_rows()
    frame["net income"] += 0.05  # onto the thresholds, where rounding to float32 decides
    if "Boosting" in str(peer):
        rows, frame = (each.fillna(dict.fromkeys(NUMBERS, 0)) for each in (rows, frame))
    peer.set_params(random_state=0).fit(rows[NUMBERS], rows["y"])
    agrees(imported(peer, task, tmp_path), frame, peer.apply(frame[NUMBERS]), predictions(peer, frame[NUMBERS]))


@pytest.mark.slow
def test_mllib(spark, tmp_path):
    from pyspark.ml import Pipeline, classification, feature, regression

    def on_spark(frame):
        return spark.createDataFrame(
            frame.assign(city=frame["city"].astype(object).where(frame["city"].notna(), None)).drop(columns="shop")
        )

    frame = new_rows()
    frame["city"] = frame["city"].cat.rename_categories({CITIES[0]: "Atlantis"})
    options = {"labelCol": "label", "leafCol": "leaves", "maxBins": 48, "maxDepth": 4, "seed": 0}
    for task, trees in [
        ("multiclass", classification.RandomForestClassifier(numTrees=3, **options)),
        ("binary", classification.GBTClassifier(maxIter=3, **options)),
        ("regression", regression.DecisionTreeRegressor(**options)),
    ]:
        rows = table(1500, task).dropna(subset="net income")
        stages = [feature.StringIndexer(inputCol="city", outputCol="code", handleInvalid="keep")]
        stages += [feature.VectorAssembler(inputCols=[*NUMBERS, "code"], outputCol="features", handleInvalid="keep")]
        stages += [feature.StringIndexer(inputCol="text", outputCol="label", handleInvalid="skip")] * (
            task == "multiclass"
        )
        labels = {"text": rows["y"].astype(str)} if task == "multiclass" else {"label": rows["y"].astype(float)}
        peer = Pipeline(stages=[*stages, trees]).fit(on_spark(rows.assign(**labels)).coalesce(1))
        found = peer.transform(on_spark(frame.assign(text="0")).fillna(float("nan"))).toPandas()
        predicted = np.stack(found["probability"]) if "probability" in found else found["prediction"]
        predicted = predicted[:, np.argsort(peer.stages[2].labels)] if task == "multiclass" else predicted
        if task == "binary":
            peer.save(str(tmp_path / "saved"))
        model = imported(tmp_path / "saved" if task == "binary" else peer, task, tmp_path / task)
        agrees(model, frame, np.stack(found["leaves"]), predicted)


@pytest.fixture(scope="module")
def booster():
    rows = table(3000)
    return lightgbm.LGBMClassifier(n_estimators=30, verbose=-1, n_jobs=1).fit(rows[INPUTS], rows["y"]).booster_


def test_the_whole_pipeline_trains_on_an_imported_forest(booster, cli, tmp_path):
    booster.save_model(tmp_path / "model.txt")
    rows, data, run = table(1500, seed=3), tmp_path / "data.csv", tmp_path / "run"
    rows.to_csv(data, index=False)
    flags = "--label", "y", "--out", run, "--engine", "local", "--set", f"forest.source={tmp_path}/model.txt"
    code, _, log = cli("train", data, *flags, *QUICK_FLAGS)
    assert (
        code == 0
        and "which rows it was trained on" in log
        and "model.txt as its first" in (run / "report.html").read_text()
    )
    assert metrics_of(run)["test"]["forest"]["auc"] > 0.85 and metrics_of(run)["test"]["student"]["auc"] > 0.85
    assert cli("embed", run, data, "--out", tmp_path / "leaves.parquet")[0] == 0
    leaves = np.stack(pd.read_parquet(tmp_path / "leaves.parquet")["leaves"])
    np.testing.assert_array_equal(leaves, booster.predict(rows[INPUTS], pred_leaf=True))
    # Another forest under the same name is another first stage.
    booster.save_model(tmp_path / "model.txt", num_iteration=20)
    assert "forest: done" in cli("train", data, *flags, *QUICK_FLAGS, "--until", "forest")[2]


def test_a_saved_network_reads_the_imported_leaves_and_a_path_names_raw_values(booster, tmp_path):
    variants, test = {name: {"pipeline": name} for name in ("gbdt", "gbdt-mlp")}, table(300, seed=4)
    given = QUICK | {"forest.source": booster, "report": False, "teacher.blend": False}
    found = tnt.compare(table(800, seed=3), "y", tmp_path, variants, test, given, quiet=True)
    predicted = tnt.load(tmp_path / "gbdt-mlp").predict(test)
    assert -np.log(np.where(test["y"], predicted, 1 - predicted)).mean() == pytest.approx(
        found["logloss"].iloc[1], 1e-4
    )
    steps = {
        text
        for path in tnt.load(tmp_path / "gbdt").paths(test.assign(city=CITIES[5])[:1], 30)
        for text, _ in path.steps
    }
    assert f"city is '{CITIES[5]}'" in steps


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.drop(columns="age"), "forest's input column 'age' is not in the data"),
        (lambda rows: rows.assign(age="a" + rows["age"].astype(str)), "reads column 'age' as numbers"),
        (lambda rows: rows.assign(city=rows["city"].cat.codes), "knows column 'city' by values such as"),
        (lambda rows: rows.assign(y=rows["zeros"] + 0.5), "predicts 2 classes, but label 'y' has numbers"),
    ],
)
def test_data_that_does_not_match_is_refused_by_name(booster, tmp_path, change, message):
    with pytest.raises(tnt.InputError, match=message):
        tnt.train(change(table(100)), "y", tmp_path, settings={"forest.source": booster}, quiet=True)
    assert not (tmp_path / "model").exists()


class Marker:
    """Makes a file if it is unpickled."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


def test_what_is_no_forest_is_refused_and_a_pickle_is_never_loaded(booster, tmp_path):
    text = booster.model_to_string()
    files = {"model.pkl": pickle.dumps(Marker(tmp_path / "loaded")), "cut.txt": text[: len(text) // 2].encode()}
    files["ranker.txt"] = text.replace("objective=binary", "objective=lambdarank").encode()
    files["loop.txt"] = (
        text.replace("\nleft_child=", "\nleft_child=0 ", 1).replace("\nright_child=", "\nright_child=0 ", 1).encode()
    )
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    sources = {
        "model.pkl": "never opens a pickle",
        "cut.txt": "damaged",
        "ranker.txt": "lambdarank",
        "none": "not exist",
    }
    sources = {tmp_path / name: message for name, message in (sources | {"loop.txt": "damaged"}).items()}
    sources |= {linear_model.Ridge(): "cannot read a Ridge", tree.DecisionTreeClassifier(): "has not been trained"}
    for source, message in sources.items():
        with pytest.raises(tnt.InputError, match=message):
            imported(source, "binary", tmp_path / "run")
    assert not (tmp_path / "loaded").exists()
