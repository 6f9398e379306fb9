"""Kernel sums and sums by environment, as plain tensor functions.

The penalties call them in training, and `skinv.metrics.eirs` calls them to score a
representation. No function here holds the whole n x n kernel matrix in memory.
"""

from ._eirs import label_columns, leir_term
from ._laplace import laplace_quadratic_form
from ._mmd import fourier_features, mmd_of_features, mmd_term
from ._points import LabelledPoints
from ._segments import Segments
from ._tiles import Term, kernel_sum, median_heuristic, sample_queries
from ._torch import seeded_linear, send

__all__ = [
    "LabelledPoints",
    "Segments",
    "Term",
    "fourier_features",
    "kernel_sum",
    "label_columns",
    "laplace_quadratic_form",
    "leir_term",
    "median_heuristic",
    "mmd_of_features",
    "mmd_term",
    "sample_queries",
    "seeded_linear",
    "send",
]
