"""Recommendations are what scoring every pair would give."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from helpers import ODD, RELEASE, hard_rows, mixed_table
from task_tables import task_table

import tnt
from tnt.explain.explainer import Explainer
from tnt.model import grid, recommending
from tnt.model.additive import Additive
from tnt.terms.base import Term
from tnt.terms.codes import cell_keys
from tnt.terms.expressions import Code, Dot, LookUp, Number

ROWS = hard_rows(23)[["age", "city", "when", "member"]].assign(user=range(23))
CANDIDATES = hard_rows(150)[["income", "late", "shop", ODD, "noise"]].assign(item=range(150))


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(grid, "_BLOCK_CANDIDATES", 64)
    monkeypatch.setattr(grid, "_BLOCK_SCORES", 64 * 7)
    monkeypatch.setattr(recommending, "_RESULTS_AT_ONCE", 70)


def by_cross_join(model, rows, candidates, k, merit=lambda predicted: predicted, exclude=None):
    pairs = rows.merge(candidates, how="cross")
    if exclude is not None:
        pairs = pairs.merge(exclude.drop_duplicates(), how="left", indicator=True).query("_merge == 'left_only'")
    pairs = pairs.assign(merit=merit(model.predict(pairs)))
    return pairs.sort_values(["user", "merit", "item"], ascending=[True, False, True]).groupby("user").head(k)


def assert_same_choice(found, expected):
    assert found[["user", "item"]].to_numpy().tolist() == expected[["user", "item"]].to_numpy().tolist()
    assert found["rank"].tolist() == (expected.groupby("user").cumcount() + 1).tolist()


def test_the_best_candidates_come_with_the_usual_columns(glass_run, runs):
    for model in map(tnt.load, (glass_run, runs("regression"))):
        found = model.recommend(ROWS, CANDIDATES, k=5, reasons=2)
        assert_same_choice(found, by_cross_join(model, ROWS, CANDIDATES, 5))
        scored = model.score(found, reasons=2)
        assert list(found) == [*ROWS, *CANDIDATES, "rank", *scored]
        pd.testing.assert_frame_equal(found[list(scored)], scored)


@dataclasses.dataclass(frozen=True, eq=False)
class EveryForm(Term):
    def expressions(self, encoder):
        random, (age, city, shop, noise) = (
            np.random.default_rng(0),
            map(encoder.names.index, ["age", "city", "shop", "noise"]),
        )
        vectors = [LookUp.by_position(Code(column), random.normal(size=(20, 3))) for column in (city, shop)]
        keys = np.unique(cell_keys(random.integers(0, 12, (2, 90))))
        table = LookUp((Code(shop), Code(city)), keys, random.normal(size=(len(keys), 3)))
        keys, bands = np.unique(cell_keys(random.integers(0, 5, (3, 90)))), np.array([30.0, 40, 50])
        triple = LookUp((Code(shop), Code(age, bands), Code(city)), keys, random.normal(size=(len(keys), 3)))
        products = Number(noise) * Number(age) * 0.02, table * Number(noise)
        return [table + Dot((*vectors,)) * [1, 0, -2], triple, *products]


def test_the_grid_has_the_score_of_every_pair_for_every_form_of_expression(runs):
    parts = tnt.load(runs("multiclass")).parts
    predictor = Additive(parts.predictor.bias, (*parts.predictor.terms, EveryForm()))
    explainer = Explainer(predictor.bias, predictor.terms, parts.encoder, {})
    parts = dataclasses.replace(parts, predictor=predictor, explainer=explainer)
    rows, candidates = (parts.preprocessor.partial_rows(each, list(each)[:-1]) for each in (ROWS, CANDIDATES))
    own = {parts.encoder.names.index(name) for name in list(ROWS)[:-1]}
    found = np.concatenate([scores for _, scores in grid.Grid(parts, own, candidates).scores(rows)], axis=2)
    expected = parts.frame_scores(ROWS.merge(CANDIDATES, how="cross"))
    np.testing.assert_allclose(found.reshape(3, -1).T, expected, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize(("name", "merit"), [("quantile", lambda each: each[:, 1]), ("poisson", lambda each: each)])
def test_other_tasks_rank_by_their_prediction(task_runs, name, merit):
    model, table = tnt.load(task_runs(name)), task_table(name, 80)[0].drop(columns="y")
    rows = table[["zone"]][:9].assign(user=range(9))
    candidates = table.drop(columns="zone").assign(item=range(80))
    if name == "poisson":
        candidates.loc[[3, 40], "years"] = 0
    found = model.recommend(rows, candidates, k=100)
    assert len(found) == 9 * 80
    np.testing.assert_allclose(merit(model.predict(found)), by_cross_join(model, rows, candidates, 100, merit)["merit"])


def test_a_model_that_is_no_sum_of_terms_recommends_too():
    model, table = tnt.load(RELEASE / "models/boosted"), pd.read_parquet(RELEASE / "table.parquet")
    rows = table[model.columns[:2]][:6].assign(user=range(6))
    candidates = table[model.columns[2:]][:12].assign(item=range(12))
    assert_same_choice(model.recommend(rows, candidates, 4), by_cross_join(model, rows, candidates, 4))


def test_excluded_pairs_are_left_out_and_equal_candidates_keep_their_order(glass_run):
    model, candidates = tnt.load(glass_run), pd.concat([CANDIDATES[:40]] * 3).assign(item=range(120))
    exclude = model.recommend(ROWS, candidates, 4)[["user", "item"]]
    exclude = pd.concat([exclude, pd.DataFrame({"user": 2, "item": range(118)})])
    found = model.recommend(ROWS, candidates, 7, exclude.astype({"user": str, "item": float}).assign(other=1))
    assert_same_choice(found, by_cross_join(model, ROWS, candidates, 7, exclude=exclude))
    assert (found["user"] == 2).sum() == 2


def test_no_rows_or_no_candidates_give_an_empty_frame(glass_run):
    model = tnt.load(glass_run)
    one = model.recommend(ROWS.iloc[9].to_dict(), CANDIDATES, 1, prefix="a_")
    assert len(one) == 1 and list(one)[-3:] == ["a_rank", "a_prediction", "a_probability"]
    for rows, candidates in ((ROWS[:0], CANDIDATES), (ROWS, CANDIDATES[:0])):
        found = model.recommend(rows, candidates, prefix="a_")
        assert found.empty and list(found) == list(one)


@pytest.mark.parametrize(
    ("task", "changes", "message"),
    [
        ("binary", {"k": 0}, "k must be"),
        ("binary", {"rows": ROWS.assign(Shop=1)}, "'shop' is in both"),
        ("binary", {"rows": ROWS.drop(columns="age")}, "'age' is not in the data"),
        ("binary", {"rows": ROWS.assign(rank=1)}, "'rank' clashes"),
        ("binary", {"rows": mixed_table(3), "candidates": CANDIDATES[["item"]]}, "reads no column of the candidates"),
        ("binary", {"exclude": ROWS}, "no column of the candidates"),
        ("multiclass", {}, "have no order"),
    ],
)
def test_refusals(runs, task, changes, message):
    with pytest.raises(tnt.InputError, match=message):
        tnt.load(runs(task)).recommend(**{"rows": ROWS, "candidates": CANDIDATES} | changes)


def test_the_command_writes_the_same(glass_run, cli, tmp_path):
    exclude = tnt.load(glass_run).recommend(ROWS, CANDIDATES, 2)[["user", "item"]]
    for name, frame in {"rows": ROWS, "items": CANDIDATES, "seen": exclude}.items():
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    tables = tmp_path / "rows.csv", tmp_path / "items.csv", "--exclude", tmp_path / "seen.csv"
    assert cli("recommend", glass_run, *tables, "--k", 3, "--out", tmp_path / "best.parquet")[0] == 0
    expected = by_cross_join(tnt.load(glass_run), ROWS, CANDIDATES, 3, exclude=exclude)
    assert_same_choice(pd.read_parquet(tmp_path / "best.parquet"), expected)
    code, _, error = cli("recommend", glass_run, *tables, "--out", tmp_path / "seen.csv", "--overwrite")
    assert code == 2 and "the input itself" in error
