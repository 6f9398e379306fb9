"""Whether a penalty helps in an environment that training has not seen."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import get_scorer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import check_random_state

from .._core._checks import MatrixLike, Task, count_rows
from .._core._groups import sample_within_environments
from .._core._nested import find_model
from .._core._sklearn import metric_of, take_rows
from .._reporting._report import Report, Table, with_sign
from ..exceptions import EnvironmentWarning
from ..metrics._names import everyday, scorer_name
from ..metrics._responses import estimator_task
from ..metrics._subsets import Scoring
from ..model_selection._held_out import (
    Dataset,
    Split,
    deal_environments,
    predict_held_out,
)
from ._held_out_scores import AGGREGATES, FEW_ENVIRONMENTS, HeldOutScores
from ._labels import LabelSummary
from ._performance import task_and_scoring

if TYPE_CHECKING:
    from ..penalties import Penalty

_Models = dict[str, BaseEstimator]

_CALLER = "compare_penalties"
_PLAIN, _LINEAR, _CONSTANT = "no penalty", "linear", "constant"
_SHARED_FOLDS = 6


@dataclass(repr=False, eq=False)
class PenaltyComparison(Report):
    """Which penalties helped in held-out environments, as findings and tables.

    `compare_penalties` returns it. Print it, or call `to_frame`.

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
    scoring : str
        The scorer's name. `tables` keep its sign, and print a loss as positive.

    See Also
    --------
    compare_penalties : Makes it.

    Examples
    --------
    >>> from skinv import InvariantMLPClassifier
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.inspection import compare_penalties
    >>> X, y, site = make_spurious_classification(
    ...     360, spurious_flips=[0.1] * 12, random_state=0
    ... )
    >>> model = InvariantMLPClassifier(learning_rate=0.1, max_epochs=3)
    >>> comparison = compare_penalties(model, X, y, site, ["groupdro"])
    >>> comparison.helped, list(comparison.to_frame().index)
    ([], ['constant', 'linear', 'no penalty', 'groupdro'])
    """

    helped: list[str]
    beats_constant: list[str]
    scoring: str = "score"

    def _shown(self) -> dict[str, Table]:
        sign = everyday(self.scoring)[1]
        shown = {
            name: with_sign(table, sign, list(table[0])[1:])
            for name, table in self.tables.items()
        }
        return shown | {"models": with_sign(self.tables["models"], sign, AGGREGATES)}


def compare_penalties(
    estimator: BaseEstimator,
    X: MatrixLike,
    y: ArrayLike,
    groups: ArrayLike,
    penalties: "Sequence[str | Penalty] | Mapping[str, str | Penalty] | None" = None,
    *,
    others: Mapping[str, BaseEstimator] | None = None,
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
    each one's rows. More are held out in six folds, and are resampled themselves. An
    environment of few rows beside large ones counts less, and a handful not at all.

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
    others : dict of estimators by label, default=None
        More models to compare, of any kind. They get X as it is, and ``groups`` if they
        take it.
    scoring : str, scorer or None, default=None
        None is accuracy, or the negated root mean squared error.
    n_jobs : int, default=None
        Fits in parallel.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int, RandomState or None, default=0
        Seeds the resampling, and the networks if they have no seed.

    Returns
    -------
    PenaltyComparison

    See Also
    --------
    PenaltyComparison : The result.
    skinv.validate : Compares models of any kind, and forecasts their scores.

    Examples
    --------
    These twelve sites are all alike, so a penalty has nothing to gain.

    >>> from skinv import InvariantMLPClassifier
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.inspection import compare_penalties
    >>> X, y, site = make_spurious_classification(
    ...     360, spurious_flips=[0.1] * 12, random_state=0
    ... )
    >>> model = InvariantMLPClassifier(learning_rate=0.1, max_epochs=3)
    >>> comparison = compare_penalties(model, X, y, site, ["groupdro"])
    >>> print(comparison.findings[0])
    No penalty helped: none beats the same network without one.
    """
    task, scoring = task_and_scoring(estimator, scoring)
    rng, others = check_random_state(random_state), dict(others or {})
    baselines, penalised = _make_models(estimator, penalties, task, rng)
    _check_others(others, [*baselines, *penalised, "environment"], task)
    data, labels, notes = _without_strays(X, y, groups, task)
    n_comparisons = len(penalised) + len(others)
    metric, sign = everyday(scorer_name(scoring))

    def score(models: _Models, splits: list[Split]) -> HeldOutScores:
        results: Any = predict_held_out(
            models,
            data,
            splits,
            keep_models=not metric_of(get_scorer(scoring)),
            n_jobs=n_jobs,
            verbose=verbose,
        )
        if isinstance(results[_PLAIN], Exception):
            raise results[_PLAIN]
        for name in [name for name in models if isinstance(results[name], Exception)]:
            notes.append(f"{name} diverged, and is left out.")
            del results[name]
        return HeldOutScores.of(results, labels, scoring, rng)

    models, extra = baselines | penalised | others, {}
    if len(labels.environments) > 2:
        scores = score(models, _hold_out(labels))
        helped = scores.that_beat(_PLAIN, penalised, n_comparisons)
        findings = [_describe_help(helped, scores, sign)]
    else:
        prefix, _ = find_model(estimator, "")
        alone = clone(baselines[_PLAIN]).set_params(**{f"{prefix}penalty": None})
        scores = score(baselines | {_PLAIN: alone} | others, _hold_out(labels))
        shuffled = rng.permutation(len(labels.index))
        test = sample_within_environments(shuffled, labels.index, 0.3)
        extra["within"] = score(
            models, [(np.setdiff1d(shuffled, test), test)]
        ).by_environment()
        helped, findings = [], [_TWO_ENVIRONMENTS]

    if others:
        better = ", ".join(scores.that_beat(_PLAIN, others, n_comparisons)) or "none"
        findings.append(f"Of the other models, these beat the plain network: {better}.")
    winners = scores.that_beat(_CONSTANT, models, len(scores.scores) - 1)
    is_few = len(labels.environments) <= FEW_ENVIRONMENTS
    findings += [
        f"Better than the constant: {', '.join(winners)}."
        if winners
        else "Nothing beats the constant in a new environment: what these models learn "
        "does not carry over.",
        f"Scores are the {metric} on held-out environments; "
        f"{'greater' if sign > 0 else 'less'} is better. Gains are improvements over "
        "the network with no penalty, ± a paired 95% interval from resampling "
        f"{'the rows of these' if is_few else 'the'} environments. They rest on one "
        "training run per fold.",
    ]
    is_unscored = np.array(
        [name not in scores.environments for name in labels.environments]
    )
    if is_unscored.any():
        notes.append(
            f"The scores leave out {labels.name(is_unscored)}, where there is none."
        )
    tables = {
        "models": _summarise(scores, n_comparisons),
        "environments": scores.by_environment(),
        **extra,
    }
    return PenaltyComparison(
        findings + notes, tables, helped, winners, scorer_name(scoring)
    )


def _without_strays(
    X: MatrixLike, y: ArrayLike, groups: ArrayLike, task: Task
) -> tuple[Dataset, LabelSummary, list[str]]:
    """Drop the environments of no weight: a network would count them in full."""
    labels = LabelSummary.of(y, groups, task, count_rows(X), _CALLER)
    data = Dataset(X, y, groups, _CALLER)
    if labels.weights.all():
        return data, labels, []
    note = (
        f"The environments {labels.name(labels.weights == 0)} have too few rows "
        "beside the others, and are left out. Check groups for a mistyped name."
    )
    if np.count_nonzero(labels.weights) < 2:
        raise ValueError(
            f"{note} That leaves one environment, and a comparison takes two."
        )
    warnings.warn(note, EnvironmentWarning, stacklevel=3)
    (rows,) = np.nonzero(labels.weights[labels.index])
    X, y, groups = (take_rows(each, rows) for each in (data.X, data.y, data.groups))
    labels = LabelSummary.of(y, groups, task, len(rows), _CALLER)
    return Dataset(X, y, groups, _CALLER), labels, [note]


def _hold_out(labels: LabelSummary) -> list[Split]:
    n_folds = len(labels.environments)
    n_folds = n_folds if n_folds <= FEW_ENVIRONMENTS else _SHARED_FOLDS
    return labels.learnable(deal_environments(labels.index, n_folds))


def _check_others(others: _Models, taken: list[str], task: Task) -> None:
    for label, other in others.items():
        if label in taken or not isinstance(label, str):
            raise ValueError(
                f"others can't use the label {label!r}. Pass a text of its own."
            )
        if not hasattr(other, "fit") or estimator_task(other) != task:
            raise ValueError(
                f"others[{label!r}] is no estimator for {task}. Pass one that is."
            )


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
) -> tuple[_Models, _Models]:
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
        if (getattr(model, "screening", ""), model.penalty_weight) == ("auto", "auto"):
            params[f"{prefix}screening"] = (
                True  # or its gain would pass for a penalty's
            )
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


def _describe_help(helped: list[str], scores: HeldOutScores, sign: int) -> str:
    if not helped:
        return "No penalty helped: none beats the same network without one."
    worst = {name: scores.overall(name, "worst")[0] for name in [*helped, _PLAIN]}
    best = max(helped, key=worst.__getitem__)
    return (
        f"A penalty helped: {', '.join(helped)}. With {best}, the worst environment "
        f"scores {sign * worst[best]:.3g}, against {sign * worst[_PLAIN]:.3g} without."
    )


def _summarise(scores: HeldOutScores, n_comparisons: int) -> Table:
    table: Table = [{"model": name} for name in scores.scores]
    for row in table:
        for each in AGGREGATES:
            row[each] = float(scores.overall(row["model"], each)[0])
            gain = scores.gain(row["model"], _PLAIN, each, n_comparisons)
            row[f"{each} gain"], row[f"{each} ±"] = gain
    return table
