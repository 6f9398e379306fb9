"""Describe models by texts and hashes that are the same in every run.

A report uses them to name a model, and to recognise later the one that it validated.
"""

import re
from hashlib import sha256

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator

# Models that differ only in these parameters make the same errors at a new site.
_INCIDENTAL_PARAMS = {"random_state", "n_jobs", "verbose", "memory", "known_sites"}


def stable_repr(value: object) -> str:
    """Return its repr on one line, without the addresses that differ between runs."""
    without_addresses = re.sub(r" at 0x\w+", "", repr(value))
    return " ".join(without_addresses.split())


def digest(name: str, *arrays: ArrayLike) -> str:
    """Return a short id for a name and arrays, which is the same on any machine."""
    hashed = sha256(name.encode())
    for array in arrays:
        # NaN has many patterns of bits, and the order of bytes depends on the machine.
        numbers = np.nan_to_num(np.asarray(array, dtype=float))
        hashed.update(numbers.astype("<f8").tobytes())
    return hashed.hexdigest()[:12]


def fingerprint(model: object) -> str:
    """Hash a model's class and parameters, but not its seed, its jobs or its fit."""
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
