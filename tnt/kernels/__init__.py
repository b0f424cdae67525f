"""How TNT's numba kernels are compiled, and the pieces that several of them share."""
