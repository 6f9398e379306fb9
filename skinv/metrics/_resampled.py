"""Measure any scorer in each environment, with standard errors from the bootstrap.

The standard metrics have formulas for their errors. A scorer that a user names has
none, so each environment's rows are resampled, or its subjects if there are any. The
engine in `model_selection/_held_out.py` is the caller.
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

# Each resample costs a call of the scorer, so their number in all is bounded. Many
# environments get few each, and then borrow each other's variances.
_TOTAL_RESAMPLES = 600
# A standard error from this many is precise to about 7%.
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

    One of the `standard` metrics is simply looked up. Any other gets about `budget`
    resamples in all. ``of_fold(scorer, fold)`` returns a function that scores any of
    the rows which that fold holds out, given by their positions within the fold.
    """
    is_built_in = name in get_scorer_names() and repr(get_scorer(name)) == repr(scorer)
    if is_built_in and metric_name(name) in standard:
        return standard[metric_name(name)]

    sites = record.sites
    rng = np.random.RandomState(seed)
    n_resamples = int(np.clip(budget // len(sites), 1, _MAX_SITE_RESAMPLES))
    totals = np.zeros((len(sites), 1 + n_resamples))
    for fold, entries in enumerate(rows_by_code(record.folds)):
        score = of_fold(scorer, fold)
        present, index = np.unique(sites.index[entries], return_inverse=True)
        for site, rows in zip(present, rows_by_code(index), strict=True):
            subjects = sites.take(entries[rows]).clusters
            scores = _bootstrap(score, rows, subjects, n_resamples, rng)
            # An environment that several folds share gets the mean of their scores.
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

    `subjects` groups the rows for a cluster bootstrap, unless they are independent.
    """

    def resample() -> Indices:
        if subjects is None:
            return rng.choice(rows, len(rows))
        chosen = rng.choice(len(subjects), len(subjects))
        return rows[np.concatenate([subjects.members[i] for i in chosen])]

    observed = score(rows)
    # That call has checked the metric's parameters.
    with config_context(skip_parameter_validation=True):
        resampled = [score(resample()) for _ in range(n_resamples)]
    return np.array([observed, *resampled])


@np.errstate(divide="ignore", invalid="ignore")
def _as_estimates(name: str, scores: Floats, sizes: Indices) -> _Estimates:
    """Turn each environment's `_bootstrap` into estimates, on a suitable scale."""
    sign = score_sign(name)
    values = sign * scores[:, 0]
    # A resample has no score where the metric is undefined, as with a single class.
    squares = (scores[:, 1:] - scores[:, :1]) ** 2
    n_scored = np.isfinite(squares).sum(axis=1)
    variances = np.nansum(squares, axis=1) / n_scored
    freedom = np.minimum(n_scored, sizes - 1)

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
    # Nothing is known of this metric's unit or its bias, so it is taken as it is.
    estimates = _Estimates.of_normals(values, variances, sizes, freedom=freedom)
    return replace(estimates, is_linear=True)
