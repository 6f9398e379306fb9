"""A real site effect that needs no download: handwriting, in scikit-learn's digits."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.utils import Bunch

from .._core._types import Indices, Mask

# The digits were copied from printed forms, and lie in that order. Each form counts
# from 0 to 9 three times, with a few digits missing, and goes on with 0955650.
_START_OF_FORM = re.compile(r"0?12345\d{20,24}0955650")
_TEST_SHARE = 0.35
_KEPT_SHARE = 0.1
_FLIPPED_SHARE = 0.25  # as in CMNIST


def make_confounded_digits(seed: int) -> Bunch:
    """Tell digits from 5 up from the rest, where the classes go with the handwriting.

    Each form is a site. In training, half of the sites give mostly one class and
    the rest the other. `is_usual` marks the test rows that follow that rule too.
    """
    X, digits = load_digits(return_X_y=True)
    forms = _number_forms(digits)
    rng = np.random.default_rng(seed)
    is_flipped = rng.random(len(X)) < _FLIPPED_SHARE
    y = ((digits >= 5) ^ is_flipped).astype(np.intp)
    usual_class = rng.permutation(forms.max() + 1) % 2
    is_usual = y == usual_class[forms]
    is_test = rng.random(len(y)) < _TEST_SHARE
    is_kept = is_usual | (rng.random(len(y)) < _KEPT_SHARE)

    def part(rows: Mask) -> Bunch:
        return Bunch(
            X=X[rows] / 16, y=y[rows], groups=forms[rows], is_usual=is_usual[rows]
        )

    return Bunch(train=part(is_kept & ~is_test), test=part(is_test))


def _number_forms(digits: NDArray[Any]) -> Indices:
    text = "".join(map(str, digits))
    starts = [match.start() for match in _START_OF_FORM.finditer(text)]
    return np.searchsorted(starts, np.arange(len(digits)), side="right") - 1
