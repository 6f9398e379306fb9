"""Screen a table for columns that would mislead a model.

There are two sorts. A *target leak* is a column that gives the outcome away, since it
copies the target or was recorded after it. An *identifier* names the row, the subject
or the environment, and so says nothing about new data. The table encoder warns of both
sorts, the automatic estimators drop the certain cases, and `validate` reports them.
"""

from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.stats import rankdata

from .._core._columns import fields_of
from .._core._text import printable
from .._core._types import Indices, Mask
from ._cells import Columns
from ._identifiers import (
    is_one_to_one,
    is_prose,
    is_subject_id,
    looks_like_id,
    matches_subjects,
    may_be_subject_id,
    possible_id_columns,
)

# To save time, a table with more cells than this is screened on a sample of its rows.
_SAMPLE_CELLS = 2_000_000
_LEAST_SAMPLE_ROWS = 5000  # the sample of a very wide table still has this many rows

# The values below are round numbers. The figures in the comments show what happened
# when each rule was removed. They were measured on the benchmarks' 29 real tables,
# whose 724 columns have no known leak.

# A column needs this many values to be flagged as a copy or a row's id. Fewer values
# can match the target, or count upwards, by chance: 11 of 782 columns did so in samples
# of 6 rows, and 4 did in samples of 10 rows.
_LEAST_ROWS = 30
# A pattern of missing values is flagged only if its p-value is below this. Without this
# test, 10 of the real columns were flagged.
_MOST_CHANCE = 1e-10
# Suppose that a column is filled only where a numeric target lies in some range. It is
# flagged only if it is filled in this share of the rows in that range, because any few
# rows span some range. Without this rule, 14 of the real columns were flagged.
_LEAST_SHARE_OF_RANGE = 0.9
# A column with more distinct values than this is treated as a measurement, and not as
# classes. Without the distinction, a yes-or-no symptom that occurs in only one class
# was flagged in 16 of 16 tables. Also, 3 of 282 columns were mistaken for a copy of the
# target when the rows were repeated.
_MOST_CLASSES = 30
# A column whose Spearman correlation with the target exceeds this is a near copy. This
# finds a copy with 0.2% noise in 14 of 20 tables, whereas the test for an exact copy
# finds it in only one table. It flags no real column.
_NEAR_COPY_CORRELATION = 0.9999
# A row's id is filled in more than this share of the rows. In an emptier column, having
# a value at all may predict the target. Without this rule, a column with a code in a
# tenth of the rows was dropped in 28 of 29 tables.
_LEAST_FILLED_ID = 0.9


class Flaw(Enum):
    """What is wrong with a column. `_REASONS` spells each one out."""

    COPY = auto()
    NEAR_COPY = auto()
    RECORDED_AFTER_OUTCOME = auto()
    ENVIRONMENT_ID = auto()
    ROW_ID = auto()
    SUBJECT_ID = auto()  # it repeats the `subjects` that the user gave
    UNDECLARED_SUBJECT_ID = auto()  # it seems to name subjects, but the user gave none


_LEAKS = {Flaw.COPY, Flaw.NEAR_COPY, Flaw.RECORDED_AFTER_OUTCOME}
_REASONS = {
    Flaw.COPY: "copies the target, so every score will flatter the model",
    Flaw.NEAR_COPY: "all but copies the target, so every score may flatter the model",
    Flaw.RECORDED_AFTER_OUTCOME: (
        "{detail}, so it may have been recorded after the outcome"
    ),
    Flaw.ENVIRONMENT_ID: (
        "only names the environment, so a new one will have a value never seen"
    ),
    Flaw.ROW_ID: "looks like an id, which says nothing of a new row",
    Flaw.SUBJECT_ID: "only names the subject, which says nothing of a new one",
    Flaw.UNDECLARED_SUBJECT_ID: (
        "looks like the id of a subject who has several rows; if it is, pass it as "
        "subjects (or --subjects), or every interval will be too narrow"
    ),
}


class Flag(NamedTuple):
    """The finding about one flagged column."""

    flaw: Flaw
    is_certain: bool  # sure enough to drop the column without asking
    detail: str = ""  # fills the field {detail} in the flaw's entry of `_REASONS`

    @property
    def reason(self) -> str:
        """The part of a sentence that follows the column's name."""
        return _REASONS[self.flaw].format(detail=self.detail)

    @property
    def leaks(self) -> bool:
        """Whether the column is a target leak, rather than an identifier."""
        return self.flaw in _LEAKS

    @property
    def advice(self) -> str:
        """A sentence to append to the reason, or "" if the reason includes advice."""
        if self.flaw is Flaw.UNDECLARED_SUBJECT_ID:
            return ""
        return " Drop that column."


def sample_rows(n_rows: int, n_columns: int) -> Indices:
    """Return all rows of a small table, and always the same sample of a large one."""
    n_sampled = max(_LEAST_SAMPLE_ROWS, _SAMPLE_CELLS // n_columns)
    rows = np.random.default_rng(0).permutation(n_rows)
    return np.sort(rows[:n_sampled])


def screen_columns(
    columns: Columns,
    y: NDArray[Any] | None = None,
    environments: Indices | None = None,
    subjects: ArrayLike | None = None,
) -> dict[str, Flag]:
    """Return what is wrong with each flagged column, by name.

    The `columns` are parsed already, and `subjects` is as the user gave it. The checks
    that need y or the `environments` are skipped without them.
    """
    # A sample would lose most of a subject's repeats, so this check uses all rows.
    found = _find_subject_ids(columns, y, environments, subjects)

    n_rows = len(next(iter(columns.values())))
    rows = sample_rows(n_rows, len(columns))
    sampled_share = len(rows) / n_rows
    if environments is not None:
        environments = environments[rows]
    # A time to an event has two fields, and a column may copy either.
    targets = [None] if y is None else fields_of(y[rows])
    for target in targets:
        for name, values in columns.items():
            flag = _screen(name, values[rows], target, environments, sampled_share)
            if flag is not None:
                found[name] = flag

    n_certain = sum(flag.is_certain for flag in found.values())
    if n_certain == len(columns):  # dropping them would leave nothing to learn from
        return {name: each._replace(is_certain=False) for name, each in found.items()}
    return found


def _find_subject_ids(
    columns: Columns,
    y: NDArray[Any] | None,
    environments: Indices | None,
    subjects: ArrayLike | None,
) -> dict[str, Flag]:
    """Flag the columns that name subjects.

    If the user gave `subjects`, these are the columns that repeat them. Otherwise they
    are the columns whose name or pattern suggests a subject's id.
    """
    found = {}
    for name, values in possible_id_columns(columns).items():
        if subjects is not None:
            if matches_subjects(name, values, subjects):
                found[name] = Flag(Flaw.SUBJECT_ID, is_certain=True)
        elif is_subject_id(name, values, environments) and not is_prose(values):
            found[name] = Flag(Flaw.UNDECLARED_SUBJECT_ID, is_certain=True)
        elif y is not None and may_be_subject_id(name, values, y, environments):
            found[name] = Flag(Flaw.UNDECLARED_SUBJECT_ID, is_certain=False)
    return found


def _screen(
    name: str,
    values: NDArray[Any],
    y: NDArray[Any] | None,
    environments: Indices | None,
    sampled_share: float,
) -> Flag | None:
    """Return a flag for the first flaw that is found in one column, or None.

    The arrays may hold only a sample, which has `sampled_share` of the table's rows.
    """
    codes, distinct = pd.factorize(values)
    if y is not None:
        flag = _recorded_after_outcome(codes, y, environments)
        if flag is not None:
            return flag

    is_present = codes >= 0
    n_present = is_present.sum()
    if n_present < _LEAST_ROWS or len(distinct) < 2:
        return None
    if y is not None:
        flag = _relabelled_copy(codes[is_present], y[is_present])
        if flag is None:
            flag = _monotone_copy(values[is_present], y[is_present])
        if flag is not None:
            return flag
    if environments is not None and is_one_to_one(
        codes[is_present], environments[is_present]
    ):
        return Flag(Flaw.ENVIRONMENT_ID, is_certain=False)
    is_filled = n_present > _LEAST_FILLED_ID * len(values)
    is_unique = len(distinct) == n_present
    if is_filled and is_unique and looks_like_id(name, distinct, sampled_share):
        return Flag(Flaw.ROW_ID, is_certain=True)
    return None


def _recorded_after_outcome(
    codes: Indices, y: NDArray[Any], environments: Indices | None
) -> Flag | None:
    """Find a column that is filled, or empty, for one outcome alone.

    A date of death is an example. `codes` numbers its values, with -1 for missing.
    """
    if environments is not None:
        # Environments with a single outcome are left out. Otherwise, any column that
        # only such an environment records, or lacks, would be flagged.
        n_outcomes = pd.Series(y).groupby(environments).transform("nunique")
        has_several = n_outcomes.to_numpy() > 1
        codes = codes[has_several]
        y = y[has_several]

    is_present = codes >= 0
    patterns = [("has values", is_present), ("is empty", ~is_present)]
    # If most rows of a measurement have one value, such as 0, that value may stand for
    # "not recorded". The rows with any other value are then a third pattern.
    counts = np.bincount(codes + 1)  # shifted, so that missing values are counted at 0
    if len(counts) > _MOST_CLASSES and counts.max() > len(codes) / 2:
        commonest = counts.argmax() - 1
        patterns.append(("varies", is_present & (codes != commonest)))

    for verb, has_pattern in patterns:
        flag = _confined_to_outcome(has_pattern, y, verb)
        if flag is not None:
            return flag
    return None


def _confined_to_outcome(has_pattern: Mask, y: NDArray[Any], verb: str) -> Flag | None:
    """Flag a pattern whose rows all have one class of y, or lie in one range of y.

    `has_pattern` marks the rows, such as those in which the column is filled. `verb`
    describes the pattern in the message, such as "has values".
    """
    if has_pattern.all() or not has_pattern.any():
        return None
    n_rows = has_pattern.sum()
    seen = pd.unique(y[has_pattern])
    if len(seen) == 1:
        has_outcome = y == seen[0]
        outcome = printable(seen[0])
    elif y.dtype.kind == "f" and len(seen) > 2:
        has_outcome = (y >= seen.min()) & (y <= seen.max())
        outcome = f"{seen.min():.4g} to {seen.max():.4g}"
        if n_rows < _LEAST_SHARE_OF_RANGE * has_outcome.sum():
            return None
    else:
        return None

    # The chance that so many rows, drawn at random, would all have that outcome.
    log_chance = n_rows * np.log(has_outcome.mean())
    if log_chance >= np.log(_MOST_CHANCE):
        return None
    is_copy = len(seen) == 1 and n_rows == has_outcome.sum()
    detail = f"{verb} only where the target is {outcome}"
    return Flag(Flaw.RECORDED_AFTER_OUTCOME, bool(is_copy), detail)


def _relabelled_copy(codes: Indices, y: NDArray[Any]) -> Flag | None:
    """Flag a column that holds the target's classes under other names."""
    # A continuous target is skipped. In a table with repeated rows, it would be
    # one-to-one with any other measurement.
    is_measurement = y.dtype.kind in "iuf" and len(pd.unique(y)) > _MOST_CLASSES
    if is_measurement or not is_one_to_one(codes, pd.factorize(y)[0]):
        return None
    return Flag(Flaw.COPY, is_certain=True)


def _monotone_copy(values: NDArray[Any], y: NDArray[Any]) -> Flag | None:
    """Find the target in another unit or on another scale, by Spearman's rho."""
    if y.dtype.kind not in "iuf" or values.dtype.kind not in "iuf":
        return None
    is_finite = np.isfinite(values) & np.isfinite(y)
    value_ranks = rankdata(values[is_finite])
    target_ranks = rankdata(y[is_finite])
    if len(value_ranks) < _LEAST_ROWS:
        return None
    if np.ptp(value_ranks) == 0 or np.ptp(target_ranks) == 0:
        return None
    correlation = np.corrcoef(value_ranks, target_ranks)[0, 1]
    if abs(correlation) <= _NEAR_COPY_CORRELATION:
        return None

    # A fair predictor, such as yesterday's price, can correlate this highly too. But
    # only a copy puts all rows in the target's order. Rounding may tie some of a copy's
    # values, so ties are broken by the target.
    target_ranks *= np.sign(correlation)
    order = np.lexsort([target_ranks, value_ranks])
    if np.all(np.diff(target_ranks[order]) >= 0):
        return Flag(Flaw.COPY, is_certain=True)
    return Flag(Flaw.NEAR_COPY, is_certain=False)
