"""Notice columns that would mislead a model."""

import re
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import rankdata

from .._core._columns import fields_of, raw_columns
from .._core._sites import Sites
from .._core._text import printable
from .._outcomes import averaged_columns
from ._cells import Columns

_SAMPLE_CELLS, _MIN_ROWS, _MIN_RARE_ROWS = 2_000_000, 30, 5
_GAP_RISK, _LEAST_SUBJECTS = 1e-10, 20
_NAMED_AS_ID = re.compile(r"(^|[\W_])(?i:id)$|[a-z](Id|ID)$")
_NAMED_AS_SUBJECT = re.compile(r"(?i)(patient|subject|person|participant)\W?(id|no)?$")
_COPY = "copies the target, so every score will flatter the model"
_NEAR_COPY = "all but copies the target, so every score may flatter the model"
_GAPS = "{} only where the target is {}, so it may have been recorded after the outcome"
_SITE = "only names the environment, so a new one will have a value never seen"
_ID = "looks like an id, which says nothing of a new row"
_SUBJECT = "only names the subject, which says nothing of a new one"
_REPEATS = (
    "looks like the id of a subject who has several rows; if it is, pass it as "
    "subjects (or --subjects), or every interval will be too narrow"
)


class Suspect(NamedTuple):
    """`reason` follows the column's name. A certain one is best not learnt from."""

    reason: str
    is_certain: bool

    @property
    def leaks(self) -> bool:
        return self.reason not in (_SITE, _ID, _SUBJECT, _REPEATS)

    @property
    def advice(self) -> str:
        return "" if self.reason == _REPEATS else " Drop that column."


def sample_rows(n_rows: int, n_columns: int) -> NDArray[np.intp]:
    rows = np.random.default_rng(0).permutation(n_rows)
    return np.sort(rows[: max(5000, _SAMPLE_CELLS // n_columns)])


def find_suspects(
    columns: Columns,
    y: NDArray[Any] | None = None,
    environments: NDArray[np.intp] | None = None,
    subjects: Any = None,
) -> dict[str, Suspect]:
    """Judge columns whose cells are read. `subjects` is as the user gave it."""
    n_rows = len(next(iter(columns.values())))
    rows = sample_rows(n_rows, len(columns))
    found = _subject_columns(columns, y, environments, subjects)
    y, environments = (None if v is None else v[rows] for v in (y, environments))
    found |= {
        name: suspect
        for each in ([None] if y is None else fields_of(y))
        for name, values in columns.items()
        if (
            suspect := _judge(
                name, values[rows], each, environments, len(rows) / n_rows
            )
        )
    }
    if sum(each.is_certain for each in found.values()) == len(columns):
        # Nothing else is left to learn from, as in a toy example.
        return {name: Suspect(each.reason, False) for name, each in found.items()}
    return found


def _subject_columns(
    columns: Columns, y: Any, sites: Any, subjects: Any
) -> dict[str, Suspect]:
    """Find the columns that repeat the `subjects`, or else those that may be some."""
    labels = {
        name: values
        for name, values in columns.items()
        if values.dtype == object
        or (values.dtype.kind in "iuf" and not np.any(values[:1000] % 1 > 0))
    }
    if subjects is None:
        if y is None or sites is None:
            return {}
        names = (n for n, v in labels.items() if _has_repeated_rows(n, v, y, sites))
        return dict.fromkeys(names, Suspect(_REPEATS, False))
    found, ids = {}, [each for _, each in raw_columns(subjects)]
    for (name, values), given in product(labels.items(), ids):
        codes, uniques = pd.factorize(values)
        if len(uniques) < 2 or not np.array_equal(codes, pd.factorize(given)[0]):
            continue
        # A measurement too may be constant within subjects, and differ among all.
        is_same = np.array_equal(values, pd.to_numeric(given, errors="coerce"))
        if is_same or values.dtype == object or _is_like_an_id(name, uniques, 1):
            found[name] = Suspect(_SUBJECT, True)
    return found


def _has_repeated_rows(
    name: str, values: NDArray[Any], y: NDArray[Any], sites: NDArray[np.intp]
) -> bool:
    """Tell a subject by its name, or by rows that share an environment and a target."""
    codes, uniques = pd.factorize(values, use_na_sentinel=False)
    sizes = np.bincount(codes)
    if np.sum(sizes > 1) < _LEAST_SUBJECTS or len(sizes) > len(codes) / 1.2:
        return False
    if _NAMED_AS_ID.search(name) or _NAMED_AS_SUBJECT.search(name):
        return not _match(codes, sites)
    if len(sizes) < 5 * (sites.max() + 1) or not _is_like_an_id(name, uniques, 1):
        return False
    order = np.argsort(codes, kind="stable")
    first, second = (p[np.diff(codes[order]) == 0] for p in (order[:-1], order[1:]))
    same_site = np.sum((np.bincount(sites) / len(sites)) ** 2)
    if np.mean(sites[first] != sites[second]) >= (1 - same_site) / 20:
        return False
    within = Sites.of(sites).centre(averaged_columns(y))
    return bool(np.vdot(within[first], within[second]) > np.sum(within[first] ** 2) / 3)


def _judge(
    name: str, values: NDArray[Any], y: Any, environments: Any, share: float
) -> Suspect | None:
    """Say what is wrong with a column, from that share of its rows."""
    codes, uniques = pd.factorize(values)
    n_known = np.sum(is_known := codes >= 0)
    if y is not None and (gaps := _telling_gaps(codes, y, environments)):
        return gaps
    if n_known < _MIN_ROWS or len(uniques) < 2:
        return None
    if y is not None and (copy := _copy(values[is_known], y[is_known])):
        return copy
    if environments is not None and _match(codes[is_known], environments[is_known]):
        return Suspect(_SITE, False)
    is_unique = len(uniques) == n_known > 0.9 * len(values)
    if is_unique and _is_like_an_id(name, uniques, share):
        return Suspect(_ID, True)
    return None


def _telling_gaps(
    codes: NDArray[np.intp], y: NDArray[Any], sites: Any
) -> Suspect | None:
    """Find a column that is filled, or empty, for one outcome alone."""
    if sites is not None:  # one that has a single outcome shows nothing
        is_mixed = pd.Series(y).groupby(sites).transform("nunique").to_numpy() > 1
        codes, y = codes[is_mixed], y[is_mixed]
    is_known, counts = codes >= 0, np.bincount(codes + 1)
    cases = {"has values": is_known, "is empty": ~is_known}
    if (
        len(counts) > _MIN_ROWS and counts.max() > len(codes) / 2
    ):  # 0 may stand for none
        cases["varies"] = is_known & (codes + 1 != counts.argmax())
    for verb, rows in cases.items():
        if rows.all() or not rows.any():
            continue
        seen, n = pd.unique(y[rows]), rows.sum()
        if len(seen) == 1:
            is_like, where = y == seen[0], printable(seen[0])
        elif y.dtype.kind == "f" and len(seen) > 2:
            low, high = seen.min(), seen.max()
            is_like, where = (y >= low) & (y <= high), f"{low:.4g} to {high:.4g}"
        else:
            continue
        is_beyond_chance = n * np.log(is_like.mean()) < np.log(_GAP_RISK)
        if is_beyond_chance and n >= is_like.sum() * (0.2 if len(seen) == 1 else 0.9):
            is_exact = len(seen) == 1 and n == is_like.sum()
            return Suspect(_GAPS.format(verb, where), bool(is_exact))
    return None


def _copy(values: NDArray[Any], y: NDArray[Any]) -> Suspect | None:
    """Find the target under other labels, in another unit or on another scale."""
    codes = pd.factorize(values)[0]
    # Where rows are repeated, any two measurements give each other.
    is_measured = y.dtype.kind in "iuf" and len(pd.unique(y)) > _MIN_ROWS
    if _match(codes, pd.factorize(y)[0]) and not is_measured:
        # A few rare events could coincide with a rare value by chance.
        n_rare = len(codes) - np.bincount(codes).max()
        return Suspect(_COPY, bool(n_rare >= _MIN_RARE_ROWS))
    if y.dtype.kind not in "iuf" or values.dtype.kind not in "iuf":
        return None
    is_finite = np.isfinite(values) & np.isfinite(y)
    ranks, of_y = rankdata(values[is_finite]), rankdata(y[is_finite])
    if len(ranks) < _MIN_ROWS or not (np.ptp(ranks) and np.ptp(of_y)):
        return None
    if abs(correlation := np.corrcoef(ranks, of_y)[0, 1]) <= 0.9999:
        return None
    # Yesterday's price comes as close, but only a copy keeps the order of all rows.
    of_y *= np.sign(correlation)
    if np.all(np.diff(of_y[np.lexsort([of_y, ranks])]) >= 0):
        return Suspect(_COPY, True)
    return Suspect(_NEAR_COPY, False)


def _match(a: NDArray[np.intp], b: NDArray[np.intp]) -> bool:
    """Tell whether each of two labellings gives the other."""
    n = len(pd.unique(a))
    if n > len(a) / 3:
        return False
    return n == len(pd.unique(b)) == len(pd.unique(a * (b.max() + 1) + b))


def _is_like_an_id(name: str, values: NDArray[Any], share: float) -> bool:
    if values.dtype == object:
        return bool(_NAMED_AS_ID.search(name)) or not any(" " in str(v) for v in values)
    if values.dtype.kind == "M" or np.any(values != np.round(values)):
        return False
    # Measurements would have collided in so narrow a range.
    is_dense = np.ptp(values.astype(np.float64)) * share < 3 * len(values)
    return bool(is_dense or _NAMED_AS_ID.search(name))
