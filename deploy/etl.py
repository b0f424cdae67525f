"""A stand-in for your own ETL: spark-submit deploy/etl.py EVENTS TRAIN NEW, each a catalog table.

Events with a known outcome in `clicked` become the training table, and the rest the table to score.
"""

import sys

from pyspark.sql import SparkSession

events, train, new = sys.argv[1:]
rows = SparkSession.builder.getOrCreate().table(events)
rows.where("clicked IS NOT NULL").write.saveAsTable(train, mode="overwrite")
rows.where("clicked IS NULL").drop("clicked").write.saveAsTable(new, mode="overwrite")
