"""Evaluate, gate and publish: spark-submit spark_jobs/evaluate.py RUN"""

import sys

from tnt.cli.main import main

main(["resume", *sys.argv[1:], "--until", "evaluate"])
