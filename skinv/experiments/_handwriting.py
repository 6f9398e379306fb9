"""A real site effect that needs no download: handwriting, in scikit-learn's digits.

Those digits were written by hand on paper forms. Each form is taken as a site, and the
training rows are thinned so that a form's handwriting predicts the label. The demo
shows how much a penalty helps against that confounding.
"""

import re

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.utils import Bunch

from .._core._types import Indices, Mask

# scikit-learn's digits are stored form by form, in the order in which they were
# written. Each form counts from 0 to 9 three times, with a few digits missing, and
# continues with 0955650. This pattern finds that start in the string of all the digits.
_START_OF_FORM = re.compile(r"0?12345\d{20,24}0955650")
# This share of test rows gives about 300 rows for each of the demo's two scores.
_TEST_SHARE = 0.35
# Each site has a usual class. Only this share of its rows of the other class stay in
# training. The site then predicts about 90% of the training labels, much as colour does
# in CMNIST.
_KEPT_SHARE = 0.1
_FLIPPED_SHARE = 0.25  # the label noise of CMNIST


def make_confounded_digits(seed: int) -> Bunch:
    """Make a binary task, whether a digit is 5 or more, with a confounded site.

    Each site has a usual class, and gives mostly that class in training. The test rows
    are not thinned. Returns ``train`` and ``test``, each with ``X``, ``y``, ``groups``
    (the form) and ``is_usual``, which says whether a row has its site's usual class.
    """
    X, digits = load_digits(return_X_y=True)
    X = X / 16  # the pixels run from 0 to 16
    forms = _number_forms(digits)
    rng = np.random.default_rng(seed)
    is_flipped = rng.random(len(X)) < _FLIPPED_SHARE
    y = ((digits >= 5) ^ is_flipped).astype(np.intp)
    # A random half of the forms get each class as their usual class.
    usual_class = rng.permutation(forms.max() + 1) % 2
    is_usual = y == usual_class[forms]
    is_test = rng.random(len(y)) < _TEST_SHARE
    is_kept = is_usual | (rng.random(len(y)) < _KEPT_SHARE)

    def split(rows: Mask) -> Bunch:
        return Bunch(X=X[rows], y=y[rows], groups=forms[rows], is_usual=is_usual[rows])

    return Bunch(train=split(is_kept & ~is_test), test=split(is_test))


def _number_forms(digits: NDArray[np.integer]) -> Indices:
    """Return the number of the form that each digit was written on."""
    text = "".join(map(str, digits))
    starts = [match.start() for match in _START_OF_FORM.finditer(text)]
    return np.searchsorted(starts, np.arange(len(digits)), side="right") - 1
