"""Grow the forest: spark-submit spark_jobs/forest.py RUN"""

import sys

from tnt.cli.main import main

main(["resume", *sys.argv[1:], "--until", "forest"])
