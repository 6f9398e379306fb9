"""Notice columns that would mislead a model."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import rankdata

from .._core._columns import fields_of
from .._core._text import printable
from .._core._types import Indices
from ._cells import Columns
from ._identifiers import (
    follows_subjects,
    is_like_an_id,
    is_prose,
    labelling_columns,
    match,
    may_name_subjects,
    names_subjects,
)

_SAMPLE_CELLS, _MIN_ROWS, _MIN_RARE_ROWS = 2_000_000, 30, 5
_GAP_RISK = 1e-10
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


def sample_rows(n_rows: int, n_columns: int) -> Indices:
    rows = np.random.default_rng(0).permutation(n_rows)
    return np.sort(rows[: max(5000, _SAMPLE_CELLS // n_columns)])


def find_suspects(
    columns: Columns,
    y: NDArray[Any] | None = None,
    environments: Indices | None = None,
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
    """Find the columns that follow the `subjects`, or else those that may be some."""
    found = {}
    for name, values in labelling_columns(columns).items():
        if subjects is not None:
            if follows_subjects(name, values, subjects):
                found[name] = Suspect(_SUBJECT, True)
        elif names_subjects(name, values, sites) and not is_prose(values):
            found[name] = Suspect(_REPEATS, True)
        elif y is not None and may_name_subjects(name, values, y, sites):
            found[name] = Suspect(_REPEATS, False)
    return found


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
    if environments is not None and match(codes[is_known], environments[is_known]):
        return Suspect(_SITE, False)
    is_unique = len(uniques) == n_known > 0.9 * len(values)
    if is_unique and is_like_an_id(name, uniques, share):
        return Suspect(_ID, True)
    return None


def _telling_gaps(codes: Indices, y: NDArray[Any], sites: Any) -> Suspect | None:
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
    if match(codes, pd.factorize(y)[0]) and not is_measured:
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
