"""Measure the scorers that a user adds, with bootstrap errors."""

from collections.abc import Mapping
from inspect import signature
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import get_scorer, get_scorer_names

from ..._core._groups import rows_by_code
from ..._core._sklearn import metric_of, with_defaults
from ...metrics._measures import Measures, measure_resampled
from ...metrics._names import everyday, scorer_name
from ...metrics._scorer_base import BaseScorer
from ...metrics._subsets import Scorer
from ...model_selection._held_out import HeldOut
from .._performance import resampled_scores

_MOST_RESAMPLES = 100
_TAKEN = {"environment", "model", "size", "prevalence", "mean"}


def check_scorers(scoring: Any, classes: Any) -> dict[str, Scorer]:
    """Return them by name, with "neg_" in front of those that negate a loss."""
    if scoring is None:
        return {}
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
            get_scorer(each), classes
        )
    return scorers


def _told_the_event(scorer: Scorer, classes: Any) -> Scorer:
    """Name the positive class, where scikit-learn's default of 1 is none."""
    metric = metric_of(scorer)
    is_needed = np.size(classes) == 2 and 1 not in classes.tolist()
    if is_needed and metric and "pos_label" in signature(metric).parameters:
        return with_defaults(scorer, pos_label=classes[1])
    return scorer


def add_scores(
    measures: Measures,
    scorers: Mapping[str, Scorer],
    result: HeldOut,
    index: NDArray[np.intp],
    seed: int,
    budget: int = 600,
) -> None:
    """Add each scorer to `measures`, from about `budget` resamples in all."""
    members = rows_by_code(index)
    n_resamples = int(np.clip(budget // len(members), 1, _MOST_RESAMPLES))
    folds = rows_by_code(result.folds)
    for name, scorer in scorers.items():
        key = name.removeprefix("neg_")
        if key in measures and _is_standard(name, scorer):
            continue
        rng = np.random.RandomState(seed)
        totals = np.zeros((len(members), 1 + n_resamples))
        for fold, entries in enumerate(folds):
            score = result.scorer(scorer, fold)
            present, local = np.unique(index[entries], return_inverse=True)
            # An environment that several folds share gets the mean of their scores.
            for i, rows in zip(present, rows_by_code(local), strict=True):
                totals[i] += len(rows) * resampled_scores(score, rows, n_resamples, rng)
        sizes = np.bincount(index)
        measures[key] = measure_resampled(name, totals / sizes[:, None], sizes)


def _is_standard(name: str, scorer: Scorer) -> bool:
    return name in get_scorer_names() and repr(get_scorer(name)) == repr(scorer)
