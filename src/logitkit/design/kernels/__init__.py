"""Compiled products of a stacked design.

`dense` and `sparse` are views from `storage`, or None; Numba drops the branches for an absent
part. The ``tile_*`` functions work on the rows from `start`, as many as their per-row argument
has, so that a likelihood can fuse them around its own arithmetic.
"""

from logitkit.design.kernels.classes import class_scores, class_sums
from logitkit.design.kernels.grams import load_weighted, sparse_gram, squares
from logitkit.design.kernels.narrow import narrow_gram
from logitkit.design.kernels.vectors import scores, sums

__all__ = [
    "class_scores",
    "class_sums",
    "load_weighted",
    "narrow_gram",
    "scores",
    "sparse_gram",
    "squares",
    "sums",
]
