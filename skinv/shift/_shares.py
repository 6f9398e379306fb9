"""Each environment's class shares, and the weights that would make them equal."""

import numpy as np

from .._core._types import Floats, Indices


def class_shares(classes: Indices, environments: Indices, weights: Floats) -> Floats:
    """Return the shares, with a row for each environment and a column for each class.

    They are posterior means under a Dirichlet prior that is centred on the overall
    shares. Its strength comes from the data, so that differences which sampling noise
    explains vanish. Classes and environments are numbered from 0, and each has a row.
    """
    counts = _effective_counts(classes, environments, weights)
    sizes = counts.sum(axis=1, keepdims=True)
    overall = counts.sum(axis=0) / counts.sum()
    correlation = _intraclass_correlation(counts)
    if correlation <= 0:
        return np.tile(overall, (len(counts), 1))
    # Half a row for each class, as in Jeffreys' prior, keeps every logarithm modest.
    prior_rows = max(1 / correlation - 1, len(overall) / 2)
    return (counts + prior_rows * overall) / (sizes + prior_rows)


def common_shares(shares: Floats) -> Floats:
    """Return the class shares to assume in a new environment, given the known ones'.

    Their mean tells as much of a new environment as 1 / correlation - 1 of its own rows
    would. Laplace's rule adds a row of each class to those. So the result is the mean
    where the environments agree, and nears equal shares as they disagree.
    """
    mean = shares.mean(axis=0)
    if not np.ptp(shares, axis=0).any():
        return mean
    correlation = shares.var(axis=0).sum() / (mean @ (1 - mean))
    n_rows = 1 / correlation - 1
    return (n_rows * mean + 1) / (n_rows + len(mean))


def _effective_counts(
    classes: Indices, environments: Indices, weights: Floats
) -> Floats:
    """Count weighted rows, so that each environment has Kish's effective size."""
    counts = np.zeros((environments.max() + 1, classes.max() + 1))
    np.add.at(counts, (environments, classes), weights)
    per_weight = counts.sum(axis=1) / np.bincount(environments, weights**2)
    return counts * per_weight[:, None]


def _intraclass_correlation(counts: Floats) -> float:
    """Estimate it from how far Pearson's statistic exceeds its degrees of freedom."""
    n_environments, n_classes = counts.shape
    sizes, total = counts.sum(axis=1), counts.sum()
    if n_environments < 2 or n_classes < 2:
        return 0.0
    expected = np.outer(sizes, counts.sum(axis=0)) / total
    pearson = np.sum((counts - expected) ** 2 / expected)
    dispersion = pearson / ((n_environments - 1) * (n_classes - 1))
    # The mean size of a one-way analysis of variance with unequal groups.
    size = (total - sizes @ sizes / total) / (n_environments - 1)
    return float((dispersion - 1) / (size - 1)) if size > 1 else 0.0
