"""Tensor maths under the penalties and metrics. Nothing here holds an n x n matrix."""

from ._device import send
from ._eirs import label_columns, leir_term
from ._laplace import laplace_quadratic_form
from ._layers import seeded_linear
from ._mmd import fourier_features, mmd_of_features, mmd_term
from ._points import LabelledPoints
from ._segments import Segments
from ._tiles import Term, kernel_sum, median_heuristic, sample_queries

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
