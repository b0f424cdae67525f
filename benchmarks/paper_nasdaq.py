"""Table 4's NASDAQ columns, on the publishers' split by time: python benchmarks/paper_nasdaq.py [SEED...]"""

import numpy as np
import pandas as pd
import paper
from tables import SHARED

STEPS, FIRST_TEST_DAY = 8, 1008
SETTINGS = paper.PLAIN | {
    "columns.entity": "ticker",
    "columns.time": "day",
    "sequences.per": "row",
    "sequences.steps": STEPS,
    "split.validation": 0.25,  # 2016
    "teacher.hidden": [32],
    "teacher.epochs": 2,
    "student.epochs": 1,
}
PAPER = paper.of_table_4(
    "6.04 5.72 3.88 4.60 3.43 3.27 4.24 3.78 3.64 3.51", ".0295 .0327 .0413 .0392 .0425 .0443 .0353 .0418 .0423 .0429"
)


def returns():
    """A day's row has that day's return as its label, and inputs from the day before. They are ratios, since the
    file's price levels leak the future."""
    prices = pd.read_parquet(SHARED / "data/nasdaq/nasdaq.parquet").sort_values(["ticker", "day"], ignore_index=True)
    before = prices.groupby("ticker", observed=True)[["close", "ma5", "ma10", "ma20", "ma30"]].shift().astype(float)
    frame = prices[["ticker", "day"]].assign(y=prices["close"].astype(float) / before["close"] - 1)
    frame["yesterday"] = frame.groupby("ticker", observed=True)["y"].shift()
    return frame.join(before.drop(columns="close").div(before["close"], axis=0) - 1)


def figures(test, predicted):
    """MSE in units of 1e-4, and the mean over days of 1 / the true rank of the stock predicted highest."""
    days = test.assign(p=predicted, rank=test.groupby("day")["y"].rank(ascending=False, method="min"))
    # Tied stocks count as a pick at random among them.
    picks = days[days["p"] == days.groupby("day")["p"].transform("max")]
    return [1e4 * np.mean((predicted - test["y"]) ** 2), (1 / picks["rank"]).groupby(picks["day"]).mean().mean()]


def trial(seed, folder):
    frame = returns()
    recent = frame[frame["day"] > FIRST_TEST_DAY - STEPS]
    judged = ((recent["day"] >= FIRST_TEST_DAY) & recent["y"].notna()).to_numpy()
    rows, test = paper.table_4("LSTM"), recent[judged]
    trained = paper.models(frame[frame["day"] < FIRST_TEST_DAY], "y", folder, rows, SETTINGS | {"seed": seed})
    scores, yesterday = {name: model.predict(recent)[judged] for name, model in trained}, test["yesterday"].fillna(0)
    scores |= {"zero": np.zeros(len(test)), "yesterday's return": yesterday, "minus yesterday's return": -yesterday}
    return {name: figures(test, predicted) for name, predicted in scores.items()}


if __name__ == "__main__":
    paper.print_table(paper.trials("nasdaq", trial, range(2)), ["MSE, 1e-4", "MRR"], PAPER)
