"""Find the subject of each row: the patient, customer or other unit that it is about.

Rows of one subject are not independent, so they must stay in one fold, and they count
for less in a standard error. A user names the subjects with ``subjects=``. Without that
argument, rows that are exact duplicates count as one subject. `Sites` holds the result.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from ._checks import count_rows
from ._columns import raw_columns
from ._types import Indices, MatrixLike, Target

# A count or a category that rests on fewer subjects could identify one of them. Five is
# a customary minimum cell size in statistical disclosure control.
MIN_CELL_SIZE = 5

# The limits below are round numbers, chosen by judgement.
# Duplicates that make up less than this share of the rows hardly change a result.
_MIN_DUPLICATE_SHARE = 0.01
# If fewer distinct rows than this have copies, they are probably just common values,
# such as a row of zeros.
_MIN_DUPLICATED_ROWS = 5
# If the average row has more copies, the table simply has few possible rows.
_MAX_MEAN_COPIES = 30
# True copies have the same target. Rows with equal features are taken for coincidences
# if their targets disagree more than this share as often as shuffled targets would.
_MAX_DISAGREEMENT_RATIO = 0.25


def read_subjects(subjects: ArrayLike | None, n_rows: int) -> Indices | None:
    """Number the subjects by first appearance. A row without one is its own subject.

    Several columns name a subject together. The result is None if the subjects carry no
    information: if every row has its own subject, or all rows have the same one.
    """
    if subjects is None:
        return None
    if np.ndim(subjects) == 0 or count_rows(subjects) != n_rows:
        raise ValueError(
            f"subjects must hold a value for each of the {n_rows:,} rows, but has the "
            f"shape {np.shape(subjects)}. Pass a column, not its name."
        )
    columns = [values for _, values in raw_columns(subjects)]
    frame = pd.DataFrame(dict(enumerate(columns)))
    # Give each distinct combination of the columns a number.
    codes = frame.groupby(list(frame), sort=False).ngroup().to_numpy()
    # A missing subject has no valid code. Give each such row a negative one of its own.
    codes = np.where(codes >= 0, codes, -1 - np.arange(n_rows))
    codes = pd.factorize(codes)[0]
    if 1 < _n_distinct(codes) < n_rows:
        return codes
    return None


def count_subjects(
    codes: Indices, subjects: Indices | None, n_codes: int = 0
) -> Indices:
    """Count the distinct subjects among the rows with each code, such as each class.

    If `subjects` is None, rows are counted. The result has at least `n_codes` entries.
    """
    if subjects is not None:
        pairs = pd.DataFrame({"code": codes, "subject": subjects})
        codes = codes[~pairs.duplicated().to_numpy()]
    return np.bincount(codes, minlength=n_codes)


def row_keys(columns: Iterable[NDArray[Any]]) -> Indices:
    """Number the distinct rows 0, 1, ... by first appearance.

    Two rows get the same key if they are exact duplicates: equal in every one of the
    `columns`, of which there must be at least one. Missing values equal each other. A
    column may be a structured array.
    """
    first, *others = map(_number_values, columns)
    keys = first
    for codes in others:
        # Codes are below the number of rows, so each pair gives a number of its own.
        keys = pd.factorize(keys * len(keys) + codes)[0]
    return keys


def _number_values(column: NDArray[Any]) -> Indices:
    """Number a column's distinct values 0, 1, ... by first appearance."""
    # Hashing also takes structured arrays, and cells such as lists.
    frame = pd.DataFrame(column)
    hashes = pd.util.hash_pandas_object(frame, index=False, categorize=False)
    return pd.factorize(hashes)[0]


def find_duplicates(X: MatrixLike, target: Target, sites: Indices) -> Indices | None:
    """Give each row a subject's number, which copies within an environment share.

    `sites` has the index of each row's environment. The result is None if there are few
    duplicates, or if they look like coincidences. Rows are equal by coincidence where
    the columns take few values. Unlike true copies, such rows differ in their target
    almost as often as any two rows do, or lie in different environments as often.
    """
    n_rows = len(sites)
    max_distinct = (1 - _MIN_DUPLICATE_SHARE) * n_rows
    same_features = np.zeros_like(sites)
    for _, values in raw_columns(_as_dense_table(X)):
        same_features = row_keys([same_features, values])
        # For most tables, the first continuous column already shows that rows are
        # distinct.
        if _n_distinct(same_features) > max_distinct:
            return None

    # Count how often the target splits a set of rows with equal features, and how often
    # a shuffled target does. True copies are hardly ever split.
    same_target = row_keys([same_features, target])
    shuffled = target[np.random.default_rng(0).permutation(n_rows)]
    same_shuffled = row_keys([same_features, shuffled])
    n_splits = _n_distinct(same_target) - _n_distinct(same_features)
    n_splits_by_chance = _n_distinct(same_shuffled) - _n_distinct(same_features)
    if n_splits > _MAX_DISAGREEMENT_RATIO * n_splits_by_chance:
        return None

    # True copies lie in one environment. So among the pairs of equal rows, the share
    # that lie in one environment must be nearer to 1 than to the share among all pairs.
    copies = row_keys([same_target, sites])
    share_by_chance = _n_pairs(sites) / (n_rows * (n_rows - 1))
    if _n_pairs(copies) < _n_pairs(same_target) * (1 + share_by_chance) / 2:
        return None

    n_copies = np.bincount(copies)
    if len(n_copies) > max_distinct or np.sum(n_copies > 1) < _MIN_DUPLICATED_ROWS:
        return None
    if n_copies.mean() > _MAX_MEAN_COPIES:
        return None
    return copies


def _as_dense_table(X: MatrixLike) -> MatrixLike:
    """Return an array or a frame whose rows are equal where those of X are."""
    if sparse.issparse(X):
        # Rows that differ have different random projections, almost surely.
        return X @ np.random.default_rng(0).random((X.shape[1], 1))
    if hasattr(X, "shape"):
        return X
    if np.ndim(X[0]) == 1:
        return pd.DataFrame(X)
    return pd.Series(X, dtype=object)  # a list of texts or images


def _n_distinct(keys: Indices) -> int:
    return int(keys.max()) + 1


def _n_pairs(keys: Indices) -> float:
    """Count the ordered pairs of rows that have the same key."""
    sizes = np.bincount(keys).astype(np.float64)
    return float(sizes @ (sizes - 1))
