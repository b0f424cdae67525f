"""Table 4's MIMIC columns and Figure 7, on PhysioNet 2012: python benchmarks/paper_physionet.py [SEED...]"""

import warnings

import lightgbm as lgb
import numpy as np
import pandas as pd
import paper
from tables import REPORTED_SEEDS, SHARED

import tnt

STATIC = ["Age", "Gender", "Height", "ICUType"]
SEQUENCES = {
    "columns.entity": "record_id",
    "columns.time": "hour",
    "columns.categorical": ["ICUType"],
    "sequences.static": STATIC,
    "report": False,
}
ROWS = {name: paper.PLAIN | changes for name, changes in paper.table_4("ConvNet").items()}
OURS = "JSDF-N-dGBDT, TNT's defaults"
ROWS[OURS] = {"pipeline": "jsdf-convnet-dgbdt"}
PAPER = paper.of_table_4(
    ".7836 .7883 .8728 .8783 .8949 .9015 .8689 .8694 .8916 .8988",
    ".4371 .4420 .5327 .5351 .5482 .5503 .5217 .5410 .5425 .5433",
)
FIGURE_7 = ["Age", "FiO2 (mean)", "PaO2 (mean)", "Urine (mean)"]


def stays():
    """Each stay's 48 hourly means, for sets A and B, and for set C."""
    values = pd.read_parquet(SHARED / "data/physionet2012/measurements.parquet").query("value != -1")
    outcomes = pd.read_csv(SHARED / "data/physionet2012/outcomes.csv.gz", index_col="record_id")
    values = values.assign(hour=(values["minute"] // 60).clip(upper=47), parameter=values["parameter"].astype(str))
    hours = values.groupby(["record_id", "hour", "parameter"])["value"].mean().unstack()
    hours = hours.reindex(pd.MultiIndex.from_product([outcomes.index, range(48)], names=["record_id", "hour"]))
    frame = hours.reset_index().join(outcomes[["set", "in_hospital_death"]], on="record_id")
    is_test = frame.pop("set") == "c"
    return frame[~is_test], frame[is_test]


def boosted(train, labels, test, seed):
    """LightGBM, with the best of six settings and the number of trees both chosen by five-fold cross-validation."""
    fixed = {"objective": "binary", "learning_rate": 0.03, "feature_fraction": 0.3, "seed": seed, "verbose": -1}
    fixed |= {"bagging_fraction": 0.8, "bagging_freq": 1, "lambda_l2": 10, "max_bin": 63, "feature_pre_filter": False}
    data, tried = lgb.Dataset(train.to_numpy(float), labels, params=fixed, free_raw_data=False), []
    for options in ({**fixed, "num_leaves": n, "min_data_in_leaf": least} for n in (4, 8, 24) for least in (20, 80)):
        (losses, _) = lgb.cv(options, data, 2000, seed=seed, callbacks=[lgb.early_stopping(50, verbose=False)]).values()
        tried.append((losses[-1], len(losses), options))
    _, trees, options = min(tried, key=lambda each: each[0])
    return lgb.train(options, data, trees).predict(test.to_numpy(float))


def trial(seed, folder):
    train, test = stays()
    known, truth = (part.groupby("record_id", sort=False)["in_hospital_death"].first() for part in (train, test))
    trained = dict(paper.models(train, "in_hospital_death", folder, ROWS, SEQUENCES | {"seed": seed}))
    scores, ours = {name: model.predict(test) for name, model in trained.items()}, trained[OURS]
    with warnings.catch_warnings(action="ignore", category=tnt.InputWarning):
        summaries = [ours.explain(part).data.astype(float) for part in (train, test)]
    scores["LightGBM on the same summaries"] = boosted(summaries[0], known, summaries[1], seed)
    found = {name: paper.areas(truth, values) for name, values in scores.items()}
    for name in FIGURE_7:
        ends = np.nanquantile(summaries[0][name], [0.1, 0.9])
        found[name] = np.diff(ours.dependence(name, grid={name: ends})["score"]).tolist()
    return found


if __name__ == "__main__":
    found = paper.trials("physionet", trial, REPORTED_SEEDS)
    effects = {name: found.pop(name) for name in FIGURE_7}
    paper.print_table(found, ["AUROC", "AUPRC"], PAPER)
    paper.print_differences(found, [*paper.CLAIMS, (OURS, "LightGBM on the same summaries")], "AUROC")
    paper.print_table(effects, ["change in log-odds, from the 10th to the 90th percentile"], {})
