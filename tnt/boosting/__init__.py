"""Greedy gradient boosting on binned rows in memory, which gives soft trees their start."""
