"""Benchmarks with a spurious feature: coloured digits and small tables."""

from ._colored import make_10cmnist, make_cmnist
from ._mnist import fetch_mnist
from ._tables import make_spurious_classification, make_spurious_regression

__all__ = [
    "fetch_mnist",
    "make_10cmnist",
    "make_cmnist",
    "make_spurious_classification",
    "make_spurious_regression",
]
