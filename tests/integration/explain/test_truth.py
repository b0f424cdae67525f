"""What TNT says of a model holds: of its reasons, its paths, its drawn trees, its drift and its closing table."""

import dataclasses
import operator
import re

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK, QUICK_FLAGS, hard_rows, mixed_table

import tnt
from tnt import settings
from tnt.explain import phrases
from tnt.explain.branches import branches
from tnt.model.fitted_trees import taken_apart

SIGNS = {">": operator.gt, "≤": operator.le}
BRIEF = QUICK | {"report": False}


def test_a_useless_id_contributes_nothing_to_new_rows(tmp_path):
    frame = mixed_table(2500).assign(ticket=[f"t{i // 2}" for i in range(2500)])
    model = tnt.train(
        frame[:2000].assign(ticket=[f"u{i}" for i in range(2000)]),
        "y",
        tmp_path,
        settings=BRIEF | {"student.trees": 60},
        quiet=True,
    )
    assert abs(model.explain(frame[2000:]).contributions["ticket"].mean()) < 1e-9
    assert not model.score(frame[2000:], reasons=1)["reason_1"].str.startswith("ticket").any()


def holds(text, row):
    """None for a statement that this cannot check."""
    if match := re.fullmatch(r"(?:(month|day|weekday|hour) of )?(.+) ([>≤]) ([-\d,.e+: ]+)", text):
        part, name, sign, bound = match.groups()
        if name not in row:
            return None
        if part:
            return SIGNS[sign](row[name].weekday() if part == "weekday" else getattr(row[name], part), int(bound))
        return SIGNS[sign](row[name], pd.Timestamp(bound) if name == "when" else float(bound.replace(",", "")))
    if match := re.fullmatch(r"(.+) is (not )?missing", text):
        return pd.isna(row[match[1]]) != bool(match[2])
    return None


def test_every_statement_of_a_path_holds_for_a_row_that_lies_next_to_its_thresholds(runs):
    model, frame = tnt.load(runs("binary")), hard_rows(40)
    encoder, trees, random = model.parts.encoder, taken_apart(model.parts.predictor)[0], np.random.default_rng(0)
    feature = random.integers(len(encoder.features), size=trees.feature.shape).astype(np.int32)
    checked = 0
    for i, row in enumerate(frame.to_dict("records")):
        rows = model.parts.preprocessor.rows(frame[i : i + 1])
        values = np.nan_to_num(encoder.transform(rows)[feature, 0]).clip(-1e20, 1e20)
        near = trees._replace(
            feature=feature, threshold=values * (1 + random.choice([-1e-10, 0, 1e-10, 0.1], feature.shape))
        )
        explainer = near.additive().explainer_against(encoder, rows, np.ones(1))
        changed = tnt.Model(dataclasses.replace(model.parts, predictor=near.additive(), explainer=explainer))
        said = [(text, holds(text, row)) for path in changed.paths(frame[i : i + 1], 99) for text, _ in path.steps]
        assert [text for text, is_true in said if is_true is not None and not is_true] == []
        checked += sum(is_true is not None for _, is_true in said)
    assert checked > 1000
    assert phrases.bound(0.29999, [0.3]) == "0.29999" and phrases.bound(0.29999, [0.4]) == "0.3"


def test_a_drawn_tree_has_just_the_branches_that_rows_can_reach(runs):
    model, random = tnt.load(runs("binary")), np.random.default_rng(1)
    encoder, frame = model.parts.encoder, mixed_table(4000)
    x = encoder.transform(model.parts.preprocessor.rows(frame))
    usable = [i for i, each in enumerate(encoder.features) if encoder.names[each.column] in ("age", "member", "income")]
    feature = random.choice(usable, (30, 15)).astype(np.int32)
    # Cuts between quartiles leave every region that is possible with some of the rows.
    threshold = np.nanquantile(x, [0.25, 0.5, 0.75], axis=1)[random.integers(3, size=feature.shape), feature]
    threshold = np.minimum(threshold + 0.3, np.nanmax(x, axis=1)[feature] - 0.5)
    trees = model.parts.trees._replace(
        feature=feature, threshold=threshold, missing_right=random.random((30, 15)) < 0.5
    )
    for tree in range(30):
        nodes = np.zeros(4000, int)
        for _ in range(4):
            values = x[feature[tree, nodes], np.arange(4000)]
            nodes = (
                2 * nodes
                + 1
                + np.where(np.isnan(values), trees.missing_right[tree, nodes], values > threshold[tree, nodes])
            )
        assert branches(encoder, trees, tree, model.parts.summary).leaves == list(np.unique(nodes) - 15)


def tied_table(rows, seed):
    frame, random = mixed_table(rows, seed=seed), np.random.default_rng(seed + 100)
    return frame.assign(limit=np.where(random.random(rows) < 0.96, 100.1, random.uniform(100.2, 200, rows)), fixed=5.0)


def test_drift_sees_a_move_off_a_tied_value_and_allows_for_small_samples(cli, tmp_path):
    model = tnt.train(tied_table(300, 0), "y", tmp_path, settings=BRIEF, quiet=True)
    for seed in range(1, 21):
        found = model.drift(tied_table((40, 300, 3000)[seed % 3], seed).astype({"limit": "float32"})).iloc[0]
        assert max(found["score_psi"], found["max_psi"]) <= 0.1
    tied_table(300, 30).assign(limit=50.0, fixed=4.0).to_parquet(tmp_path / "moved.parquet")
    code, printed, _ = cli("drift", tmp_path, tmp_path / "moved.parquet")
    assert code == 0 and {line.split()[0] for line in printed.splitlines() if "shifted" in line} == {"limit", "fixed"}


def test_the_closing_table_marks_the_model_that_was_saved(cli, tmp_path):
    mixed_table(400).to_parquet(tmp_path / "rows.parquet")
    command = "train", tmp_path / "rows.parquet", "--label", "y", "--out", tmp_path / "run", "--engine", "local"
    errors = " ".join(cli(*command, *QUICK_FLAGS, "--set", "report=false")[2].split())
    assert errors.count("(saved") == 1 and re.search(r"student \(saved", errors)
    errors = cli(*command, *QUICK_FLAGS, "--set", "report=false", "--set", "gate.min_auc=1.1")[2]
    assert "(rejected" in errors and "(saved" not in errors


@pytest.mark.parametrize(
    ("key", "meant"),
    [
        ("forest.tres", "forest.trees"),
        ("stduent.depth", "student.depth"),
        ("Student_Trees", "student.trees"),
        ("trees", "forest.trees or student.trees"),
        ("threshold", "decision.threshold"),
        ("forest.n_estimators", None),
        ("student.colour", None),
        ("training.speed", None),
    ],
)
def test_only_a_related_setting_is_suggested(key, meant):
    with pytest.raises(tnt.InputError) as refusal:
        settings.resolve({key: 1})
    assert str(refusal.value).endswith(f"Did you mean {meant}?" if meant else "See docs/settings.md.")


def test_one_row_is_explained_as_it_is_in_a_table(runs, glass_run, task):
    for model in (tnt.load(runs(task)), tnt.load(glass_run)):
        frame = hard_rows(25)
        expected, scored = model.explain(frame).contributions, model.score(frame, reasons=3)
        for i, row in enumerate(frame.astype(object).where(frame.notna(), None).to_dict("records")):
            row["shop"] = row["shop"] and int(row["shop"])
            np.testing.assert_allclose(model.explain(row).contributions.iloc[0], expected.iloc[i], rtol=1e-9, atol=1e-9)
            pd.testing.assert_frame_equal(model.score(row, reasons=3), scored[i : i + 1].reset_index(drop=True))
