"""Sending rows to many buckets: TNT's packed messages in two hops and in one, against Spark's own shuffle of rows."""

import tempfile
import time

import numpy as np
import pyarrow as pa
from measure import print_row

from tnt.runtime import shuffle
from tnt.spark.engine import SparkEngine
from tnt.spark.session import session

BATCHES, ROWS, COLUMNS = 16, 32_768, 40


def batch(number):
    """Like a shard of Criteo's rows: a third of the columns are numbers, and the others short text."""
    random = np.random.default_rng(number)
    words = pa.array([f"{value:08x}" for value in random.integers(0, 2**32, 5000)])
    columns = {"key": random.integers(0, 2**62, ROWS)}
    for i in range(COLUMNS):
        columns[f"x{i}"] = words.take(random.zipf(1.3, ROWS) % 5000) if i % 3 else random.poisson(9, ROWS) * 1.0
    return pa.table(columns)


def by_tnt(spark, buckets, most_in_one_hop):
    shuffle.MOST_IN_ONE_HOP = most_in_one_hop
    with tempfile.TemporaryDirectory() as folder:
        job = shuffle.Shuffle(SparkEngine(spark), buckets, ROWS, folder)
        sizes = job.run(
            range(BATCHES),
            lambda number: [batch(number)],
            lambda table: table["key"].to_numpy().astype(np.uint64),
            lambda _, table: len(table),
        )
    return sum(sizes.values())


def by_spark(spark, buckets):
    def produce(numbers):
        for each in numbers:
            for number in each["id"].to_pylist():
                yield from batch(number).to_batches()

    def count(batches):
        yield pa.record_batch([pa.array([sum(map(len, batches))])], ["rows"])

    schema = ", ".join(["key long", *(f"x{i} {'string' if i % 3 else 'double'}" for i in range(COLUMNS))])
    rows = spark.range(0, BATCHES, 1, 8).mapInArrow(produce, schema)
    rows = rows.withColumn("bucket", rows["key"] % buckets).repartition(2, "bucket").sortWithinPartitions("bucket")
    return sum(row["rows"] for row in rows.mapInArrow(count, "rows long").collect())


def seconds(job, *arguments):
    started = time.perf_counter()
    assert job(*arguments) == BATCHES * ROWS
    return time.perf_counter() - started


if __name__ == "__main__":
    with session("local[2]", None) as spark:
        by_tnt(spark, 8, 512), by_spark(spark, 8)  # Both start warm.
        print_row("buckets", "Spark's rows, s", "one hop / Spark", "two hops / Spark", heading=True)
        for buckets in (8, 512):
            peer = seconds(by_spark, spark, buckets)
            ours = (seconds(by_tnt, spark, buckets, most) / peer for most in (buckets, 1))
            print_row(buckets, f"{peer:.1f}", *(f"{ratio:.2f}" for ratio in ours))
