"""Permutation importance in held-out environments (Fisher, Rudin and Dominici 2019).

A column's importance is how much a model's loss rises when that column is shuffled. The
column is shuffled within each environment, and each environment is predicted by the
model that was trained without it. `explain` reports the result.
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

# Only a sample of the rows is used, to save time. Each sampled row is predicted once
# for each column. The sample's size is chosen to give about this many predictions, but
# stays between `_MIN_ROWS` and `_MAX_ROWS`.
_PREDICTED_ROWS = 100_000
_MIN_ROWS = 1000
_MAX_ROWS = 10_000
_MAX_ENVIRONMENTS = 300
# The shuffled copies that are predicted in one call have about this many cells in all,
# which take 32 MB as floats.
_CELLS_AT_ONCE = 4_000_000

# The significance levels for calling a column important, and for saying that its
# importance differs by environment. Each is divided by the number of columns
# (Bonferroni's correction).
_ALPHA = 0.05
_HETEROGENEITY_ALPHA = 0.02
# With many rows, even a trivial effect is significant. So an importance must also
# exceed the first of these shares of the loss, and its range over the environments must
# exceed the second. Both are set by judgement.
_NOTABLE_IMPORTANCE = 0.002
_NOTABLE_RANGE = 0.02

# The `direction` that `mean_gain` takes for a loss.
_LOWER_IS_BETTER = -1


def permutation_importance(
    held_out: HeldOutModels, rng: np.random.RandomState
) -> tuple[Table, Table]:
    """Return each column's importance, strongest first, and the same by environment.

    An importance is the rise of the loss as a share of the mean loss. In both tables, a
    row has the "column", and its "importance" with a 95% interval from "low" to "high".
    The first table also says whether the column is "important", and whether its
    importance "differs" by environment.
    """
    columns = held_out.problem.frame.columns
    n_rows = int(np.clip(_PREDICTED_ROWS // len(columns), _MIN_ROWS, _MAX_ROWS))
    sample = balanced_sample(held_out.record.sites, n_rows, _MAX_ENVIRONMENTS, rng)
    record = held_out.record.take(np.sort(sample))
    sites = record.sites

    losses = _losses_when_shuffled(held_out, record, rng)
    # `mean` gives a value for each environment, and `average` combines those values.
    mean_loss = sites.average(sites.mean(losses[0]))
    if mean_loss != 0:
        losses /= mean_loss
    unshuffled = _means_by_environment(losses[0], sites)

    overall = []
    by_environment = []
    for column, column_losses in zip(columns, losses[1:], strict=True):
        shuffled = _means_by_environment(column_losses, sites)
        rises = _means_by_environment(column_losses - losses[0], sites)
        # Two paired t-tests over the environments. The first gives the interval. The
        # second allows for the number of columns, and its `sign` is 1 if the rise is
        # significant.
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

    Each entry along the first axis is a version of the table. Version 0 is the table
    as it is, and version j + 1 has column j shuffled.
    """
    frame = held_out.problem.frame
    outcome = record.outcome
    n_versions = 1 + frame.shape[1]
    losses = np.empty((n_versions, len(record.rows)))
    for fold in np.unique(record.folds):
        in_fold = np.flatnonzero(record.folds == fold)
        original = frame.iloc[record.rows[in_fold]]
        sites = record.sites.take(in_fold)
        # Each call of a model has a large fixed cost, so it predicts many versions.
        versions_at_once = 1 + _CELLS_AT_ONCE // original.size
        for batch in gen_batches(n_versions, versions_at_once):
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
    """Return a copy with the column at `position` shuffled within each environment."""
    sources = np.arange(len(frame))
    # `members` holds the positions of one environment's rows.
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
    """Return whether the loss rises by different amounts in the environments.

    The test is Cochran's Q.
    """
    is_known = rises.known(sites.is_counted)  # counted, and with an estimate
    values = rises.values[is_known]
    variances = rises.variances[is_known]
    sizes = rises.sizes[is_known]
    if len(values) < 2 or not variances.any():
        return False
    # A variance that is small by chance would let one environment decide the test. So
    # each variance is raised to at least what is typical at its environment's size.
    pooled = np.mean(variances * sizes) / sizes
    p_value = heterogeneity_p_value(values, 1 / np.maximum(variances, pooled))
    return bool(p_value < alpha and np.ptp(values) > _NOTABLE_RANGE)
