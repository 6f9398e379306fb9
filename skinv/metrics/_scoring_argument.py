"""Read the argument ``scoring`` of `validate` and of the other reports.

It may be a scorer or its name in scikit-learn, a list of those, or a dictionary that
names them. Each is a plain metric: one that scores any rows, without regard to their
environments. The report applies it to every environment.
"""

from collections.abc import Mapping
from inspect import signature
from typing import Any

from sklearn.metrics import get_scorer, get_scorer_names

from .._core._sklearn import metric_of, with_defaults
from .._outcomes import Outcome, evaluator_of
from ._names import metric_name, negated_name, score_sign, scorer_name
from ._scorer_base import BaseScorer
from ._subsets import Scorer, Scoring

# A metric's name becomes a column's heading, in tables that already have these columns.
_RESERVED_NAMES = {"environment", "model", "size", "prevalence", "mean"}


def check_scorers(scoring: object, outcome: Outcome) -> dict[str, Scorer]:
    """Return the scorers by name, with "neg_" in front of those that negate a loss."""
    if scoring is None:
        return {}
    # An outcome has no default scorer if none of scikit-learn's can judge it.
    if evaluator_of(outcome).scoring is None:
        raise ValueError("scoring can't judge times to an event. Leave it out.")

    scorers: dict[str, Scorer] = {}
    for name, given in _with_names(scoring):
        scorer = _check_scorer(given)
        metric = metric_name(str(name))
        is_repeated = metric in scorers or negated_name(metric) in scorers
        if is_repeated or metric in _RESERVED_NAMES:
            raise ValueError(
                f"The name {metric!r} in scoring is taken. Pass a dict with other "
                "names."
            )
        # The scorer itself shows whether it is a loss, whatever the user named it.
        is_loss = score_sign(scorer_name(scorer)) < 0
        key = negated_name(metric) if is_loss else metric
        scorers[key] = _with_pos_label(get_scorer(scorer), outcome)
    return scorers


def one_scorer(scoring: Scoring, outcome: Outcome) -> tuple[str, Scorer]:
    """Return the name and the scorer of one metric. None gives the outcome's own."""
    if isinstance(scoring, BaseScorer | list | tuple | set | dict):
        raise ValueError(
            f"scoring={scoring!r} can't be used here. Pass one plain metric, such as "
            "'roc_auc': it is applied to each environment."
        )
    return check_scorers(scoring or evaluator_of(outcome).scoring, outcome).popitem()


def _with_names(scoring: Any) -> list[tuple[object, object]]:
    """Return a pair of a name and a scorer for each metric in `scoring`."""
    if isinstance(scoring, Mapping):
        return list(scoring.items())
    if isinstance(scoring, set):
        scoring = sorted(scoring)
    elif not isinstance(scoring, list | tuple):
        scoring = [scoring]
    return [(scorer_name(scorer), scorer) for scorer in scoring]


def _check_scorer(scorer: object) -> str | Scorer:
    """Return a usable scorer or its scikit-learn name, and raise for anything else."""
    if isinstance(scorer, str):
        # Reports name a loss without "neg_", so a user may do so too.
        negated = negated_name(scorer)
        return negated if negated in get_scorer_names() else scorer
    # skinv's own scorers already combine environments, or need more than predictions.
    if isinstance(scorer, BaseScorer) or not callable(scorer):
        raise ValueError(
            f"scoring can't hold {scorer!r}. Pass plain metrics, such as 'f1': each "
            "is applied to each environment."
        )
    return scorer


def _with_pos_label(scorer: Scorer, outcome: Outcome) -> Scorer:
    """Pass the event's class to a metric that would assume the positive class is 1."""
    metric = metric_of(scorer)  # None unless the scorer came from make_scorer
    if metric is not None and "pos_label" in signature(metric).parameters:
        return with_defaults(scorer, **evaluator_of(outcome).scorer_defaults)
    return scorer
