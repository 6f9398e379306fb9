"""How the data shifts, and in which columns an environment is unlike the others."""

import warnings
from collections.abc import Iterator
from itertools import groupby, islice
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse, stats

from ..._core._checks import MatrixLike, is_missing
from ..._core._columns import as_numbers, raw_columns
from ..._core._sklearn import take_rows
from ..._reporting._page import Table
from ...exceptions import EnvironmentWarning
from ...metrics._calibration import ByEnvironment
from ...model_selection._held_out import Dataset
from ...shortcuts._report import ShortcutReport, describe
from ...shortcuts._survey import Survey
from .._describe import ShiftDescription, describe_shift
from .._labels import LabelSummary

_Floats = NDArray[np.float64]
# By environment: the share of its rows that have the problem, and its p-value.
_Problem = tuple[str, _Floats, _Floats]

_NOTABLE_SHARE, _NOTABLE_MISSING = 0.05, 0.2
_MOST_COLUMNS, _MOST_NAMED = 1000, 10
_SHIFT_CELLS, _SHIFT_ENVIRONMENTS = 600_000, 300


def describe_sample(data: Dataset, labels: LabelSummary, seed: int) -> ShiftDescription:
    """Describe the shift; in a large table, on a sample, to keep it quick."""
    n_rows = np.clip(_SHIFT_CELLS // np.shape(data.X)[1], 5000, 50_000)
    parts = [data.X, data.y, data.groups]
    if is_large := len(data.y) > n_rows or len(labels.sizes) > _SHIFT_ENVIRONMENTS:
        rows = labels.sample(n_rows, _SHIFT_ENVIRONMENTS, np.random.RandomState(seed))
        parts = [take_rows(part, np.sort(rows)) for part in parts]
    task = "regression" if labels.is_continuous else "classification"
    shift = describe_shift(*parts, task=task, random_state=seed)
    if is_large:
        shift.findings[0] = f"This describes a sample: {shift.findings[0]}"
    return shift


def search_sample(data: Dataset, classes: Any, seed: int) -> ShortcutReport:
    """Search for shortcuts in a sample of the same size."""
    y = data.y if classes is None else np.searchsorted(classes, data.y)
    rng = np.random.RandomState(seed)
    with warnings.catch_warnings(action="ignore", category=EnvironmentWarning):
        return describe(
            Survey(data.X, y, classes, data.groups, "validate", rng, _SHIFT_CELLS)
        )


def unlike_columns(X: MatrixLike, labels: LabelSummary) -> Table:
    """List what a model would meet in each environment, and in none of the others."""
    each, rows = ByEnvironment(labels.index), []
    risk = 0.01 / (len(each.sizes) * min(_MOST_COLUMNS, np.shape(X)[1]))
    for name, raw in _columns(X):
        for problem, shares, p in _problems(raw, each):
            is_named = (shares >= _NOTABLE_SHARE) & (p < risk) & (labels.weights > 0)
            rows += [(i, -shares[i], name, problem) for i in np.flatnonzero(is_named)]
    return [
        {
            "environment": labels.environments[i],
            "column": name,
            "problem": problem,
            "share": float(-share),
        }
        for i, found in groupby(sorted(rows), key=lambda row: row[0])
        for _, share, name, problem in islice(found, _MOST_NAMED)
    ]


def _columns(X: MatrixLike) -> Iterator[tuple[str, NDArray[Any]]]:
    if sparse.issparse(X):
        X = sparse.csc_array(X)
        for j in np.argsort(-np.diff(X.indptr), kind="stable")[:_MOST_COLUMNS]:
            yield f"x{j}", X[:, [j]].toarray().ravel()
    else:
        yield from islice(raw_columns(X), _MOST_COLUMNS)


def _problems(raw: NDArray[Any], each: ByEnvironment) -> Iterator[_Problem]:
    numbers = as_numbers(raw)[0]
    gaps = is_missing(raw if numbers is None else numbers)
    if gaps.any():
        count, sizes = each.sum(gaps), each.sizes
        elsewhere = (count.sum() - count) / (len(raw) - sizes)
        shares = count / sizes
        p = stats.binom.sf(count - 1, sizes, gaps.mean())
        yield "missing", shares * (shares - elsewhere > _NOTABLE_MISSING), p
    if gaps.all():
        return
    # The chance that a row lies in this environment, if it has nothing to do with it.
    chance = each.sum(~gaps) / np.sum(~gaps)
    if numbers is None:
        codes = pd.factorize(raw[~gaps].astype(str))[0]
        first, last = ByEnvironment(codes).range(each.index[~gaps].astype(float))
        # A level that is seen once, as ids and free text are, must lie somewhere.
        sizes, homes = np.bincount(codes), first.astype(np.intp)
        is_own = (first == last) & (sizes > 2)
        shares = np.bincount(homes, is_own * sizes, len(chance)) / each.sizes
        repeats = np.bincount(homes, is_own * (sizes - 1), len(chance))
        yield "an unseen category", shares, len(sizes) * chance**repeats
        return
    low, high = each.range(numbers)
    for side, sign, ends in [("below", -1, -low), ("above", 1, high)]:
        # Only the environment that reaches furthest can pass all the others.
        runner_up = np.partition(ends, -2)[-2]
        count = each.sum(sign * numbers > runner_up)
        yield f"{side} the others' range", count / each.sizes, chance**count
