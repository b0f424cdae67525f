"""Sums of soft trees with gates on one feature each: their arrays, and the kernels that score and explain them."""
