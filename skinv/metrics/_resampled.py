"""Measure any scorer in each environment, with standard errors from the bootstrap.

The standard metrics have formulas for their standard errors. Any other scorer has no
such formula, so each environment's rows are resampled, or its subjects if there are
any. The cross-validation in `model_selection/_held_out.py` is the caller.

The result is an `_Estimates`. It holds each environment's value, interval and variance,
and names the scale on which a meta-analysis should pool them, such as the logit.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
from sklearn import config_context
from sklearn.metrics import get_scorer, get_scorer_names

from .._core._groups import rows_by_code
from .._core._sites import Sites
from .._core._types import Floats, Indices
from .._outcomes import _Estimates, moderate_variances
from ._names import metric_name, score_sign
from ._record import HeldOutPredictions
from ._subsets import Scorer, SubsetScorer

# Each resample costs a call of the scorer, so the total over all environments is
# limited. With many environments, each gets few resamples. Its noisy variance is then
# shrunk towards the other environments' variances, by `moderate_variances`.
_TOTAL_RESAMPLES = 600
# A standard error from this many resamples is precise to about 7%.
_MAX_SITE_RESAMPLES = 100
# scikit-learn's names of the metrics that lie between 0 and 1, like a share of rows.
_SHARE_METRICS = re.compile("accuracy|precision|recall|^f1|^fbeta|^jaccard|^roc_auc")


def measure_scorer(
    name: str,
    scorer: Scorer,
    standard: Mapping[str, _Estimates],
    record: HeldOutPredictions,
    of_fold: Callable[[Scorer, int], SubsetScorer],
    seed: int,
    budget: int = _TOTAL_RESAMPLES,
) -> _Estimates:
    """Estimate a scorer's metric in each environment. A loss comes out positive.

    If the metric is among the `standard` ones, which are already estimated, it is
    simply looked up. Any other gets about `budget` resamples in all.
    ``of_fold(scorer, fold)`` returns a function that scores any subset of the rows that
    the fold holds out. That function takes their positions within the fold.
    """
    # Scorers don't compare equal, so their reprs are compared instead.
    is_built_in = name in get_scorer_names() and repr(get_scorer(name)) == repr(scorer)
    if is_built_in and metric_name(name) in standard:
        return standard[metric_name(name)]

    sites = record.sites
    rng = np.random.RandomState(seed)
    n_resamples = int(np.clip(budget // len(sites), 1, _MAX_SITE_RESAMPLES))
    # For each environment, the score of its rows and then those of its resamples.
    totals = np.zeros((len(sites), 1 + n_resamples))
    # `entries` are positions in the record, and `rows` are positions within the fold.
    for fold, entries in enumerate(rows_by_code(record.folds)):
        score = of_fold(scorer, fold)
        present, index = np.unique(sites.index[entries], return_inverse=True)
        for site, rows in zip(present, rows_by_code(index), strict=True):
            subjects = sites.take(entries[rows]).clusters
            scores = _bootstrap(score, rows, subjects, n_resamples, rng)
            # An environment that is split over several folds gets the mean of their
            # scores, weighted by its rows in each.
            totals[site] += len(rows) * scores
    return _as_estimates(name, totals / sites.sizes[:, None], sites.sizes)


def _bootstrap(
    score: SubsetScorer,
    rows: Indices,
    subjects: Sites | None,
    n_resamples: int,
    rng: np.random.RandomState,
) -> Floats:
    """Return the score of the rows, followed by that of each resample.

    `subjects` groups the rows by subject, so that whole subjects are resampled. It is
    None if the rows are independent.
    """

    def resample() -> Indices:
        if subjects is None:
            return rng.choice(rows, len(rows))
        chosen = rng.choice(len(subjects), len(subjects))
        return rows[np.concatenate([subjects.members[i] for i in chosen])]

    observed = score(rows)
    # The first call has validated the metric's parameters, so the others skip that.
    with config_context(skip_parameter_validation=True):
        resampled = [score(resample()) for _ in range(n_resamples)]
    return np.array([observed, *resampled])


@np.errstate(divide="ignore", invalid="ignore")
def _as_estimates(name: str, scores: Floats, sizes: Indices) -> _Estimates:
    """Turn bootstrap scores into estimates, on a scale that suits the metric.

    `scores` has a row for each environment, as `_bootstrap` returns it.
    """
    sign = score_sign(name)
    values = sign * scores[:, 0]
    # A resample has no score where the metric is undefined, as with a single class.
    squares = (scores[:, 1:] - scores[:, :1]) ** 2
    n_scored = np.isfinite(squares).sum(axis=1)
    variances = np.nansum(squares, axis=1) / n_scored
    freedom = np.minimum(n_scored, sizes - 1)  # each variance's degrees of freedom

    if _SHARE_METRICS.search(name) and not ((values < 0) | (values > 1)).any():
        # Find the number of trials at which a binomial share would vary as much.
        inverse_trials = variances / (values * (1 - values))
        trials = 1 / moderate_variances(inverse_trials, sizes, freedom)
        trials = np.where(np.isfinite(trials), trials, sizes)
        return _Estimates.of_shares(values, trials, sizes)
    if sign < 0 and not (values < 0).any():
        # A loss is pooled by its logarithm, whose variance is the relative variance.
        relative = variances / values**2
        return _Estimates.of_normals(values, relative, sizes, "log", freedom)
    # Nothing is known of this metric's unit or bias. So it is pooled on its own scale,
    # and `is_linear` marks it as needing no correction for bias.
    estimates = _Estimates.of_normals(values, variances, sizes, freedom=freedom)
    return replace(estimates, is_linear=True)
