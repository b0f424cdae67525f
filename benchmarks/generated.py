"""Generated rows in Criteo's shape, made by Spark: 13 skewed counts, 26 Zipf categories and a label.

Nothing here is real data. The log-odds are a sum of an effect for each count and category value, and of interactions.
I1 with I2, I3 with C6, and C9 with C17 are products of the columns' own effects. Between ids, C1 with C7 and C10 with
C11 are products of hidden vectors, and each pair of C2 and C8 has an effect of its own. A row's values depend on its
number alone.
"""

import numpy as np
import pyarrow as pa
from tables import CRITEO_CATEGORIES, CRITEO_NUMBERS

from tnt.features.hashing import salted, uniform

# About as many values as each column has in the public Criteo set.
VALUES = [
    1500, 600, 10_000_000, 2_200_000, 300, 24, 12_500, 600, 3, 93_000, 5700, 8_400_000, 3200, 27, 15_000, 5_500_000,
    10, 5700, 2200, 4, 7_000_000, 18, 15, 290_000, 100, 140_000,
]  # fmt: skip
ZIPF = 1.15
MISSING_SHARES = (0.4, 0, 0.2, 0.03)  # taken in turn, column by column
ROWS_PER_FILE = 250_000
SCHEMA = ", ".join(
    ["label int", *(f"{name} int" for name in CRITEO_NUMBERS), *(f"{name} string" for name in CRITEO_CATEGORIES)]
)
_HEX = np.array([f"{i:04x}" for i in range(2**16)], "S4")


def _effect(keys, salt):
    """Mean 0 and variance 1."""
    return (uniform(keys, salt) - 0.5) * 12**0.5


def rows(first, stop):
    numbers = salted(np.arange(first, stop), 0)
    columns, effects, values, logit = {}, {}, {}, np.full(stop - first, -1.5)
    for i, name in enumerate(CRITEO_NUMBERS):
        level = np.log(uniform(numbers, i) + 1e-9)  # a Pareto tail
        missing = uniform(numbers, 100 + i) < MISSING_SHARES[i % 4]
        counts = np.minimum((1 + i) * np.expm1(-0.8 * level), 2**30).astype(np.int32)
        columns[name] = pa.array(counts, mask=missing)
        effects[name] = np.where(missing, 0.5, np.tanh(np.log1p(counts) - np.log(2 + i)))
        logit += (-1) ** i * 0.5 / (1 + i) ** 0.5 * effects[name]
    for i, (name, size) in enumerate(zip(CRITEO_CATEGORIES, VALUES, strict=True)):
        rank = (1 + uniform(numbers, 200 + i) * ((size + 1) ** (1 - ZIPF) - 1)) ** (1 / (1 - ZIPF))
        missing = uniform(numbers, 300 + i) < MISSING_SHARES[i % 4] * (i > 17)
        value = values[name] = salted(rank.astype(np.uint64) * ~missing, i)
        text = _HEX[value.view(np.uint16).reshape(-1, 4)[:, :2]].copy().view("S8")[:, 0]
        columns[name] = pa.array(text, pa.binary(), mask=missing).cast(pa.string())
        effects[name] = _effect(value, 0)
        logit += 0.35 / (1 + i) ** 0.4 * effects[name]
    logit += 0.8 * effects["I1"] * effects["I2"] + 0.5 * effects["I3"] * effects["C6"]
    logit += 0.3 * effects["C9"] * effects["C17"] + 0.3 * _effect(salted(values["C2"], values["C8"]), 0)
    for left, right in (("C1", "C7"), ("C10", "C11")):
        logit += 0.2 * sum(_effect(values[left], axis) * _effect(values[right], axis) for axis in (1, 2, 3))
    label = uniform(numbers, 400) < 1 / (1 + np.exp(-logit))
    return pa.record_batch({"label": label.astype(np.int32), **columns})


def write(spark, path, count, first=0):
    """`count` rows as Parquet, from row number `first` on."""

    def task(batches):
        for start in (start for batch in batches for start in batch["id"].to_pylist()):
            for at in range(start, min(start + ROWS_PER_FILE, first + count), 50_000):
                yield rows(at, min(at + 50_000, first + count))

    files = -(-count // ROWS_PER_FILE)
    spark.range(first, first + count, ROWS_PER_FILE, files).mapInArrow(task, SCHEMA).write.parquet(str(path))
