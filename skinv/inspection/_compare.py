"""Whether a penalty helps in an environment that training has not seen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.stats import norm
from sklearn.base import BaseEstimator, clone
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import check_random_state, indexable

from .._core._checks import MatrixLike, Task, count_rows, native_labels
from .._core._groups import sample_within_environments
from .._core._nested import find_model
from ..metrics._by_environment import Scoring
from ._labels import LabelSummary
from ._report import Report, Table
from ._resample import task_and_scoring
from ._study import FEW_ENVIRONMENTS, Study

if TYPE_CHECKING:
    from ..penalties import Penalty

_Floats = NDArray[np.float64]

_PLAIN, _LINEAR, _CONSTANT = "no penalty", "linear", "constant"
_SHARED_FOLDS = 6
_AGGREGATES: dict[str, Any] = {"mean": np.mean, "worst": np.min}


@dataclass(repr=False, eq=False)
class PenaltyComparison(Report):
    """The result of `compare_penalties`. Print it, or call `to_frame`.

    Attributes
    ----------
    findings : list of str
    tables : dict of list of dict
        ``"models"``, with each one's mean and worst score and its gains over the
        network without a penalty, and ``"environments"``, with every score. With two
        environments, ``"within"`` holds the scores on held-out rows of both.
    helped : list of str
        The penalties that beat the network without one, in a new environment.
    beats_constant : list of str
        The models that beat the constant there.
    """

    helped: list[str]
    beats_constant: list[str]


def compare_penalties(
    estimator: BaseEstimator,
    X: MatrixLike,
    y: ArrayLike,
    groups: ArrayLike,
    penalties: "Sequence[str | Penalty] | Mapping[str, str | Penalty] | None" = None,
    *,
    scoring: Scoring = None,
    n_jobs: int | None = None,
    verbose: bool = False,
    random_state: int | np.random.RandomState | None = 0,
) -> PenaltyComparison:
    """Hold out each environment in turn, and say whether any penalty helped.

    The penalties stand beside the same network without one (``"erm"``), a linear model
    and a constant. One model beats another if it is better in the mean or in the worst
    environment, and worse in neither, by paired 95% intervals that allow for the
    number of comparisons. Up to ten environments, the intervals come from resampling
    each one's rows. More are held out in six folds, and are resampled themselves.

    Parameters
    ----------
    estimator : skinv estimator, or a pipeline that ends in one
        Only its penalty is varied, so leave ``penalty_weight`` at "auto".
    X, y : array-like
        The features and the targets.
    groups : array-like of shape (n_samples,)
        Each row's environment. With only two, no penalty can be tried on a new one;
        the result says so, and compares them on held-out rows instead.
    penalties : list, or dict by label, default=None
        Names or objects. None is "irm", "vrex" and, unless the model is linear, "leir".
    scoring : str, scorer or None, default=None
        None is accuracy, or the negated root mean squared error. A scorer of your own
        may ask the model for predictions, but gets row numbers in place of X.
    n_jobs : int, default=None
        Fits in parallel.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int, RandomState or None, default=0
        Seeds the resampling, and the networks if they have no seed.

    Returns
    -------
    PenaltyComparison
    """
    task, scoring = task_and_scoring(estimator, scoring)
    labels = LabelSummary.of(y, groups, task, count_rows(X), "compare_penalties")
    rng = check_random_state(random_state)
    baselines, penalised = _make_models(estimator, penalties, task, rng)
    y = np.asarray(native_labels(y))
    study = Study(indexable(X)[0], y, labels, _PLAIN, scoring, n_jobs, verbose, rng)
    n_environments = len(labels.environments)
    n_folds = n_environments if n_environments <= FEW_ENVIRONMENTS else _SHARED_FOLDS
    # By first appearance, so that renaming the environments changes no fold.
    first_rows = np.array([rows[0] for rows in labels.members])[labels.index]
    folds = list(GroupKFold(n_folds).split(first_rows, groups=first_rows))

    if n_environments > 2:
        names, scores = study.run({**baselines, **penalised}, folds)
        helped = [
            name for name in penalised if _beats(scores, name, _PLAIN, len(penalised))
        ]
        findings, extra = [_describe_help(helped, scores)], {}
    else:
        prefix, _ = find_model(estimator, "")
        alone = clone(baselines[_PLAIN]).set_params(**{f"{prefix}penalty": None})
        names, scores = study.run({**baselines, _PLAIN: alone}, folds)
        held_out = sample_within_environments(
            rng.permutation(len(first_rows)), labels.index, 0.3
        )
        split = np.setdiff1d(np.arange(len(first_rows)), held_out), held_out
        extra = {
            "within": _by_environment(*study.run({**baselines, **penalised}, [split]))
        }
        helped, findings = [], [_TWO_ENVIRONMENTS]

    winners = [
        name for name in scores if _beats(scores, name, _CONSTANT, len(scores) - 1)
    ]
    findings.append(
        f"Better than the constant: {', '.join(winners)}."
        if winners
        else (
            "Nothing beats the constant in a new environment: what these models learn "
            "does not carry over."
        )
    )
    unit = (
        "the rows of these environments"
        if n_folds == n_environments
        else "the environments"
    )
    findings.append(
        f"Scores are {scoring} on held-out environments; greater is better. Gains are "
        "over the network with no penalty, ± a paired 95% interval from resampling "
        f"{unit}. They rest on one training run per fold."
    )
    findings += [f"{name} diverged, and is left out." for name in study.diverged]
    tables = {
        "models": _summarise(scores, len(penalised)),
        "environments": _by_environment(names, scores),
        **extra,
    }
    return PenaltyComparison(findings, tables, helped, winners)


_TWO_ENVIRONMENTS = (
    "With two environments, holding one out leaves a single one, and a penalty needs "
    "two to train on. So this can't tell whether a penalty helps in a new environment: "
    "that takes a third. It does show how the baselines carry over from each to the "
    "other, and under 'within', how even the penalties make the scores on held-out "
    "rows of both."
)


def _flatten(X: MatrixLike) -> MatrixLike:
    return X.reshape(len(X), -1) if getattr(X, "ndim", 2) > 2 else X


def _make_models(
    estimator: BaseEstimator, penalties: Any, task: Task, rng: np.random.RandomState
) -> tuple[dict[str, BaseEstimator], dict[str, BaseEstimator]]:
    """Return the baselines and the penalised networks, by label."""
    prefix, model = find_model(estimator, "Pass one, or a pipeline that ends in one.")
    if hasattr(estimator, "refit"):
        raise ValueError(
            f"{type(estimator).__name__} is a search, and the penalties would each "
            "need another. Pass its estimator, or its best_estimator_."
        )
    if penalties is None:
        is_linear = np.size(getattr(model, "hidden_layer_sizes", 1)) == 0
        penalties = ["irm", "vrex"] if is_linear else ["irm", "vrex", "leir"]
    if isinstance(penalties, str | BaseEstimator):
        penalties = [penalties]
    if not isinstance(penalties, Mapping):
        penalties = {str(penalty): penalty for penalty in penalties}
    if not penalties or penalties.keys() & {_PLAIN, _LINEAR, _CONSTANT}:
        raise ValueError("Pass at least one penalty, and label none as a baseline is.")
    seed = rng.randint(2**31) if model.random_state is None else model.random_state

    def network(penalty: "str | Penalty | None") -> BaseEstimator:
        clone(model).set_params(penalty=penalty)._check_penalty()  # before any fit
        params = {f"{prefix}penalty": penalty, f"{prefix}random_state": seed}
        return clone(estimator).set_params(**params)

    is_classes = task == "classification"
    linear = Ridge()
    if is_classes:
        linear = LogisticRegression(max_iter=1000, class_weight=model.class_weight)
    linear = make_pipeline(FunctionTransformer(_flatten), linear)
    baselines = {
        _CONSTANT: DummyClassifier() if is_classes else DummyRegressor(),
        _LINEAR: clone(estimator).set_params(**{prefix[:-2]: linear})
        if prefix
        else linear,
        _PLAIN: network("erm"),
    }
    return baselines, {label: network(penalty) for label, penalty in penalties.items()}


def _gain(
    scores: dict[str, _Floats],
    name: str,
    other: str,
    aggregate: str,
    n_comparisons: int,
) -> tuple[float, float]:
    """Return a paired difference, and the half-width of its interval."""
    combine = _AGGREGATES[aggregate]
    gains = combine(scores[name], axis=1) - combine(scores[other], axis=1)
    z = norm.isf(0.025 / (n_comparisons * len(_AGGREGATES)))
    return float(gains[0]), float(z * np.nanstd(gains[1:], ddof=1))


def _beats(
    scores: dict[str, _Floats], name: str, other: str, n_comparisons: int
) -> bool:
    if name not in scores:
        return False
    gains = [_gain(scores, name, other, each, n_comparisons) for each in _AGGREGATES]
    return any(gain > margin for gain, margin in gains) and not any(
        gain < -margin for gain, margin in gains
    )


def _describe_help(helped: list[str], scores: dict[str, _Floats]) -> str:
    if not helped:
        return "No penalty helped: none beats the same network without one."
    best = max(helped, key=lambda name: scores[name][0].min())
    return (
        f"A penalty helped: {', '.join(helped)}. With {best}, the worst environment "
        f"scores {scores[best][0].min():.3g}, against {scores[_PLAIN][0].min():.3g} "
        "without."
    )


def _summarise(scores: dict[str, _Floats], n_comparisons: int) -> Table:
    table = []
    for name, values in scores.items():
        row: dict[str, Any] = {"model": name}
        for aggregate, combine in _AGGREGATES.items():
            gain, margin = _gain(scores, name, _PLAIN, aggregate, n_comparisons)
            row |= {
                aggregate: float(combine(values[0])),
                f"{aggregate} gain": gain,
                f"{aggregate} ±": margin,
            }
        table.append(row)
    return table


def _by_environment(names: list[Any], scores: dict[str, _Floats]) -> Table:
    return [
        {
            "environment": name,
            **{model: float(values[0, i]) for model, values in scores.items()},
        }
        for i, name in enumerate(names)
    ]
