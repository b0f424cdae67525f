"""Exact explanations of the saved model, by raw input column."""
