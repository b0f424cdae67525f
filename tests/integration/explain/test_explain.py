import itertools
import json
import math
import re

import numpy as np
import pandas as pd
import pytest
from helpers import ODD, QUICK, hard_rows, mixed_table, raw_scores

import tnt
from tnt.features.encoder import Rows
from tnt.model.fitted_trees import taken_apart


def test_contributions_add_up_to_the_score(runs, task):
    model, frame = tnt.load(runs(task)), hard_rows().set_index(np.arange(120)[::-1])
    found = model.explain(frame)
    assert list(found.contributions.index) == list(frame.index)
    if task == "multiclass":
        scores = np.column_stack([found.base[c] + found.contributions[c].sum(axis=1) for c in model.classes])
        np.testing.assert_allclose(
            np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True), model.predict(frame), atol=1e-10
        )
    else:
        assert list(found.contributions) == model.columns
        np.testing.assert_allclose(
            found.base + found.contributions.sum(axis=1), raw_scores(model, frame)[:, 0], atol=1e-7
        )


@pytest.mark.parametrize(("depth", "sharpness"), [(1, 1), (4, 1), (6, 30)])
def test_shapley_values_and_dependence_equal_brute_force(runs, depth, sharpness):
    model, random = tnt.load(runs("multiclass")), np.random.default_rng(depth)
    encoder, players = (
        model.parts.encoder,
        [model.columns.index(name) for name in ("income", "city", "when", "late", "shop")],
    )
    background, rows, weights = (
        model.parts.preprocessor.rows(mixed_table(70)),
        model.parts.preprocessor.rows(hard_rows()[:5]),
        random.random(70),
    )
    # With few features to choose from, paths test one column twice, and by several of its encodings.
    x, feature = (
        encoder.transform(background),
        random.choice(np.flatnonzero(np.isin(encoder.feature_columns, players)), (9, 2**depth - 1)),
    )
    trees = taken_apart(model.parts.predictor)[0]._replace(
        feature=feature.astype(np.int32),
        threshold=np.nanmean(x, axis=1)[feature],
        sharpness=sharpness * random.lognormal(size=feature.shape) / np.nanstd(x, axis=1)[feature],
        missing_right=random.random(feature.shape) < 0.5,
        leaves=random.normal(size=(9, 2**depth, 3)),
    )
    explainer = trees.additive().explainer_against(encoder, background, weights)

    def worth(row, known):
        mixed = Rows(background.numbers.copy(), background.slots.copy())
        for column in known:
            part = column in encoder.categories
            mixed[part][encoder.position[column]] = rows[part][encoder.position[column], row]
        return np.average(trees.additive().scores(encoder, mixed), axis=0, weights=weights)

    expected = np.zeros((5, len(model.columns), 3))
    for row, player in itertools.product(range(5), players):
        for size in range(5):
            for others in itertools.combinations(set(players) - {player}, size):
                expected[row, player] += (worth(row, [*others, player]) - worth(row, others)) / (5 * math.comb(4, size))
    np.testing.assert_allclose(explainer.shapley(rows), expected, atol=1e-10)
    np.testing.assert_allclose(explainer.base, worth(0, []), atol=1e-10)
    for columns in (players[:1], players[1:3]):
        found = explainer.base + explainer.dependence(columns, rows)
        np.testing.assert_allclose(found, [worth(row, columns) for row in range(5)], atol=1e-10)


@pytest.mark.filterwarnings("ignore")
def test_shap_can_plot_them(runs, task):
    import matplotlib

    matplotlib.use("agg")
    import shap

    found = tnt.load(runs(task)).explain(mixed_table(50))
    converted = found.to_shap()[:, :, 1] if task == "multiclass" else found.to_shap()
    np.testing.assert_array_equal(
        converted.values, found.contributions["mid's"] if task == "multiclass" else found.contributions
    )
    for plot, values in (
        (shap.plots.waterfall, converted[0]),
        (shap.plots.beeswarm, converted),
        (shap.plots.bar, converted),
    ):
        assert any("age" in label.get_text() for label in plot(values, show=False).get_yticklabels())
        matplotlib.pyplot.close("all")


def reasons_of(cli, run, tmp_path, frame, *flags):
    frame.to_parquet(tmp_path / "rows.parquet")
    assert (
        cli("score", run, tmp_path / "rows.parquet", "--out", tmp_path / "out.parquet", "--reasons", 10, *flags)[0] == 0
    )
    return [list(row.dropna()) for _, row in pd.read_parquet(tmp_path / "out.parquet").filter(like="reason").iterrows()]


@pytest.mark.parametrize(("direction", "sign"), [("raise", 1), ("lower", -1)])
def test_reasons_are_the_largest_pushes_and_never_padded(cli, runs, tmp_path, direction, sign):
    frame = hard_rows()
    pushes = sign * tnt.load(runs("binary")).explain(frame).contributions
    found = reasons_of(cli, runs("binary"), tmp_path, frame, "--set", f"reasons.direction={direction}")
    for texts, (_, row) in zip(found, pushes.iterrows(), strict=True):
        expected = row[row > 1e-9].sort_values(ascending=False)
        assert [re.split(" = | is missing", text)[0] for text in texts] == list(expected.index)
        assert [sign * float(text.rpartition("(")[2][:-1]) for text in texts] == pytest.approx(list(expected), rel=0.01)


def test_reasons_give_the_value_and_can_be_grouped(cli, runs, tmp_path):
    frame, said = hard_rows(), []
    for direction in ("raise", "lower"):
        said += reasons_of(cli, runs("binary"), tmp_path, frame[:4], "--set", f"reasons.direction={direction}")
    for words in (
        "income is missing",
        "city = Atlantis (unseen in training)",
        "late = 98 (special code)",
        f"age = {frame['age'][2]:g} (",
    ):
        assert words in str(said)
    grouped = reasons_of(cli, runs("binary"), tmp_path, frame, "--set", "reasons.texts={Short history: [age, late]}")
    totals = tnt.load(runs("binary")).explain(frame).contributions[["age", "late"]].sum(axis=1)
    for texts, total in zip(grouped, totals, strict=True):
        amounts = [float(text.rpartition("(")[2][:-1]) for text in texts if text.startswith("Short history: ")]
        assert amounts == ([pytest.approx(total, rel=0.01)] if total > 0 else [])
        assert not any(text.startswith(("age", "late")) for text in texts)


def test_formulas_stay_text_in_a_csv(cli, tmp_path):
    frame = mixed_table(400).rename(columns={"age": "=1+1"})
    tnt.train(frame, "y", tmp_path, settings=QUICK, quiet=True)
    frame.to_parquet(tmp_path / "rows.parquet")
    cli(
        "score",
        tmp_path,
        tmp_path / "rows.parquet",
        "--out",
        tmp_path / "out.csv",
        "--reasons",
        3,
        "--keep",
        "city",
        "--keep",
        "=1+1",
    )
    text = (tmp_path / "out.csv").read_text()
    assert "\"'=1+1 = " in text and '"\'=1+1"' in text and not re.search(r'(^|,)"?=', text, re.MULTILINE)


def test_explain_prints_a_waterfall_and_paths(cli, runs, task, tmp_path):
    frame = hard_rows()
    frame.to_parquet(tmp_path / "rows.parquet")
    code, printed, _ = cli("explain", runs(task), tmp_path / "rows.parquet", "--row", 20)
    assert code == 0 and f"age = {frame['age'][20]:g}" in printed and re.search(r"\w+ [>≤] [\d,.]+, \d+%", printed)
    for row in (-1, 120):
        code, _, errors = cli("explain", runs(task), tmp_path / "rows.parquet", "--row", row)
        assert code == 2 and f"--row {row} is out of range" in errors


def test_paths_hold_for_the_row(runs):
    model, checked, listed = tnt.load(runs("binary")), 0, 0
    for row in mixed_table(10, seed=2).to_dict("records"):
        paths = model.paths(row, trees=1000)
        for path in paths:
            assert path.probability == pytest.approx(np.prod([probability for _, probability in path.steps]))
            for text, probability in path.steps:
                if (match := re.fullmatch(r"age ([>≤]) (.*)", text)) and abs(probability - 0.5) > 0.1:
                    assert ((row["age"] > float(match[2])) == (match[1] == ">")) == (probability > 0.5)
                    checked += 1
                if (match := re.fullmatch(r"city is (not )?(.*)", text)) and abs(probability - 0.5) > 0.1:
                    named = (f"'{row['city']}'" if row["city"] else "missing") in re.split(" n?or ", match[2])
                    assert (named != bool(match[1])) == (probability > 0.5)
                    listed += 1
    assert checked > 50 and listed > 10


@pytest.mark.parametrize(("task", "most"), [("binary", 1), ("regression", 2), ("multiclass", 2)])
def test_a_glass_box_is_the_sum_of_its_terms(tmp_path, task, most):
    model = tnt.train(
        mixed_table(1000, task), "y", tmp_path, settings=QUICK | {"student.max_features_per_tree": most}, quiet=True
    )
    frame, terms = hard_rows(), model.terms()
    assert max(len(term.columns) for term in terms) == most
    rebuilt = sum(term(frame[list(term.columns)] if term.columns else frame) for term in terms)
    difference = rebuilt.reshape(120, -1) - raw_scores(model, frame)
    np.testing.assert_allclose(difference - (difference[:, :1] if task == "multiclass" else 0), 0, atol=1e-7)
    table = terms[-1].table()
    np.testing.assert_allclose(table.to_numpy().squeeze(), terms[-1](table.index.to_frame()))
    assert (tmp_path / "report.html").read_text().count("<figure>") > len(terms)


def test_other_models_say_that_they_have_no_terms(runs):
    with pytest.raises(tnt.InputError, match="max_features_per_tree"):
        tnt.load(runs("binary")).terms()


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_monotone_columns_hold_even_against_the_data(tmp_path, task):
    signs = {"age": -1, "income": -1, ODD: 1, "late": 1}
    given = QUICK | {
        "student.monotone": signs,
        "columns.special": {"late": [98]},
        "student.trees": 40,
        "student.epochs": 6,
    }
    model, random = (
        tnt.train(mixed_table(2000, task), "y", tmp_path, settings=given, quiet=True),
        np.random.default_rng(0),
    )
    frame = hard_rows(60)
    for column, sign in signs.items():
        grid = np.sort(
            [-np.inf, np.inf, *random.normal(0, 3, 60), *random.uniform(18, 80, 40), *random.lognormal(10, 2, 40)]
        )
        scores = model.predict(frame.loc[frame.index.repeat(len(grid))].assign(**{column: np.tile(grid, 60)})).reshape(
            60, -1
        )
        assert (sign * np.diff(scores)).min() > -1e-9
        assert column == "age" or np.ptp(scores, axis=1).max() > 0.01


@pytest.mark.slow
def test_known_effects_are_recovered(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.uniform(-2, 2, (8000, 6)), columns=["wave", "step", "a", "b", "noise1", "noise2"])
    frame["y"] = (
        np.sin(2 * frame["wave"]) + (frame["step"] > 0.5) + 0.5 * frame["a"] * frame["b"] + random.normal(0, 0.5, 8000)
    )
    model = tnt.train(
        frame, "y", tmp_path, settings={"teacher.members": 1, "teacher.epochs": 8, "forest.trees": 8}, quiet=True
    )
    for column, truth in (("wave", lambda x: np.sin(2 * x)), ("step", lambda x: x > 0.5)):
        found = model.dependence(column)["score"]
        assert (found - truth(found.index.to_numpy())).std() < 0.07
    both = model.dependence("a", "b").reset_index()
    assert np.corrcoef(both["score"], both["a"] * both["b"])[0, 1] > 0.98
    first, second = json.loads((tmp_path / "run.json").read_text())["interactions"][:2]
    assert first["columns"] == ["a", "b"] and first["strength"] > 10 * second["strength"]
    assert set(model.importance().index[-2:]) == {"noise1", "noise2"}


def test_drift_finds_the_columns_that_moved(cli, runs, tmp_path):
    frame = mixed_table(4000, seed=5)
    frame.to_parquet(tmp_path / "same.parquet")
    frame.assign(age=frame["age"] + 25, city=np.where(frame.index < 1600, "Ur", frame["city"])).to_parquet(
        tmp_path / "moved.parquet"
    )
    assert cli("drift", runs("binary"), tmp_path / "same.parquet", "--threshold", 0.1)[0] == 0
    code, printed, errors = cli("drift", runs("binary"), tmp_path / "moved.parquet", "--threshold", 0.25, "--json")
    found = json.loads(printed)
    assert (
        code == 3
        and "age" in errors
        and found["score"]["psi"] > 0.25
        and found["columns"]["city"]["unseen_rate"] == 0.4
    )
    assert {name for name, column in found["columns"].items() if column["psi"] > 0.1} == {"age", "city"}


def test_psi_on_a_case_worked_by_hand():
    from tnt.explain.drift import psi

    assert psi([0.5, 0.5], np.array([30, 10])) == pytest.approx(0.25 * math.log(1.5) + 0.25 * math.log(2))
