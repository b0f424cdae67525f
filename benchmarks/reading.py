"""Reading input: `reading.py store` has 2,000 small files on a slow store, and `reading.py text` one large text file.

The first needs MinIO from scripts/setup-platforms.
"""

import multiprocessing
import os
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from measure import print_row, timed

from tnt import settings
from tnt.data.files import Files
from tnt.runtime.engine import LocalEngine

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
FILES, ROWS, DELAY = 2000, 500, 0.05
TEXT_COPIES = 150


def rows_in(files, engine):
    """One pass over the table, as the stages make it."""
    names = files.schema.names
    return sum(engine.map(lambda piece: sum(map(len, files.read(piece, names))), files.pieces()))


def serve(endpoint, addresses):
    """In a process of its own, so that the proxy does not take the reader's turns at the GIL."""
    from store_proxy import proxy_for

    with proxy_for(endpoint) as proxy:
        proxy.delay = DELAY
        addresses.send(proxy.endpoint)
        threading.Event().wait()


def store(folder):
    from services import aws_variables, services

    random = np.random.default_rng(0)
    content = pd.DataFrame(random.normal(size=(ROWS, 10))).rename(columns=str).to_parquet()
    names = [f"{i:04d}.parquet" for i in range(FILES)]
    with services(folder, "minio") as found:
        import boto3

        os.environ |= aws_variables(found["minio"])
        (client := boto3.client("s3")).create_bucket(Bucket="slow")
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda name: client.put_object(Bucket="slow", Key=f"rows/{name}", Body=content), names))
        (folder / "rows").mkdir()
        for name in names:
            (folder / "rows" / name).write_bytes(content)
        ours, theirs = multiprocessing.Pipe()
        multiprocessing.get_context("spawn").Process(target=serve, args=(found["minio"], theirs), daemon=True).start()
        os.environ |= aws_variables(ours.recv())
        print_row("files on", "listing and footers, s", "each pass over the rows, s", heading=True)
        for title, path in ("a local disk", str(folder / "rows")), (f"MinIO, {DELAY} s a request", "s3://slow/rows"):
            opening, files = timed(lambda path=path: Files.find(path, None, settings.Input()))
            opening += timed(files.pieces)[0]
            seconds, rows = timed(lambda files=files: rows_in(files, LocalEngine(2)))
            assert rows == FILES * ROWS
            print_row(title, f"{opening:.1f}", f"{seconds:.1f}")


def text(folder):
    from tnt.spark.engine import SparkEngine
    from tnt.spark.session import session

    random = np.random.default_rng(0)
    columns = [random.poisson(9, 20_000) for _ in range(14)]
    columns += [[f"{code:08x}" for code in random.integers(2**32, size=20_000)] for _ in range(26)]
    lines = pd.DataFrame(dict(enumerate(columns))).to_csv(sep="\t", header=False, index=False)
    with open(path := folder / "train.txt", "w") as file:
        file.writelines([lines] * TEXT_COPIES)
    whole = Files.find(str(path), "criteo", settings.Input())
    print_row(f"{path.stat().st_size / 1e6:.0f} MB on", "whole, s", "cutting, s", "in pieces, s", heading=True)
    with session("local[2]", None) as spark:
        SparkEngine(spark).map(lambda _: whole.format, range(2))  # The workers start warm.
        for title, engine in ("Spark, 2 slots", SparkEngine(spark)), ("the local engine, 2 threads", LocalEngine(2)):
            alone, expected = timed(lambda engine=engine: rows_in(whole, engine))
            cutting, cut = timed(lambda engine=engine: whole.cut_for(engine))
            together, rows = timed(lambda engine=engine, cut=cut: rows_in(cut, engine))
            assert rows == expected
            print_row(title, f"{alone:.1f}", f"{cutting:.1f}", f"{together:.1f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {"store": store, "text": text}[sys.argv[1]](Path(scratch))
