"""Train the student: spark-submit spark_jobs/student.py RUN"""

import sys

from tnt.cli.main import main

main(["resume", *sys.argv[1:], "--until", "student"])
