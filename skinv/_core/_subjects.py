"""Who each row is about: as a user says, or as exact duplicates show."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from ._columns import raw_columns
from ._types import Indices, MatrixLike

# What fewer subjects share could give one of them away.
MIN_CELL_SIZE = 5

# Fewer duplicates than this share change no result. Very many copies, or those of very
# few rows, are just the values that a table can take.
_LEAST_SHARE, _MOST_COPIES, _LEAST_COPIED = 0.01, 30, 5


def read_subjects(subjects: Any, n_rows: int) -> Indices | None:
    """Number them by first appearance. A row that names none is its own subject.

    It is None where they group no rows, or all.
    """
    if subjects is None:
        return None
    if np.ndim(subjects) == 0 or len(subjects) != n_rows:
        raise ValueError(
            f"subjects must hold a value for each of the {n_rows:,} rows, but has the "
            f"shape {np.shape(subjects)}. Pass a column, not its name."
        )
    frame = pd.DataFrame(dict(enumerate(v for _, v in raw_columns(subjects))))
    codes = frame.groupby(list(frame), sort=False).ngroup().to_numpy()
    codes = pd.factorize(np.where(codes >= 0, codes, -1 - np.arange(n_rows)))[0]
    return codes if 1 < codes.max() + 1 < n_rows else None


def count_subjects(
    codes: Indices, subjects: Indices | None, n_codes: int = 0
) -> Indices:
    """Return how many subjects have each code. Without any, each row is one."""
    if subjects is not None:
        pairs = pd.DataFrame({"code": codes, "subject": subjects})
        codes = codes[~pairs.duplicated().to_numpy()]
    return np.bincount(codes, minlength=n_codes)


def find_duplicates(
    X: MatrixLike, target: NDArray[Any], sites: Indices
) -> Indices | None:
    """Number the rows so that copies within an environment are one subject.

    Rows of few values also have twins by nature, but those lie across environments
    as readily as within them, or differ in their target almost as any two rows do.
    """
    if sparse.issparse(X):
        X = X @ np.random.default_rng(0).random((X.shape[1], 1))
    elif not hasattr(X, "shape"):
        X = pd.DataFrame(X) if np.ndim(X[0]) == 1 else pd.Series(X, dtype=object)
    keys, most = 0 * sites, (1 - _LEAST_SHARE) * len(sites)
    for _, values in raw_columns(X):
        if (keys := _refined(keys, values)).max() + 1 > most:
            return None
    rows = np.random.default_rng(0).permutation(len(keys))
    twins, shuffled = _refined(keys, target), _refined(keys, target[rows])
    if 4 * (twins.max() - keys.max()) > shuffled.max() - keys.max():
        return None
    copies = _refined(twins, sites)
    by_chance = _n_pairs(sites) / _n_pairs(0 * sites)
    is_local = _n_pairs(copies) >= _n_pairs(twins) * (1 + by_chance) / 2
    sizes = np.bincount(copies)
    is_notable = np.sum(sizes > 1) >= _LEAST_COPIED and len(sizes) <= most
    is_notable &= sizes.mean() <= _MOST_COPIES
    return copies if is_local and is_notable else None


def _n_pairs(keys: Indices) -> float:
    sizes = np.bincount(keys).astype(np.float64)
    return float(sizes @ (sizes - 1))


def _refined(keys: Indices, values: NDArray[Any]) -> Indices:
    hashes = pd.util.hash_pandas_object(pd.DataFrame(values), False, categorize=False)
    return pd.factorize(keys * len(keys) + pd.factorize(hashes)[0])[0]
