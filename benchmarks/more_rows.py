"""What ten times the rows give LightGBM, to set beside `scale.py sizes`: python benchmarks/more_rows.py

It gets the yardstick's encoding and its settings for large, noisy tables. The yardstick's own search would take hours
on 10M rows, so there is one fit at a higher learning rate, which held-out rows stop.
"""

import lightgbm as lgb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import runs
from measure import print_row
from sklearn.metrics import roc_auc_score
from tables import yardstick_module

_HELD_ROWS = 100_000
_SETTINGS = {"num_leaves": 31, "min_data_in_leaf": 100, "feature_fraction": 0.4, "lambda_l2": 10, "learning_rate": 0.1}


def fit(rows):
    """(trees, test AUC)."""
    folders = runs.data(rows), runs.data(runs.TEST_ROWS)

    def column(name):
        return pa.concat_tables(pq.read_table(each, columns=[name]) for each in folders).to_pandas(
            strings_to_categorical=True
        )

    labels, places = column("label")["label"].to_numpy(), np.arange(rows + runs.TEST_ROWS)
    fitted, held, test = slice(rows - _HELD_ROWS), slice(rows - _HELD_ROWS, rows), slice(rows, None)
    # One column is encoded at a time, so that the text of 10M rows is never all in memory.
    names = (name for name in pq.ParquetDataset(folders[0]).schema.names if name != "label")
    encoded = (yardstick_module().encode(column(name), labels, places < fitted.stop, "binary") for name in names)
    x = np.hstack([each.to_numpy(np.float32) for each in encoded])
    booster = lgb.train(
        _SETTINGS | {"objective": "binary", "verbose": -1, "seed": 0},
        lgb.Dataset(x[fitted], labels[fitted]),
        num_boost_round=3000,
        valid_sets=[lgb.Dataset(x[held], labels[held])],
        callbacks=[lgb.early_stopping(50, verbose=False)],
    )
    return booster.best_iteration, roc_auc_score(labels[test], booster.predict(x[test]))


if __name__ == "__main__":
    print_row("generated rows", "LightGBM's trees", "AUC", heading=True)
    for rows in runs.SIZES[:2]:
        trees, auc = fit(rows)
        print_row(f"{rows // 10**6}M", trees, f"{auc:.4f}")
