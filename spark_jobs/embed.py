"""Write each row's leaves: spark-submit spark_jobs/embed.py RUN"""

import sys

from tnt.cli.main import main

main(["resume", *sys.argv[1:], "--until", "embed"])
