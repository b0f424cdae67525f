"""Trees that grow one after another: gradient boosting, AdaBoost and cascading trees."""
