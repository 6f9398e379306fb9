"""Data of several environments: coloured digits, small tables and image folders."""

from ._colored import make_10cmnist, make_cmnist
from ._folders import load_image_folders
from ._heart import fetch_heart_disease
from ._mnist import fetch_mnist
from ._tables import make_spurious_classification, make_spurious_regression

__all__ = [
    "fetch_heart_disease",
    "fetch_mnist",
    "load_image_folders",
    "make_10cmnist",
    "make_cmnist",
    "make_spurious_classification",
    "make_spurious_regression",
]
