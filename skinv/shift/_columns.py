"""Compare the raw columns between environments: missing values, ranges and categories.

For `describe_shift` and `validate`, this answers two questions. Does the share of
missing values depend on the environment? And does an environment hold values that no
other has, so that a model trained on the others would have to extrapolate there?

`Sites` groups the rows by environment. Its `sum`, `mean` and `range` give one value for
each environment, and its `keys` are the environments' names.
"""

import warnings
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse, stats

from .._core._checks import is_missing
from .._core._columns import fullest_columns
from .._core._sites import Sites
from .._core._types import Floats, Mask, MatrixLike
from .._reporting._report import Table
from ..exceptions import ColumnWarning
from ..preprocessing import read_table
from ..preprocessing._cells import Columns
from ..preprocessing._diagnostics import Diagnostic
from ._label_shift import level_differences

# The significance level, which a Bonferroni correction shares out among the columns.
_ALPHA = 0.01
# A significant problem is reported only if it affects this share of an environment's
# rows, and shares of missing values only if they differ by this much. Both are round
# numbers, below which a finding is not worth a reader's time.
_MIN_SHARE = 0.05
_MIN_MISSING_DIFFERENCE = 0.2
# To save time, any further columns are checked only for missing values.
_MAX_COLUMNS = 1000
# This keeps the table short.
_MAX_PROBLEMS_PER_ENVIRONMENT = 10


class _Problem(NamedTuple):
    """One way in which a column may be unusual. An array has a value for each site."""

    description: str
    shares: Floats  # of the rows that have the problem
    p_values: Floats


@dataclass
class ColumnComparison:
    """How the columns differ between environments.

    Attributes
    ----------
    missing : list of dict
        A row for each column that has missing values, the most uneven first. Its keys
        are "feature", the shares "overall", "least" and "most", and "most in", which
        names the environment with the largest share.
    unevenly_missing : list of dict
        The rows of `missing` whose share of missing values depends on the environment.
    unlike : list of dict
        A row for each way in which a column of one environment is unlike the others.
        Its keys are "environment", "column", "problem" and "share".
    missing_shares : ndarray of shape (n_environments,)
        Each environment's share of missing cells.
    diagnostics : list of Diagnostic
        Notes on what had to be assumed in reading the cells, such as a date's format.
    """

    missing: Table
    unevenly_missing: Table
    unlike: Table
    missing_shares: Floats
    diagnostics: list[Diagnostic]

    @classmethod
    def of(cls, X: MatrixLike, sites: Sites) -> Self:
        """Read the raw columns of X, and compare each between the environments."""
        columns, diagnostics = _read_columns(X)
        # Of a sparse matrix, only some columns have been read.
        n_columns = X.shape[1] if sparse.issparse(X) else len(columns)
        alpha = _ALPHA / len(columns)

        missing: Table = []
        differences = {}  # by column: the range of the shares of missing values
        missing_shares = np.zeros(len(sites))
        problems = {}
        for i, (name, values) in enumerate(columns.items()):
            is_gap = is_missing(values)
            differences[name] = 0
            if is_gap.any():
                indicator = is_gap[:, None].astype(np.float64)
                # This is the range of the shares, or 0 if chance explains it.
                differences[name] = level_differences(indicator, sites, alpha)[0]
                missing.append(_missing_row(name, is_gap, sites))
                missing_shares += sites.mean(is_gap) / n_columns
            problems[name] = _find_problems(
                values,
                is_gap,
                sites,
                check_missing=differences[name] > _MIN_MISSING_DIFFERENCE,
                check_values=i < _MAX_COLUMNS,
            )

        # Sort by the significant difference. Python's sort is stable, so ties keep the
        # order of the first sort, which is by the observed difference.
        missing.sort(key=lambda row: row["least"] - row["most"])
        missing.sort(key=lambda row: -differences[row["feature"]])
        unevenly_missing = [
            row
            for row in missing
            if differences[row["feature"]] > _MIN_MISSING_DIFFERENCE
        ]
        unlike = _problem_table(problems, sites, alpha)
        return cls(missing, unevenly_missing, unlike, missing_shares, diagnostics)


def warn_of_diagnostics(diagnostics: list[Diagnostic]) -> None:
    """Warn of what was assumed in reading the cells, unless it is ordinary."""
    for diagnostic in diagnostics:
        if diagnostic.warning:
            message = f"{diagnostic.finding}. If that is wrong, convert the column."
            warnings.warn(message, ColumnWarning, stacklevel=4)


def observed_rows(
    X: MatrixLike, positions: Collection[int]
) -> Iterator[tuple[int, Mask]]:
    """Yield the position of a column, and a mask of its rows that have a value.

    This covers the columns at `positions` that are partly, but not wholly, missing.
    """
    if sparse.issparse(X):
        return
    columns, _ = _read_columns(X)
    for i, values in enumerate(columns.values()):
        if i not in positions:
            continue
        is_observed = ~is_missing(values)
        if is_observed.any() and not is_observed.all():
            yield i, is_observed


def _read_columns(X: MatrixLike) -> tuple[Columns, list[Diagnostic]]:
    """Return the columns as floats or categories, and what was assumed about them."""
    if sparse.issparse(X):
        # To save memory, only the columns with the fewest zeros are made dense, and the
        # columns with a missing value.
        X = sparse.csc_array(X, dtype=np.float64)
        incomplete = np.flatnonzero(~np.isfinite(X.sum(axis=0)))
        chosen = np.union1d(fullest_columns(X, _MAX_COLUMNS), incomplete)
        dense = X[:, chosen].toarray(order="F")
        dense[np.isinf(dense)] = np.nan
        return {f"x{j}": v for j, v in zip(chosen, dense.T, strict=True)}, []
    columns, diagnostics = read_table(X)
    for name, values in columns.items():
        if values.dtype.kind == "M":  # dates
            as_numbers = values.astype(np.float64)
            columns[name] = np.where(np.isnat(values), np.nan, as_numbers)
    return columns, [each for each in diagnostics if each.warning]


def _missing_row(name: str, is_gap: Mask, sites: Sites) -> dict[str, Any]:
    """Return one column's row of the table `ColumnComparison.missing`."""
    shares = sites.mean(is_gap)
    least, most = sites.extremes(shares)
    return {
        "feature": name,
        "overall": float(is_gap.mean()),
        "least": float(shares[least]),
        "most": float(shares[most]),
        "most in": sites.keys[most],
    }


def _problem_table(
    problems: dict[str, list[_Problem]], sites: Sites, alpha: float
) -> Table:
    """List each environment's significant problems, the most widespread first."""
    by_environment = defaultdict(list)
    for name, own_problems in problems.items():
        for description, shares, p_values in own_problems:
            is_notable = (shares >= _MIN_SHARE) & (p_values < alpha / len(sites))
            for i in np.flatnonzero(is_notable & sites.is_counted):
                row = {
                    "environment": sites.keys[i],
                    "column": name,
                    "problem": description,
                    "share": float(shares[i]),
                }
                by_environment[i].append(row)
    table = []
    for i in sorted(by_environment):
        rows = sorted(by_environment[i], key=lambda row: (-row["share"], row["column"]))
        table += rows[:_MAX_PROBLEMS_PER_ENVIRONMENT]
    return table


def _find_problems(
    values: NDArray[Any],
    is_gap: Mask,
    sites: Sites,
    *,
    check_missing: bool,
    check_values: bool,
) -> list[_Problem]:
    """Test one column for each problem that its type can have."""

    def test(values: NDArray[Any], is_gap: Mask, sites: Sites) -> list[_Problem]:
        problems = []
        if check_missing:
            problems.append(_excess_missing(is_gap, sites))
        if not check_values or is_gap.all():
            return problems
        # The chance that a value lies in each environment, if they are all alike.
        chances = sites.sum(~is_gap) / np.sum(~is_gap)
        if values.dtype == object:
            return [*problems, _unseen_categories(values, is_gap, sites, chances)]
        return problems + _out_of_range(values, sites, chances)

    in_all_rows = test(values, is_gap, sites)
    if sites.clusters is None:  # no subjects are named, so every row is independent
        return in_all_rows
    # The rows of one subject are not independent, so the p-values are computed from the
    # first row of each subject. The shares still describe all rows.
    firsts = sites.first_of_subjects
    in_first_rows = test(values[firsts], is_gap[firsts], sites.take(firsts))
    return [
        problem._replace(p_values=tested.p_values)
        for problem, tested in zip(in_all_rows, in_first_rows, strict=False)
    ]


def _excess_missing(is_gap: Mask, sites: Sites) -> _Problem:
    """Run a binomial test of whether an environment has more missing values."""
    counts = sites.sum(is_gap)
    shares = counts / sites.sizes
    shares_elsewhere = (counts.sum() - counts) / (len(is_gap) - sites.sizes)
    is_higher = shares - shares_elsewhere > _MIN_MISSING_DIFFERENCE
    p_values = stats.binom.sf(counts - 1, sites.sizes, is_gap.mean())
    return _Problem("missing", np.where(is_higher, shares, 0), p_values)


def _unseen_categories(
    values: NDArray[Any], is_gap: Mask, sites: Sites, chances: Floats
) -> _Problem:
    """Find the categories that occur in only one environment."""
    codes, _ = pd.factorize(values[~is_gap].astype(str))
    # Group the rows by category. A category occurs in only one environment if the
    # lowest and the highest environment number among its rows are equal.
    categories = Sites.of(codes)
    first, last = categories.range(sites.index[~is_gap].astype(float))
    # A category's first row must lie somewhere, so only its repeats are evidence.
    # Identifiers and free text have few repeats.
    is_exclusive = (first == last) & (categories.sizes > 2)
    environments = first[is_exclusive].astype(np.intp)
    sizes = categories.sizes[is_exclusive]
    shares = np.bincount(environments, sizes, len(sites)) / sites.sizes
    n_repeats = np.bincount(environments, sizes - 1, len(sites))
    # The chance that all repeats lie in that environment, with a Bonferroni correction.
    p_values = len(categories) * chances**n_repeats
    return _Problem("an unseen category", shares, p_values)


def _out_of_range(values: Floats, sites: Sites, chances: Floats) -> list[_Problem]:
    """Find the values that lie below or above those of all other environments."""
    lows, highs = sites.range(values)
    # Only the most extreme environment can lie beyond all the others. So the limit is
    # the extreme value of the second most extreme environment.
    counts = {
        "below the others' range": sites.sum(values < np.sort(lows)[1]),
        "above the others' range": sites.sum(values > np.sort(highs)[-2]),
    }
    # The p-value is the chance that the n most extreme values all lie in one
    # environment.
    return [_Problem(text, n / sites.sizes, chances**n) for text, n in counts.items()]
