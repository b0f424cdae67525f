"""Hard trees: the James-Stein forest, and the greedy boosting that starts the student."""
