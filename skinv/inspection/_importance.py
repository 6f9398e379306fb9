"""Permutation importance in held-out environments (Fisher, Rudin and Dominici 2019).

A column's importance is how much a model's loss rises when that column is shuffled. It
is shuffled within each environment, and scored by the model that never saw that
environment. `explain` reports the result.
"""

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches

from .._core._heterogeneity import heterogeneity_p_value
from .._core._sampling import balanced_sample
from .._core._sites import Sites
from .._core._types import Floats
from .._outcomes import _Estimates, responder_of
from .._reporting._report import Table
from ..metrics import HeldOutPredictions
from ..metrics._comparison import mean_gain
from ._held_out_models import HeldOutModels

# Limits of time. Each sampled row is predicted once for each column, and this is about
# the total, although the sample stays between the two sizes below.
_PREDICTED_ROWS = 100_000
_MIN_ROWS = 1000
_MAX_ROWS = 10_000
_MAX_ENVIRONMENTS = 300
# A limit of memory: the shuffled copies that are predicted in one call, 32 MB of
# floats.
_CELLS_AT_ONCE = 4_000_000

# The significance levels for calling a column important, and for saying that its
# importance differs by environment. The columns share each (Bonferroni's correction).
_ALPHA = 0.05
_HETEROGENEITY_ALPHA = 0.02
# With many rows, a trivial effect is significant too. So a report also wants these
# shares of the loss, for an importance and for its range. They are set by judgement.
_NOTABLE_IMPORTANCE = 0.002
_NOTABLE_RANGE = 0.02

_LOWER_IS_BETTER = -1


def permutation_importance(
    held_out: HeldOutModels, rng: np.random.RandomState
) -> tuple[Table, Table]:
    """Return each column's importance, strongest first, and the same by environment.

    An importance is a share of the mean loss, with a 95% interval.
    """
    columns = held_out.problem.frame.columns
    n_rows = int(np.clip(_PREDICTED_ROWS // len(columns), _MIN_ROWS, _MAX_ROWS))
    sample = balanced_sample(held_out.record.sites, n_rows, _MAX_ENVIRONMENTS, rng)
    record = held_out.record.take(np.sort(sample))
    sites = record.sites

    losses = _losses_when_shuffled(held_out, record, rng)
    mean_loss = sites.average(sites.mean(losses[0]))
    if mean_loss != 0:
        losses /= mean_loss
    unshuffled = _means_by_environment(losses[0], sites)

    overall = []
    by_environment = []
    for column, column_losses in zip(columns, losses[1:], strict=True):
        shuffled = _means_by_environment(column_losses, sites)
        rises = _means_by_environment(column_losses - losses[0], sites)
        # Paired t-tests over the environments: one for the interval, and one that
        # allows for the number of columns.
        rise, corrected = [
            mean_gain(
                unshuffled, shuffled, _LOWER_IS_BETTER, sites, alpha, rises.variances
            )
            for alpha in (_ALPHA, _ALPHA / len(columns))
        ]
        overall.append(
            {
                "column": column,
                "importance": rise.value,
                "low": rise.value - rise.half_width,
                "high": rise.value + rise.half_width,
                "important": corrected.sign > 0 and rise.value > _NOTABLE_IMPORTANCE,
                "differs": _differs(rises, sites, _HETEROGENEITY_ALPHA / len(columns)),
            }
        )
        by_environment += [
            {
                "column": column,
                "environment": environment,
                "importance": float(rises.values[i]),
                "low": float(rises.low[i]),
                "high": float(rises.high[i]),
            }
            for i, environment in enumerate(sites.keys)
        ]
    overall.sort(key=lambda row: -row["importance"])
    return overall, by_environment


def _losses_when_shuffled(
    held_out: HeldOutModels, record: HeldOutPredictions, rng: np.random.RandomState
) -> Floats:
    """Return the loss of each of the record's rows, of shape (1 + columns, rows).

    The first version is the table as it is. Version j + 1 has column j shuffled.
    """
    frame = held_out.problem.frame
    outcome = record.outcome
    n_versions = 1 + frame.shape[1]
    losses = np.empty((n_versions, len(record.rows)))
    for fold in np.unique(record.folds):
        in_fold = np.flatnonzero(record.folds == fold)
        original = frame.iloc[record.rows[in_fold]]
        sites = record.sites.take(in_fold)
        # A call of a model has a large fixed cost, so each gets many versions at once.
        for batch in gen_batches(n_versions, 1 + _CELLS_AT_ONCE // original.size):
            versions = []
            for version in range(batch.start, batch.stop):
                if version == 0:
                    versions.append(original)
                else:
                    versions.append(_shuffle_column(original, version - 1, sites, rng))
            prediction = held_out.predict(fold, pd.concat(versions, ignore_index=True))
            target = np.tile(record.target[in_fold], len(versions))
            # A model of counts predicts a rate, which this multiplies by the exposure.
            prediction = responder_of(outcome).exposed(prediction, target)
            batch_losses = outcome.loss(target, prediction)
            losses[batch, in_fold] = batch_losses.reshape(len(versions), -1)
    return losses


def _shuffle_column(
    frame: pd.DataFrame, position: int, sites: Sites, rng: np.random.RandomState
) -> pd.DataFrame:
    """Return a copy in which each row has another's value from the same environment."""
    sources = np.arange(len(frame))
    for members in sites.members:
        # A random cycle, so that no row keeps its own value.
        order = rng.permutation(members)
        sources[order] = np.roll(order, 1)
    shuffled = frame.copy(deep=False)
    shuffled.isetitem(position, frame.iloc[sources, position].array)
    return shuffled


def _means_by_environment(values: Floats, sites: Sites) -> _Estimates:
    """Return each environment's mean of its rows' values, with a normal interval."""
    with np.errstate(divide="ignore", invalid="ignore"):  # one row has no variance
        variances = sites.variance_of_mean(values)
        return _Estimates.of_normals(sites.mean(values), variances, sites.sizes)


def _differs(rises: _Estimates, sites: Sites, alpha: float) -> bool:
    """Tell whether the environments' rises differ, by Cochran's Q test."""
    is_known = rises.known(sites.is_counted)
    values = rises.values[is_known]
    variances = rises.variances[is_known]
    sizes = rises.sizes[is_known]
    if len(values) < 2 or not variances.any():
        return False
    # A variance that is small by luck would let one environment decide the test. So
    # none may be below what the pooled variance of a row gives at its size.
    pooled = np.mean(variances * sizes) / sizes
    p_value = heterogeneity_p_value(values, 1 / np.maximum(variances, pooled))
    return bool(p_value < alpha and np.ptp(values) > _NOTABLE_RANGE)
