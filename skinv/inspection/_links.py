"""Whether a feature's link to the label changes between environments.

Each feature is cut into bins by rank. One curve over the bins is fitted for all
environments, with an intercept for each, so that neither a curved link nor a shift of
the feature or of the label passes for a change. What is tested is each environment's
remaining slope.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from scipy.special import expit, logit, ndtri
from sklearn.utils import gen_batches

from .._reporting._report import Table
from ._columns import NumericTable
from ._labels import LabelSummary

_Floats = NDArray[np.float64]

_MOST_CLASSES = 50
_MIN_ROWS = 5
_CELLS_AT_ONCE = 500_000


def link_changes(table: NumericTable, labels: LabelSummary) -> Table:
    """Return a row per feature that varies in two environments, costliest first."""
    targets = labels.standardised()
    targets = targets[:, np.argsort(-targets.std(axis=0))[:_MOST_CLASSES]]
    n_bins = int(np.clip(len(targets) ** (1 / 3), 4, 24))
    size = max(1, _CELLS_AT_ONCE // (n_bins * len(labels.environments)))

    rows: dict[int, dict[str, Any]] = {}
    for target in targets.T[targets.std(axis=0) > 0]:
        moments = np.array([np.ones_like(target), target, target**2])
        totals = (labels.membership @ moments.T).T
        for batch in gen_batches(len(table.names), size):
            columns = range(batch.start, batch.stop)
            parts = [
                _tabulate(table, j, moments, totals, labels, n_bins) for j in columns
            ]
            cells, correlations = map(np.array, zip(*parts, strict=True))
            costs, p_values = _test_slopes(cells, ~np.isnan(correlations), labels)
            changes = np.sqrt(costs / target.var())
            for j, change, p, r in zip(
                columns, changes, p_values, correlations, strict=True
            ):
                if not np.isnan(p) and change > rows.get(j, {"change": -1})["change"]:
                    rows[j] = {
                        "feature": table.names[j],
                        "change": float(change),
                        "p-value": min(1.0, float(p) * targets.shape[1]),
                        "lowest r": float(np.nanmin(r)),
                        "lowest in": labels.environments[np.nanargmin(r)],
                        "highest r": float(np.nanmax(r)),
                        "highest in": labels.environments[np.nanargmax(r)],
                    }
    return sorted(rows.values(), key=lambda row: -row["change"])


def _tabulate(
    table: NumericTable,
    column: int,
    moments: _Floats,
    totals: _Floats,
    labels: LabelSummary,
    n_bins: int,
) -> tuple[_Floats, _Floats]:
    """Return the sums of 1, y and y^2 by environment and bin, and the correlations.

    Only stored entries are visited. The zeros get what is left of the `totals`.
    """
    stored = slice(*table.values.indptr[column : column + 2])
    rows, x = table.values.indices[stored], table.values.data[stored]
    index, moments, seen = labels.index[rows], moments[:, rows], ~np.isnan(x)
    n_environments = len(labels.environments)
    of_zeros = totals - [np.bincount(index, m, n_environments) for m in moments]
    index, moments, x = index[seen], moments[:, seen], x[seen]

    _, codes = np.unique(np.append(x, 0), return_inverse=True)
    counts = np.bincount(codes, np.append(moments[0], of_zeros[0].sum()))
    # Even in the normal score of the rank, so that the bins grow finer in the tails.
    scores = ndtri((counts.cumsum() - counts / 2) / max(1, counts.sum()))
    bins = np.clip((scores / 5 + 0.5) * n_bins, 0, n_bins - 1).astype(np.intp)[codes]
    places, n_cells = index * n_bins + bins[:-1], n_environments * n_bins
    cells = np.array([np.bincount(places, m, n_cells) for m in moments], np.float64)
    cells = cells.reshape(3, n_environments, n_bins)
    cells[:, :, bins[-1]] += of_zeros

    x = x / (np.abs(x).max(initial=0) or 1)
    sx, sxx, sxy = (
        np.bincount(index, v, n_environments) for v in (x, x**2, x * moments[1])
    )
    n, sy, syy = cells.sum(axis=2)
    x_spread, y_spread = n * sxx - sx**2, n * syy - sy**2
    # What is left of a constant is rounding error.
    varies = (x_spread > 1e-10 * n * sxx) & (y_spread > 1e-10 * n * np.abs(syy) + 1e-9)
    usable = varies & (n >= _MIN_ROWS) & (labels.weights > 0)
    return cells, (n * sxy - sx * sy) / np.sqrt(
        np.where(usable, x_spread * y_spread, np.nan)
    )


def _shared_link(
    n: _Floats, sums: _Floats, is_continuous: bool
) -> tuple[_Floats, _Floats]:
    """Fit a term per bin and one per environment: by least squares, or on the logits.

    Return each cell's expected label, and its derivative with respect to those terms.
    """
    expected = (sums + 0.5) / (n + 1)
    for _ in range(1 if is_continuous else 8):
        slope = np.ones_like(n) if is_continuous else expected * (1 - expected)
        weights = n * slope
        pull = (
            sums if is_continuous else weights * logit(expected) + sums - n * expected
        )
        total = weights.sum(axis=2, keepdims=True) + 1e-12
        shares, offsets = weights / total, pull.sum(axis=2, keepdims=True) / total
        # With the intercepts eliminated, the system has only as many rows as bins.
        diagonal = np.eye(n.shape[2]) * (weights.sum(axis=1, keepdims=True) + 1e-4)
        right = (pull - weights * offsets).sum(axis=1)[:, :, None]
        curve = np.linalg.solve(diagonal - shares.swapaxes(1, 2) @ weights, right)
        fitted = offsets - shares @ curve + curve.swapaxes(1, 2)
        expected = fitted if is_continuous else expit(fitted).clip(1e-4, 1 - 1e-4)
    return expected, slope if is_continuous else expected * (1 - expected)


def _test_slopes(
    cells: _Floats, usable: NDArray[np.bool_], labels: LabelSummary
) -> tuple[_Floats, _Floats]:
    """Return the squared error that the shared link costs, and Cochran's p-value."""
    n, sums, squares = np.moveaxis(cells * usable[:, None, :, None], 1, 0)
    expected, slope = _shared_link(n, sums, labels.is_continuous)
    errors = np.maximum(0, squares - 2 * expected * sums + n * expected**2)
    noise = slope
    if labels.is_continuous:
        noise = (errors.sum(axis=(1, 2)) / n.sum(axis=(1, 2)).clip(1))[:, None, None]

    weights, x = n * slope, np.arange(n.shape[2])
    x = x - (weights @ x / weights.sum(axis=2).clip(1e-12))[:, :, None]
    information = (weights * x**2).sum(axis=2)
    usable = usable & (information > 1e-9)
    information = np.where(usable, information, 1)
    slopes = ((sums - n * expected) * x).sum(axis=2) / information
    # The larger of what the model and the residuals say: each fails on some skew.
    variances = (n * noise * x**2).sum(axis=2)
    variances = np.maximum(variances, (errors * x**2).sum(axis=2)) / information**2

    precision = usable / (variances + 1e-18)
    mean = (precision * slopes).sum(axis=1) / precision.sum(axis=1).clip(1e-300)
    q = (precision * (slopes - mean[:, None]) ** 2).sum(axis=1)
    reach = (n * (slope * x) ** 2).sum(axis=2) / labels.sizes
    costs = (usable * (slopes**2 - variances) * reach) @ labels.weights
    return costs.clip(0) / labels.weights.sum(), stats.chi2.sf(
        q, usable.sum(axis=1) - 1
    )
