"""Triton twins of the CPU kernels on the training and ranking paths.

A function has the arguments of its twin, with tensors for arrays, and ignores ``parts``: the grid
takes the threads' place. Offsets are 64-bit. Nothing uses atomics, so every sum has a fixed order.
"""

from . import fused, ranking, rows, sampling

__all__ = ["fused", "ranking", "rows", "sampling"]
