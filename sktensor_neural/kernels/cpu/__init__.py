"""Numba kernels. Results depend on the seed alone, never on the number of threads."""
