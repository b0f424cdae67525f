"""TNT on Spark. This is the only package that imports pyspark."""

from tnt.spark.estimators import TNTClassifier, TNTModel, TNTRegressor
from tnt.spark.monitoring import drift, evaluate, explain
from tnt.spark.recommending import recommend
from tnt.spark.scoring import score

__all__ = ["TNTClassifier", "TNTModel", "TNTRegressor", "drift", "evaluate", "explain", "recommend", "score"]
