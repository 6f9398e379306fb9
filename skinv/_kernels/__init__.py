"""Tensor maths under the penalties and metrics. Nothing here holds an n x n matrix."""

from ._device import send
from ._eirs import expected_labels, label_columns, leir_term, pairs_per_row
from ._laplace import laplace_quadratic_form
from ._mmd import mmd_term
from ._segments import Segments
from ._tiles import Term, kernel_sum, median_heuristic, sample_queries

__all__ = [
    "Segments",
    "Term",
    "expected_labels",
    "kernel_sum",
    "label_columns",
    "laplace_quadratic_form",
    "leir_term",
    "median_heuristic",
    "mmd_term",
    "pairs_per_row",
    "sample_queries",
    "send",
]
