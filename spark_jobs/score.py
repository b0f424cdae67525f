"""Score a table: spark-submit spark_jobs/score.py RUN DATA --out PATH"""

import sys

from tnt.cli.main import main

main(["score", *sys.argv[1:], "--engine", "spark"])
