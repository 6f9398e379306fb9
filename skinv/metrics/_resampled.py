"""Measure the scorers that a user names, with bootstrap errors."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from inspect import signature
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.metrics import get_scorer, get_scorer_names

from .._core._groups import rows_by_code
from .._core._sites import Sites
from .._core._sklearn import metric_of, with_defaults
from .._core._types import Floats, Indices
from .._outcomes import Outcome, _Estimates, evaluator_of, moderate_variances
from ._names import everyday, scorer_name
from ._record import HeldOutPredictions
from ._scorer_base import BaseScorer
from ._subsets import Scorer, SubsetScorer

_MOST_RESAMPLES = 100
_TAKEN = {"environment", "model", "size", "prevalence", "mean"}
_SHARES = re.compile("accuracy|precision|recall|^f1|^fbeta|^jaccard|^roc_auc")


def check_scorers(scoring: Any, outcome: Outcome) -> dict[str, Scorer]:
    """Return them by name, with "neg_" in front of those that negate a loss."""
    if scoring is None:
        return {}
    if evaluator_of(outcome).scoring is None:
        raise ValueError("scoring can't judge times to an event. Leave it out.")
    if isinstance(scoring, set):
        scoring = sorted(scoring)
    if isinstance(scoring, Mapping):
        named = list(scoring.items())
    else:
        listed = scoring if isinstance(scoring, list | tuple) else [scoring]
        named = [(scorer_name(each), each) for each in listed]
    scorers: dict[str, Scorer] = {}
    for name, each in named:
        if isinstance(each, BaseScorer) or not (
            isinstance(each, str) or callable(each)
        ):
            raise ValueError(
                f"scoring can't hold {each!r}. Pass plain metrics, such as 'f1': each "
                "is applied to each environment."
            )
        if isinstance(each, str) and f"neg_{each}" in get_scorer_names():
            each = f"neg_{each}"  # as forecast spells it
        key = str(name).removeprefix("neg_")
        if key in _TAKEN or {key, f"neg_{key}"} & scorers.keys():
            raise ValueError(
                f"The name {key!r} in scoring is taken. Pass a dict with other names."
            )
        is_loss = everyday(scorer_name(each))[1] < 0
        scorers[f"neg_{key}" if is_loss else key] = _told_the_event(
            get_scorer(each), outcome
        )
    return scorers


def one_scorer(scoring: Any, outcome: Outcome) -> tuple[str, Scorer]:
    """Return the name and the scorer, by default the outcome's."""
    if isinstance(scoring, BaseScorer | list | tuple | set | dict):
        raise ValueError(
            f"scoring={scoring!r} can't be used here. Pass one plain metric, such as "
            "'roc_auc': it is applied to each environment."
        )
    return check_scorers(scoring or evaluator_of(outcome).scoring, outcome).popitem()


def _told_the_event(scorer: Scorer, outcome: Outcome) -> Scorer:
    """Name the positive class, where scikit-learn's default of 1 is none."""
    metric = metric_of(scorer)
    if metric and "pos_label" in signature(metric).parameters:
        return with_defaults(scorer, **evaluator_of(outcome).scorer_defaults)
    return scorer


def measure_scorer(
    name: str,
    scorer: Scorer,
    standard: Mapping[str, _Estimates],
    record: HeldOutPredictions,
    of_fold: Callable[[Scorer, int], SubsetScorer],
    seed: int,
    budget: int = 600,
) -> _Estimates:
    """Take it from the `standard` measures, or from about `budget` resamples in all.

    A loss comes out positive. `of_fold` gives what scores any rows of a fold.
    """
    key, sites = name.removeprefix("neg_"), record.sites
    is_stock = name in get_scorer_names() and repr(get_scorer(name)) == repr(scorer)
    if is_stock and key in standard:
        return standard[key]
    rng = np.random.RandomState(seed)
    n_resamples = int(np.clip(budget // len(sites), 1, _MOST_RESAMPLES))
    totals = np.zeros((len(sites), 1 + n_resamples))
    for fold, entries in enumerate(rows_by_code(record.folds)):
        score = of_fold(scorer, fold)
        present, local = np.unique(sites.index[entries], return_inverse=True)
        # An environment that several folds share gets the mean of their scores.
        for i, rows in zip(present, rows_by_code(local), strict=True):
            own = sites.take(entries[rows])
            totals[i] += len(rows) * _resampled(score, rows, own, n_resamples, rng)
    return _estimates(name, totals / sites.sizes[:, None], sites.sizes)


def _resampled(
    score: SubsetScorer, rows: Indices, site: Sites, n: int, rng: np.random.RandomState
) -> Floats:
    """Return the score of the rows, followed by those of n draws of their subjects."""

    def draw() -> Indices:
        if site.clusters is None:
            return rng.choice(rows, len(rows))
        members = site.clusters.members
        chosen = rng.choice(len(members), len(members))
        return rows[np.concatenate([members[i] for i in chosen])]

    observed = score(rows)
    with config_context(skip_parameter_validation=True):
        return np.r_[observed, [score(draw()) for _ in range(n)]]


@np.errstate(divide="ignore", invalid="ignore")
def _estimates(name: str, scores: Floats, sizes: Indices) -> _Estimates:
    """Read a scorer's values: a row per environment, observed and then resampled."""
    scores = -scores if name.startswith("neg_") else scores
    values, squares = scores[:, 0], (scores[:, 1:] - scores[:, :1]) ** 2
    n_known = np.isfinite(squares).sum(axis=1)
    variances = np.nansum(squares, axis=1) / n_known
    freedom = np.minimum(n_known, sizes - 1)
    if _SHARES.search(name) and not ((values < 0) | (values > 1)).any():
        per_trial = variances / (values * (1 - values))
        trials = 1 / moderate_variances(per_trial, sizes, freedom)
        trials = np.where(np.isfinite(trials), trials, sizes)
        return _Estimates.of_shares(values, trials, sizes)
    if name.startswith("neg_") and not (values < 0).any():
        return _Estimates.of_normals(
            values, variances / values**2, sizes, "log", freedom
        )
    found = _Estimates.of_normals(values, variances, sizes, freedom=freedom)
    return replace(found, is_linear=True)  # its unit, and so its bias, is unknown
