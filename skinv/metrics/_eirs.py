"""The environment-invariant representation score, EIRS (Eyre, Zemel and Creager 2022).

Near each row, a kernel regression on each environment's rows predicts the label. The
score is how much those predictions differ between environments. This module checks the
arguments and makes batches. The kernel sums are computed by `_kernels.LabelledPoints`,
which is imported late because it loads torch. A *term* of the score is the difference
for one row and one pair of environments.
"""

from __future__ import annotations

import math
import os
from numbers import Integral, Real
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import check_array, check_random_state

from .._core._groups import check_groups
from .._core._sklearn import Interval, StrOptions, validate_params
from .._core._types import Floats, Indices, MatrixLike
from .._outcomes import for_penalties, read_target

if TYPE_CHECKING:
    from .._kernels import LabelledPoints

# This must equal the default of `gamma_scale` in the public functions' signatures.
_GAMMA_SCALE = 4.0
_POSITIVE = Interval(Real, 0, None, closed="neither")
_KERNEL_CONSTRAINTS = {
    "gamma": [StrOptions({"scale"}), _POSITIVE],
    "gamma_scale": [_POSITIVE],
}


@validate_params(
    {
        **_KERNEL_CONSTRAINTS,
        "reduction": [StrOptions({"mean", "sum"})],
        "batch_size": [Interval(Integral, 2, None, closed="left"), None],
        "random_state": ["random_state"],
    },
    prefer_skip_nested_validation=True,
)
def eirs(
    Z: MatrixLike,
    y: ArrayLike,
    groups: ArrayLike,
    *,
    gamma: float | str = "scale",
    gamma_scale: float = 4.0,
    task: str = "auto",
    reduction: str = "mean",
    batch_size: int | None = None,
    random_state: int | np.random.RandomState | None = None,
) -> float:
    """Compute the environment-invariant representation score (EIRS); lower is better.

    It measures how much the environments disagree on the label near each row. For every
    row and every pair of environments, it compares the two `expected_labels`: by half
    the L1 distance between class distributions, or in regression by the absolute
    difference, averaged over outputs. A pair in which one side has no other row is left
    out.

    It is never 0 on a finite sample, and is high even for good features where the
    environments hardly overlap or their class priors differ. A constant
    representation scores as well as any, so read it beside accuracy.

    Parameters
    ----------
    Z : array-like of shape (n_samples, n_features) or (n_samples,)
        A representation, or a model's output.
    y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        The targets.
    groups : array-like of shape (n_samples,)
        Each row's environment.
    gamma : "scale" or float, default="scale"
        The kernel is ``exp(-gamma |a - b|^2)``. "scale" is `gamma_scale` over the
        median squared distance between rows that differ, from 2,000 rows at most.
    gamma_scale : float, default=4.0
        See `gamma`. Larger values make smaller, noisier neighbourhoods.
    task : {"auto", "classification", "regression"}, default="auto"
        "auto" raises for whole numbers with over 20 values, which could be either.
    reduction : {"mean", "sum"}, default="mean"
        Over rows and unordered pairs. For classes, the mean lies in [0, 1].
    batch_size : int, default=None
        Compare rows only within random batches of at most this size, each with its
        share of every environment. The time is then linear in the rows, not
        quadratic, and the sampling noise is that of one batch's neighbourhoods.
    random_state : int, RandomState or None, default=None
        Seeds the batches.

    Returns
    -------
    float

    See Also
    --------
    expected_labels : The estimates that it compares.
    skinv.penalties.LEIR : Trains a network to lower it.
    skinv.inspection.environment_report : Tests it against chance.

    References
    ----------
    Eyre, Zemel and Creager, "Towards environment-invariant representation learning for
    robust task transfer", ICML Workshop on Spurious Correlations, Invariance, and
    Stability, 2022.

    Examples
    --------
    The first two columns mean the same at every site, and the last one doesn't.

    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.metrics import eirs
    >>> X, y, site = make_spurious_classification(600, random_state=0)
    >>> round(eirs(X[:, :2], y, site), 1), round(eirs(X[:, -1], y, site), 1)
    (0.1, 0.6)
    """
    points, index = _prepare(Z, y, groups, task, "eirs", gamma, gamma_scale)
    total = 0.0
    n_terms = 0
    for batch in _batches(index, batch_size, random_state):
        # The sum of the terms among the batch's rows, and the number of those terms.
        batch_total, batch_terms = points.sum_terms(batch, index[batch])
        total += batch_total
        n_terms += batch_terms
    if n_terms == 0:
        raise ValueError(
            "No row has other rows in two environments to compare. Pass more rows, "
            "or a larger batch_size."
        )
    if not np.isfinite(total):
        raise ValueError("y is so large that its sums overflow. Rescale it.")
    score = total if reduction == "sum" else total / n_terms
    return max(0.0, score)  # rounding may leave the score just below 0


def _batches(
    index: Indices,
    batch_size: int | None,
    random_state: int | np.random.RandomState | None,
) -> list[Indices]:
    """Split the rows at random, giving each batch its share of every environment.

    `index` has each row's environment. Returns the positions of each batch's rows.
    """
    rows = np.arange(len(index))
    if batch_size is None or batch_size >= len(rows):
        return [rows]
    n_batches = math.ceil(len(rows) / batch_size)
    rows = check_random_state(random_state).permutation(rows)
    # Sort by environment, so that taking every n-th row divides each one evenly.
    rows = rows[np.argsort(index[rows], kind="stable")]
    return [rows[start::n_batches] for start in range(n_batches)]


@validate_params(_KERNEL_CONSTRAINTS, prefer_skip_nested_validation=True)
def expected_labels(
    Z: MatrixLike,
    y: ArrayLike,
    groups: ArrayLike,
    *,
    gamma: float | str = "scale",
    gamma_scale: float = 4.0,
    task: str = "auto",
) -> Floats:
    """Estimate the label that each environment expects near each row.

    It is the mean label of an environment's rows, each weighted by a Gaussian kernel of
    its distance, with the row itself left out. Its symbol in formulas and plots is E_K.

    Parameters
    ----------
    Z, y, groups, gamma, gamma_scale, task
        See `eirs`.

    Returns
    -------
    ndarray of shape (n_samples, n_environments, n_classes or n_outputs)
        Environments and classes are sorted. A row that is alone in its environment
        has NaN for that environment.

    See Also
    --------
    eirs : Measures how much these estimates differ.

    References
    ----------
    Eyre, Zemel and Creager, "Towards environment-invariant representation learning for
    robust task transfer", ICML Workshop on Spurious Correlations, Invariance, and
    Stability, 2022.

    Examples
    --------
    Near the second row, environment "a" expects class 0, and "b" expects class 1.

    >>> from skinv.metrics import expected_labels
    >>> expected_labels([0, 1, 0, 1], [0, 1, 1, 1], list("aabb"))[1].round(2)
    array([[1., 0.],
           [0., 1.]])
    """
    points, index = _prepare(Z, y, groups, task, "expected_labels", gamma, gamma_scale)
    n_columns = points.n_classes
    if not n_columns:  # a regression
        n_columns = points.targets.shape[1]
    shape = (len(index), int(index.max()) + 1, n_columns)
    # A float64 takes 8 bytes, and restoring the order of the rows takes a second copy.
    needed = 2 * 8 * math.prod(shape)
    if needed > _physical_memory():
        raise ValueError(
            f"A result of shape {shape} needs {needed / 2**30:,.0f} GiB, more memory "
            "than there is. Pass fewer rows or environments, or use eirs, which never "
            "holds it."
        )
    return points.expected_labels(index)


def shuffled_eirs(
    Z: MatrixLike,
    y: ArrayLike,
    groups: ArrayLike,
    task: str,
    rng: np.random.RandomState,
    *,
    n_shuffles: int = 20,
    n_queries: int = 500,
) -> Floats:
    """Return the mean EIRS after each of several shuffles of the environments.

    The result is the permutation distribution of EIRS: the scores that sampling noise
    alone gives. To save time, each score is estimated at only `n_queries` of the rows.
    """
    points, index = _prepare(Z, y, groups, task, "eirs", "scale", _GAMMA_SCALE)
    scores = []
    for _ in range(n_shuffles):
        # Shuffling the rows against the fixed `index` shuffles their environments.
        total, n_terms = points.sum_terms(rng.permutation(len(index)), index, n_queries)
        scores.append(total / n_terms)
    return np.array(scores)


def _prepare(
    Z: MatrixLike,
    y: ArrayLike,
    groups: ArrayLike,
    task: str,
    caller: str,
    gamma: float | str,
    gamma_scale: float,
) -> tuple[LabelledPoints, Indices]:
    """Check the arguments, and return the labelled points and their environments.

    The points hold Z, the targets and the kernel. Environments are numbered from 0.
    """
    from .._kernels import LabelledPoints  # loads torch

    if hasattr(Z, "detach"):  # a tensor
        Z = Z.detach().cpu()
    if sparse.issparse(Z):
        Z = Z.toarray()
    Z = check_array(Z, ensure_2d=False, dtype=np.float64, input_name="Z")
    _, index = check_groups(groups, len(Z), caller)
    outcome, target = read_target(y, len(Z), task, several=True)
    targets = for_penalties(outcome, target)  # class numbers, or columns of numbers
    return LabelledPoints(Z.reshape(len(Z), -1), targets, gamma, gamma_scale), index


def _physical_memory() -> float:
    """Return the machine's memory in bytes, or infinity if it can't be found out."""
    try:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, ValueError):
        # This happens on Windows, where NumPy itself raises if memory runs out.
        return np.inf
