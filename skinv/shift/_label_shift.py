"""Label shift: the target's mean, or its class shares, differ between environments.

- `level_differences` tests for it, with a chi-square test of equal means. It takes any
  columns, so it also serves to compare features and shares of missing values.
- `describe_label_shift` words the result for the reports.
- `class_shares` and `common_shares` estimate the shares by empirical Bayes, for the
  networks' logit adjustment and the balanced classifier's weights.

An environment's *level* is its mean target. `Sites` groups the rows by environment, and
its `mean` gives one value for each. `Labels` holds the targets with their `Sites`.
"""

from collections.abc import Collection, Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from .._core._sites import Sites
from .._core._small_environments import shrink
from .._core._text import printable
from .._core._types import Floats, Indices
from .._inputs import Labels
from .._outcomes import evaluator_of, wording_of
from .._reporting._small_cells import WITHHELD


def level_differences(
    values: NDArray[Any], sites: Sites, alpha: float = 0.01
) -> Floats:
    """Return the range of each column's means by environment, or 0 if that is chance.

    `values` has shape (n_rows, n_columns), and its columns are of about unit size.
    `alpha` is the chance of a false alarm in any of them.
    """
    # A subject's rows are not independent, so only its first row is used.
    values = values[sites.first_of_subjects]
    sites = sites.take(sites.first_of_subjects)
    is_counted = sites.is_counted  # tiny environments are left out
    sizes = sites.sizes[is_counted]
    means = sites.mean(values)[is_counted]
    mean_squares = sites.mean(values * values)[is_counted]
    grand_mean = sizes @ means / sizes.sum()

    # An environment's variance is taken about the grand mean, and is at least the
    # pooled variance. So neither an outlier nor a rare class can make the test
    # significant.
    pooled_variance = sizes @ mean_squares / sizes.sum() - grand_mean**2
    own_variances = mean_squares - 2 * means * grand_mean + grand_mean**2
    variances = np.maximum(own_variances, pooled_variance).clip(1e-9)
    statistic = sizes @ ((means - grand_mean) ** 2 / variances)
    differs = stats.chi2.sf(statistic, len(sizes) - 1) < alpha / values.shape[1]

    # Small environments have noisy means, which would otherwise set the range.
    shrunk_means = shrink(means.T, sites.weights[is_counted])
    return np.where(differs, np.ptp(shrunk_means, axis=1), 0)


def describe_label_shift(
    labels: Labels, withheld: Collection[Hashable] = ()
) -> str | None:
    """Describe the largest label shift, or return None if there is no notable one.

    The figure of an environment that is `withheld`, for privacy, is not shown.
    """
    outcome = labels.outcome
    # Leave out the environments whose level can't be estimated, as when their follow-up
    # ends before the horizon.
    labels = labels.take(outcome.judged(labels.target))
    sites = labels.sites
    values = _linearised_levels(labels)
    differences = level_differences(outcome.family.standardise(values), sites)
    # Each kind of target has its own smallest difference that is worth reporting.
    if differences.max() <= evaluator_of(outcome).notable_shift:
        return None

    column = differences.argmax()
    means = sites.mean(values[:, column])
    wording = wording_of(outcome)  # names and formats the figures of this target
    # These are the positions of the environments with the lowest and the highest mean.
    extremes = list(sites.extremes(means))
    ends = []
    for i, figure in zip(extremes, wording.format(*means[extremes]), strict=True):
        if sites.keys[i] in withheld:
            figure = WITHHELD
        ends.append(f"{figure} ({printable(sites.keys[i])})")
    name = wording.column_names()[column]
    return f"Label shift: the {name} runs from {ends[0]} to {ends[1]}."


def _linearised_levels(labels: Labels) -> Floats:
    """Return a value for each row, such that an environment's mean is its level.

    The variance of that mean is also the level's sampling variance. Without an
    exposure, the values are just the target. With an exposure, the level is a rate,
    which is a ratio of two totals, and the values are the terms of the ratio's Taylor
    linearisation: rate + (count - rate * exposure) / mean exposure.
    """
    index = labels.sites.index
    exposures = labels.outcome.exposures(labels.target)[:, None]
    levels = labels.levels()[index]
    errors = labels.outcome.columns(labels.target) - levels * exposures
    return levels + errors / labels.sites.mean(exposures)[index]


def class_shares(classes: Indices, environments: Indices, weights: Floats) -> Floats:
    """Estimate each environment's class shares, of shape (n_environments, n_classes).

    They are posterior means under a Dirichlet prior that is centred on the overall
    shares. Its strength comes from the data, so that differences which sampling noise
    explains vanish. The arguments have a value for each row. Classes and environments
    are numbered from 0, and none is empty.
    """
    counts = _effective_counts(classes, environments, weights)
    sizes = counts.sum(axis=1, keepdims=True)
    overall = counts.sum(axis=0) / counts.sum()
    correlation = _intraclass_correlation(counts)
    if correlation <= 0:
        return np.tile(overall, (len(counts), 1))
    # A Dirichlet prior that is worth n rows gives a correlation of 1 / (n + 1). At
    # least half a row for each class, as in Jeffreys' prior, keeps the shares from 0.
    prior_rows = max(1 / correlation - 1, len(overall) / 2)
    return (counts + prior_rows * overall) / (sizes + prior_rows)


def common_shares(shares: Floats) -> Floats:
    """Return the class shares to assume in a new environment, given the known ones'.

    `shares` has the shape (n_environments, n_classes). The mean of the known shares is
    as informative about a new environment as 1 / correlation - 1 of that environment's
    own rows, where the correlation is the intraclass correlation. Laplace's rule of
    succession adds one row of each class to those rows. So the result is the mean where
    the environments agree, and nears equal shares as they disagree.
    """
    mean = shares.mean(axis=0)
    if not np.ptp(shares, axis=0).any():
        return mean
    # The intraclass correlation is the shares' variance between environments, divided
    # by a single row's variance p (1 - p). Both are summed over the classes.
    correlation = shares.var(axis=0).sum() / (mean @ (1 - mean))
    n_rows = 1 / correlation - 1
    return (n_rows * mean + 1) / (n_rows + len(mean))


def _effective_counts(
    classes: Indices, environments: Indices, weights: Floats
) -> Floats:
    """Count weighted rows, so that each environment has Kish's effective size."""
    counts = np.zeros((environments.max() + 1, classes.max() + 1))
    np.add.at(counts, (environments, classes), weights)
    rows_per_weight = counts.sum(axis=1) / np.bincount(environments, weights**2)
    return counts * rows_per_weight[:, None]


def _intraclass_correlation(counts: Floats) -> float:
    """Estimate how alike the classes of two rows from one environment are.

    `counts` has the shape (n_environments, n_classes). The estimate comes from how far
    Pearson's chi-square statistic exceeds its degrees of freedom. In expectation,

        statistic / degrees of freedom = 1 + (mean size - 1) * correlation.
    """
    n_environments, n_classes = counts.shape
    if n_environments < 2 or n_classes < 2:
        return 0.0
    sizes = counts.sum(axis=1)
    total = counts.sum()
    expected = np.outer(sizes, counts.sum(axis=0)) / total
    pearson = np.sum((counts - expected) ** 2 / expected)
    dispersion = pearson / ((n_environments - 1) * (n_classes - 1))
    # The mean size of a one-way analysis of variance with unequal groups.
    mean_size = (total - sizes @ sizes / total) / (n_environments - 1)
    if mean_size <= 1:
        return 0.0
    return float((dispersion - 1) / (mean_size - 1))
