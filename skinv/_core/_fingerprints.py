"""Describe models by texts and hashes that are the same in every run.

A report uses the texts to name a model. It uses the hashes to check later that a model
which it is given has the same settings as the model that it validated.
"""

import re
from hashlib import sha256

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator

# A fingerprint ignores these parameters. Models that differ only in them are expected
# to do equally well at a new site.
_INCIDENTAL_PARAMS = {"random_state", "n_jobs", "verbose", "memory", "known_sites"}


def stable_repr(value: object) -> str:
    """Return a value's repr on one line, without its memory addresses."""
    without_addresses = re.sub(r" at 0x\w+", "", repr(value))
    return " ".join(without_addresses.split())


def digest(name: str, *arrays: ArrayLike) -> str:
    """Return a short id for a name and arrays, which is the same on any machine."""
    hashed = sha256(name.encode())
    for array in arrays:
        # NaN has many bit patterns, and the byte order depends on the machine. So
        # replace NaN by 0, and always write little-endian floats.
        numbers = np.nan_to_num(np.asarray(array, dtype=float))
        hashed.update(numbers.astype("<f8").tobytes())
    return hashed.hexdigest()[:12]


def fingerprint(model: object) -> str:
    """Hash a model's class and parameters, ignoring the incidental ones and any fit."""
    return sha256(repr(_outline(model)).encode()).hexdigest()


def _outline(value: object) -> object:
    """Turn an estimator, or a parameter of one, into nested plain values."""
    if isinstance(value, FrozenEstimator):
        return _outline(value.estimator)
    if isinstance(value, BaseEstimator):
        return type(value).__name__, _outline(value.get_params(deep=False))
    if isinstance(value, dict):
        return {
            name: _outline(item)
            for name, item in value.items()
            if name not in _INCIDENTAL_PARAMS
        }
    if isinstance(value, list | tuple):
        return [_outline(item) for item in value]
    return stable_repr(value)
