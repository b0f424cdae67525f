"""Every stage: spark-submit spark_jobs/train.py DATA --label COL --out RUN"""

import sys

from tnt.cli.main import main

main(["train", *sys.argv[1:]])
