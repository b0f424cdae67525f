"""Pair terms: what two columns' values do together, which gates on one column each cannot hold.

A term has a sparse table for the pairs of values that training saw (`tables`), and short vectors whose dot product
speaks for pairs that it did not (`factors`). `screening` proposes pairs of columns, `fitting` weighs their features,
and `terms` is the result.
"""
