"""Train the teacher: spark-submit spark_jobs/teacher.py RUN"""

import sys

from tnt.cli.main import main

main(["resume", *sys.argv[1:], "--until", "teacher"])
