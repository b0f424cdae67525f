"""One training loop for every network, on any number of workers. Nothing here needs Spark."""
