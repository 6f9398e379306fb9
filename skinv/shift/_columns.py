"""In which columns an environment is unlike the others: gaps, range and categories."""

import warnings
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse, stats

from .._core._checks import is_missing
from .._core._columns import fullest_columns
from .._core._sites import Sites
from .._core._types import Floats, Mask, MatrixLike
from .._reporting._page import Table
from ..exceptions import ColumnWarning
from ..preprocessing import read_table
from ..preprocessing._diagnostics import Diagnostic
from ._levels import level_differences

# By environment: the share of its rows that have the problem, and its p-value.
_Problem = tuple[str, Floats, Floats]

_RISK, _NOTABLE_SHARE, _NOTABLE_MISSING = 0.01, 0.05, 0.2
_MOST_COLUMNS, _MOST_NAMED = 1000, 10


@dataclass
class ColumnComparison:
    """`missing` has a row for each column with gaps, and `uneven` those that differ.

    `unlike` lists what a model would meet in one environment and in none of the others.
    `gap_shares` is each environment's share of empty cells, and `doubts` tells what
    was assumed in reading them.
    """

    missing: Table
    uneven: Table
    unlike: Table
    gap_shares: Floats
    doubts: list[Diagnostic]

    @classmethod
    def of(cls, X: MatrixLike, sites: Sites) -> Self:
        columns, doubts = _read(X)
        risk, missing, unlike = _RISK / len(columns), [], []
        gap_shares, firsts = np.zeros(len(sites)), sites.first_of_subjects
        subjects = sites.take(firsts)
        for i, (name, values) in enumerate(columns.items()):
            difference = 0
            if (gaps := is_missing(values)).any():
                difference = level_differences(1.0 * gaps[:, None], sites, risk)[0]
                missing.append((difference, _gap_row(name, gaps, sites)))
                gap_shares += sites.mean(gaps) / max(len(columns), *np.shape(X)[1:2])
            asked = difference > _NOTABLE_MISSING, i < _MOST_COLUMNS
            problems = tested = _problems(values, gaps, sites, *asked)
            if sites.clusters is not None:  # a subject's further rows prove no more
                tested = _problems(values[firsts], gaps[firsts], subjects, *asked)
            for (problem, shares, _), (*_, p) in zip(problems, tested, strict=False):
                is_named = (shares >= _NOTABLE_SHARE) & (p < risk / len(sites))
                places = np.flatnonzero(is_named & sites.is_counted)
                unlike += [(j, -shares[j], name, problem) for j in places]
        missing.sort(key=lambda pair: (-pair[0], pair[1]["least"] - pair[1]["most"]))
        return cls(
            [row for _, row in missing],
            [row for difference, row in missing if difference > _NOTABLE_MISSING],
            [
                {
                    "environment": sites.keys[j],
                    "column": name,
                    "problem": problem,
                    "share": float(-share),
                }
                for j, found in groupby(sorted(unlike), key=lambda row: row[0])
                for _, share, name, problem in islice(found, _MOST_NAMED)
            ],
            gap_shares,
            doubts,
        )


def warn_of(doubts: list[Diagnostic]) -> None:
    for doubt in filter(lambda doubt: doubt.warning, doubts):
        message = f"{doubt.finding}. If that is wrong, convert the column."
        warnings.warn(message, ColumnWarning, stacklevel=4)


def known_rows(X: MatrixLike, places: Collection[int]) -> Iterator[tuple[int, Mask]]:
    """Mark the rows that have a value, in those of these columns where only some do."""
    if sparse.issparse(X):
        return
    for i, values in enumerate(_read(X)[0].values()):
        if i in places and 0 < (gaps := is_missing(values)).sum() < len(gaps):
            yield i, ~gaps


def _read(X: MatrixLike) -> tuple[dict[str, NDArray[Any]], list[Diagnostic]]:
    """Return the columns as floats or categories, and any doubts about them."""
    if sparse.issparse(X):
        X = sparse.csc_array(X, dtype=np.float64)
        fullest = fullest_columns(X, _MOST_COLUMNS)
        chosen = np.union1d(fullest, np.flatnonzero(~np.isfinite(X.sum(axis=0))))
        values = X[:, chosen].toarray(order="F")
        values[np.isinf(values)] = np.nan
        return {f"x{j}": v for j, v in zip(chosen, values.T, strict=True)}, []
    columns, notes = read_table(X)
    for name, values in columns.items():
        if values.dtype.kind == "M":
            columns[name] = np.where(
                np.isnat(values), np.nan, values.astype(np.float64)
            )
    return columns, [note for note in notes if note.warning]


def _gap_row(name: str, gaps: Mask, sites: Sites) -> dict[str, Any]:
    shares = sites.mean(gaps)
    least, most = sites.extremes(shares)
    return {
        "feature": name,
        "overall": float(gaps.mean()),
        "least": float(shares[least]),
        "most": float(shares[most]),
        "most in": sites.keys[most],
    }


def _problems(
    values: NDArray[Any],
    gaps: Mask,
    sites: Sites,
    of_gaps: bool,
    of_values: bool,
) -> list[_Problem]:
    found = [_gap_problem(gaps, sites)] if of_gaps else []
    if of_values and not gaps.all():
        found += _value_problems(values, gaps, sites)
    return found


def _gap_problem(gaps: Mask, sites: Sites) -> _Problem:
    count, sizes = sites.sum(gaps), sites.sizes
    shares, elsewhere = count / sizes, (count.sum() - count) / (len(gaps) - sizes)
    p_values = stats.binom.sf(count - 1, sizes, gaps.mean())
    return (
        "missing",
        np.where(shares - elsewhere > _NOTABLE_MISSING, shares, 0),
        p_values,
    )


def _value_problems(
    values: NDArray[Any], gaps: Mask, sites: Sites
) -> Iterator[_Problem]:
    # The chance that a row lies in this environment, if it has nothing to do with it.
    chance = sites.sum(~gaps) / np.sum(~gaps)
    if values.dtype == object:
        levels = Sites.of(pd.factorize(values[~gaps].astype(str))[0])
        first, last = levels.range(sites.index[~gaps].astype(float))
        # A level that is seen once, as ids and free text are, must lie somewhere.
        sizes, homes = levels.sizes, first.astype(np.intp)
        is_own = (first == last) & (sizes > 2)
        shares = np.bincount(homes, is_own * sizes, len(sites)) / sites.sizes
        repeats = np.bincount(homes, is_own * (sizes - 1), len(sites))
        yield "an unseen category", shares, len(sizes) * chance**repeats
        return
    low, high = sites.range(values)
    for side, sign, ends in [("below", -1, -low), ("above", 1, high)]:
        # Only the environment that reaches furthest can pass all the others.
        runner_up = np.partition(ends, -2)[-2]
        count = sites.sum(sign * values > runner_up)
        yield f"{side} the others' range", count / sites.sizes, chance**count
