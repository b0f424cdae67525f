"""The yardstick's model as one would serve it: look-ups built once, and no pandas on the path of a single row."""

import warnings
from unittest import mock

import lightgbm as lgb
import numpy as np
import pandas as pd
from tables import yardstick_module


class ServedYardstick:
    """For binary tasks. The booster and the rows it was fitted on are caught as `yardstick.compare` makes them."""

    def __init__(self, train, test, label):
        module = yardstick_module()
        boosters, fit = [], lgb.train

        def keep(*arguments, **options):
            boosters.append(fit(*arguments, **options))
            return boosters[-1]

        with (
            mock.patch.object(lgb, "train", keep),
            mock.patch.object(module, "encode", wraps=module.encode) as encode,
            warnings.catch_warnings(action="ignore"),
        ):
            self.metrics = module.compare(train, test, label)["yardstick"]
        self.booster = min(boosters[1:], key=lambda booster: next(iter(booster.best_score["valid_0"].values())))
        x, y, fitted, _ = encode.call_args.args
        self.columns, self.tables, self.dicts = [name for name in train if name != label], {}, {}
        for name, (_, column) in zip(self.columns, x.items(), strict=True):
            if column.dtype == "category":
                # Row 0 is for missing values and the last for unseen ones, which `get_indexer` numbers -1.
                values, codes = pd.Index([np.nan, *column.cat.categories], object), column.cat.codes.to_numpy()
                codes = codes.astype(np.int64)[fitted] + 1
                count, total = (np.bincount(codes, weights, len(values) + 1) for weights in (None, y[fitted]))
                mean = (total + module.PRIOR_ROWS * y[fitted].mean()) / (count + module.PRIOR_ROWS)
                self.tables[name] = values, np.column_stack([count, mean])
                self.dicts[name] = dict(zip([None, *values[1:], ...], self.tables[name][1].tolist(), strict=True))

    def encode(self, frame):
        parts = []
        for name in self.columns:
            values, table = self.tables.get(name, (None, None))
            parts.append(frame[name].to_numpy(float) if table is None else table[values.get_indexer(frame[name])])
        return np.column_stack(parts)

    def predict(self, frame):
        return self.booster.predict(self.encode(frame))

    def predict_row(self, row):
        features = []
        for name in self.columns:
            known = self.dicts.get(name)
            features += [row[name]] if known is None else known.get(row[name]) or known[...]
        return self.booster.predict(np.array([features], float), num_threads=1)
