"""Read, split and encode the data: spark-submit spark_jobs/prepare.py DATA --label COL --out RUN"""

import sys

from tnt.cli.main import main

main(["train", *sys.argv[1:], "--until", "prepare"])
