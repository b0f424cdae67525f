"""James-Stein vectors: a bias and a short vector for every value of some columns, each shrunk by its own uncertainty.

A *star* is one column, its *hub*, with one or more *partners*. Each of those columns is a *side*. For a row with the
hub's value h and the partners' values p, the star's score is the sum of all their biases plus v[h] . sum(v[p]).
"""
