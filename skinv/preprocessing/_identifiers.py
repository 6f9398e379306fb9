"""Tell which columns say who a row is about."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._core._columns import raw_columns
from .._core._sites import Sites
from .._core._types import Indices
from .._outcomes import averaged_columns
from ._cells import Columns

_LEAST_SUBJECTS, _MOST_ROWS_EACH, _MOST_WORDS = 20, 30, 5
# Some people share a name, and some names are misspelt.
_SLACK = 0.1
_NAMED_AS_ID = re.compile(r"(^|[\W_])(?i:id)$|[a-z](Id|ID)$")
_NAMED_AS_SUBJECT = re.compile(
    r"(?i)(patient|subject|person|participant)[\W_]?(id|no|name)?$"
)


def labelling_columns(columns: Columns) -> Columns:
    """Return the columns of texts or of whole numbers."""
    return {
        name: values
        for name, values in columns.items()
        if values.dtype == object
        or (values.dtype.kind in "iuf" and not np.any(values[:1000] % 1 > 0))
    }


def find_subjects(
    columns: Columns,
    sites: Indices | None,
    known: Indices | None,
    dropped: Collection[str] = (),
) -> Indices | None:
    """Return the `known` subjects, or else those of the column that names the most.

    A column that a model has `dropped` is taken for an id on less evidence.
    """
    if known is not None:
        return known
    found = []
    for name, values in labelling_columns(columns).items():
        if name in dropped or names_subjects(name, values, sites):
            # The rows with a gap count as one subject, as they may be.
            codes = pd.factorize(pd.Series(values).map(str))[0]
            if _has_repeats(codes):
                found.append(codes)
    return max(found, key=np.max, default=None)


def follows_subjects(name: str, values: NDArray[Any], subjects: Any) -> bool:
    """Tell whether each subject has a value of its own, apart from gaps."""
    return any(_follows(name, values, ids) for _, ids in raw_columns(subjects))


def _follows(name: str, values: NDArray[Any], ids: NDArray[Any]) -> bool:
    is_known = ~pd.isna(values) & ~pd.isna(ids)
    codes, uniques = pd.factorize(values[is_known])
    owners, people = pd.factorize(ids[is_known])
    if len(uniques) < 2:
        return False
    # A few values, or a value in each row, could match nearly by chance.
    has_evidence = _LEAST_SUBJECTS <= len(people) < (1 - _SLACK) * len(owners)
    if not (has_evidence or is_known.all()):
        return False
    n_pairs = len(pd.unique(codes * len(people) + owners))
    n_matched = min(len(uniques), len(people))
    if values.dtype == object:
        return n_matched >= (1 - _SLACK * has_evidence) * n_pairs
    if n_matched < n_pairs:
        return False
    # A measurement too may be constant within subjects, and differ among all.
    is_same = np.array_equal(uniques, pd.to_numeric(people, errors="coerce"))
    return is_same or is_like_an_id(name, uniques, 1)


def names_subjects(name: str, values: NDArray[Any], sites: Indices | None) -> bool:
    """Tell a subject by the heading, or by a few rows that share an environment."""
    is_headed = bool(_NAMED_AS_SUBJECT.search(name))
    if not (is_headed or values.dtype == object or _NAMED_AS_ID.search(name)):
        return False
    is_known = ~pd.isna(values)
    codes = pd.factorize(values[is_known])[0]
    if is_known.mean() < 0.5 or not _has_repeats(codes):
        return False
    if sites is None:
        return is_headed and values.dtype == object
    sites = sites[is_known]
    if match(codes, sites):
        return False
    if is_headed and (values.dtype == object or _are_nested(codes, sites)):
        return True
    is_small = len(codes) <= _MOST_ROWS_EACH * (codes.max() + 1)
    return is_small and _are_nested(codes, sites)


def may_name_subjects(
    name: str, values: NDArray[Any], y: NDArray[Any], sites: Indices | None
) -> bool:
    """Tell any id by the heading, or by rows that share an environment and a target."""
    codes, uniques = pd.factorize(values, use_na_sentinel=False)
    if sites is None or not _has_repeats(codes):
        return False
    if _NAMED_AS_ID.search(name) or _NAMED_AS_SUBJECT.search(name):
        return not match(codes, sites)
    if not (is_like_an_id(name, uniques, 1) and _are_nested(codes, sites)):
        return False
    first, second = _neighbours(codes)
    within = Sites.of(sites).centre(averaged_columns(y))
    return bool(np.vdot(within[first], within[second]) > np.sum(within[first] ** 2) / 3)


def _has_repeats(codes: Indices) -> bool:
    sizes = np.bincount(codes)
    n_repeated = int(np.sum(sizes > 1))
    return n_repeated >= _LEAST_SUBJECTS and len(sizes) <= len(codes) / 1.2


def _are_nested(codes: Indices, sites: Indices) -> bool:
    """Tell whether each environment has several values, which nearly all stay there."""
    if codes.max() + 1 < 5 * (sites.max() + 1):
        return False
    first, second = _neighbours(codes)
    same_site = np.sum((np.bincount(sites) / len(sites)) ** 2)
    return bool(np.mean(sites[first] != sites[second]) < (1 - same_site) / 20)


def _neighbours(codes: Indices) -> tuple[Indices, Indices]:
    """Pair each row with the next one of the same code."""
    order = np.argsort(codes, kind="stable")
    is_same = np.diff(codes[order]) == 0
    return order[:-1][is_same], order[1:][is_same]


def is_prose(values: NDArray[Any]) -> bool:
    """Tell notes from names and ids, by their number of words."""
    words = [len(str(text).split()) for text in pd.unique(values)[:1000]]
    return bool(np.mean(words) > _MOST_WORDS)


def match(a: Indices, b: Indices) -> bool:
    """Tell whether each of two labellings gives the other."""
    n = len(pd.unique(a))
    if n > len(a) / 3:
        return False
    return n == len(pd.unique(b)) == len(pd.unique(a * (b.max() + 1) + b))


def is_like_an_id(name: str, values: NDArray[Any], share: float) -> bool:
    """Judge a column by its distinct values in that share of its rows."""
    if values.dtype == object:
        return bool(_NAMED_AS_ID.search(name)) or not any(" " in str(v) for v in values)
    if values.dtype.kind == "M" or np.any(values != np.round(values)):
        return False
    # Measurements would have collided in so narrow a range.
    is_dense = np.ptp(values.astype(np.float64)) * share < 3 * len(values)
    return bool(is_dense or _NAMED_AS_ID.search(name))
