"""Whether a penalty helps in an environment that training has not seen."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import check_random_state, indexable

from .._core._checks import as_seed
from .._core._groups import sample_within_environments
from .._core._nested import find_model
from .._core._sites import Sites
from .._core._sklearn import metric_of, take_rows
from .._core._subjects import MIN_CELL_SIZE
from .._core._types import MatrixLike, Split
from .._inputs import Labels
from .._outcomes import _Estimates, estimator_task
from .._reporting._report import Report, Table, with_sign
from .._reporting._small_cells import SmallCells, blanked, check_min_cell_size
from ..exceptions import EnvironmentWarning
from ..metrics._by_environment import defined_only
from ..metrics._comparison import FEW_SITES, Gain, mean_gain, worst_gain, worst_score
from ..metrics._names import everyday
from ..metrics._resampled import one_scorer
from ..metrics._subsets import Scoring
from ..model_selection._held_out import Dataset, predict_held_out
from ._performance import read_labels

if TYPE_CHECKING:
    from ..penalties import Penalty

_Models = dict[str, BaseEstimator]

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
            for name, table in self._public.items()
        }
        return shown | {
            "models": with_sign(self._public["models"], sign, ["mean", "worst"])
        }


def compare_penalties(
    estimator: BaseEstimator,
    X: MatrixLike,
    y: ArrayLike,
    groups: ArrayLike,
    penalties: Sequence[str | Penalty] | Mapping[str, str | Penalty] | None = None,
    *,
    others: Mapping[str, BaseEstimator] | None = None,
    scoring: Scoring = None,
    min_cell_size: int = MIN_CELL_SIZE,
    n_jobs: int | None = None,
    verbose: bool = False,
    random_state: int | np.random.RandomState | None = 0,
) -> PenaltyComparison:
    """Hold out each environment in turn, and say whether any penalty helped.

    The penalties stand beside the same network without one (``"erm"``), a linear model
    and a constant. One model beats another if it is better in the mean or in the worst
    environment, and worse in neither, by 95% intervals that allow for the number of
    comparisons. The mean is tested as `skinv.validate` tests it. More than ten
    environments are held out in six folds. An environment of few rows beside large
    ones counts less, and a handful not at all.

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
    min_cell_size : int, default=5
        The page and the printed report withhold what rests on fewer rows, and
        what that could be worked out from. ``to_frame`` keeps it.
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
    least = check_min_cell_size(min_cell_size)
    labels = read_labels(estimator, X, y, groups, "compare_penalties")
    task, (name, scorer) = labels.outcome.task, one_scorer(scoring, labels.outcome)
    rng, others = check_random_state(random_state), dict(others or {})
    baselines, penalised = _make_models(estimator, penalties, task, rng)
    _check_others(others, [*baselines, *penalised, "environment"], task)
    X, labels, notes = _without_strays(X, labels)
    outcome, sites, seed = labels.outcome, labels.sites, as_seed(random_state)
    data = Dataset(X, outcome.decode(labels.target), sites)
    n_comparisons, (metric, sign) = len(penalised) + len(others), everyday(name)

    def score(models: _Models, splits: list[Split]) -> _Scores:
        options: Any = {"n_jobs": n_jobs, "verbose": verbose}
        options["keep_models"] = not metric_of(scorer)
        fits = predict_held_out(models, outcome, data, splits, **options)
        if _PLAIN in fits.errors:
            raise fits.errors[_PLAIN]
        notes.extend(f"{model} diverged, and is left out." for model in fits.errors)
        found = {
            model: fits.measure(model, {name: scorer}, seed)[name.removeprefix("neg_")]
            for model in fits.estimators
        }
        record = fits.record
        cells = labels.small_cells(least)
        cells |= Labels(record.outcome, record.target, record.sites).small_cells(least)
        return _Scores(found, record.sites, name, sites, cells)

    models = baselines | penalised | others
    extra = {}
    suppressed = {}
    n_folds = len(sites) if len(sites) <= FEW_SITES else _SHARED_FOLDS
    splits = labels.learnable(sites.folds(n_folds))
    if len(sites) > 2:
        scores = score(models, splits)
        helped = scores.that_beat(_PLAIN, penalised, n_comparisons)
        findings = [_describe_help(helped, scores)]
    else:
        prefix, _ = find_model(estimator, "")
        alone = clone(baselines[_PLAIN]).set_params(**{f"{prefix}penalty": None})
        scores = score(baselines | {_PLAIN: alone} | others, splits)
        shuffled = rng.permutation(len(sites.index))
        test = sample_within_environments(shuffled, sites.index, 0.3)
        within = score(models, [(np.setdiff1d(shuffled, test), test)])
        extra["within"] = within.by_environment()
        if within.cells.outcomes:
            suppressed["within"] = within.cells.blank(extra["within"])
        helped, findings = [], [_TWO_ENVIRONMENTS]

    if others:
        better = ", ".join(scores.that_beat(_PLAIN, others, n_comparisons)) or "none"
        findings.append(f"Of the other models, these beat the plain network: {better}.")
    winners = scores.that_beat(_CONSTANT, models, len(scores.found) - 1)
    findings += [
        f"Better than the constant: {', '.join(winners)}."
        if winners
        else "Nothing beats the constant in a new environment: what these models learn "
        "does not carry over.",
        f"Scores are the {metric} on held-out environments; "
        f"{'greater' if sign > 0 else 'less'} is better. Gains are improvements over "
        "the network with no penalty, ± a 95% interval. A mean gain within it still "
        "counts if every environment shows it. They rest on one training run per fold.",
    ]
    environments = scores.by_environment()
    scored = {row["environment"] for row in environments}
    if unscored := sites.listed(np.array([key not in scored for key in sites.keys])):
        notes.append(f"The scores leave out {unscored}, where there is none.")
    tables = {"models": scores.summary(n_comparisons), "environments": environments}
    if scores.cells.outcomes:
        suppressed["environments"] = scores.cells.blank(environments)
    if scores.is_worst_withheld:
        columns = ["worst", "worst gain", "worst ±"]
        suppressed["models"] = [blanked(row, columns) for row in tables["models"]]
    return PenaltyComparison(
        findings + notes,
        tables | extra,
        helped,
        winners,
        name,
        _suppressed=suppressed,
        _min_cell_size=least,
    )


class _Scores:
    """One metric of several models. Scores have the scorer's sign, unlike `found`."""

    def __init__(
        self,
        found: dict[str, _Estimates],
        sites: Sites,
        scoring: str,
        given: Sites,
        cells: SmallCells,
    ):
        self.cells = cells
        self.found, self.sites, self.sign = found, sites, everyday(scoring)[1]
        totals = np.sum([each.values for each in found.values()], axis=0)
        sized = dict.fromkeys(given.keys, (np.nan, 0))
        sized.update(
            zip(sites.keys, zip(totals, sites.sizes, strict=True), strict=True)
        )
        self._scored = defined_only(sized, scoring)

    def gains(self, model: str, other: str, n_comparisons: int) -> dict[str, Gain]:
        pair = self.found[model], self.found[other], self.sign, self.sites
        risk = 0.05 / (2 * n_comparisons)
        return {"mean": mean_gain(*pair, risk), "worst": worst_gain(*pair, risk)}

    def that_beat(self, other: str, models: Iterable[str], n: int) -> list[str]:
        """Return those that are better by one gain, and worse by neither."""
        return [
            model
            for model in filter(self.found.__contains__, models)
            if sum(gain.sign for gain in self.gains(model, other, n).values()) > 0
        ]

    def worst(self, model: str) -> float:
        return self.sign * worst_score(self.found[model], self.sign, self.sites)

    @property
    def is_worst_withheld(self) -> bool:
        """Whether any model's worst score is one that a reader may not see."""
        for found in self.found.values():
            place, _ = self.sites.extremes(self.sign * found.values)
            if self.sites.keys[place] in self.cells.outcomes:
                return True
        return False

    def summary(self, n_comparisons: int) -> Table:
        table: Table = [{"model": model} for model in self.found]
        for row, (model, found) in zip(table, self.found.items(), strict=True):
            mean = self.sign * self.sites.average(found.values)
            scores = {"mean": mean, "worst": self.worst(model)}
            for each, gain in self.gains(model, _PLAIN, n_comparisons).items():
                row[each] = scores[each]
                row[f"{each} gain"], row[f"{each} ±"] = gain.value, gain.reach
        return table

    def by_environment(self) -> Table:
        return [
            {"environment": key}
            | {m: self.sign * float(each.values[i]) for m, each in self.found.items()}
            for i, key in enumerate(self.sites.keys)
            if key in self._scored
        ]


def _without_strays(
    X: MatrixLike, labels: Labels
) -> tuple[MatrixLike, Labels, list[str]]:
    """Drop the environments of no weight: a network would count them in full."""
    sites = labels.sites
    if sites.is_counted.all():
        return X, labels, []
    note = (
        f"The environments {sites.listed(~sites.is_counted)} have too few rows "
        "beside the others, and are left out. Check groups for a mistyped name."
    )
    if sites.is_counted.sum() < 2:
        raise ValueError(
            f"{note} That leaves one environment, and a comparison takes two."
        )
    warnings.warn(note, EnvironmentWarning, stacklevel=3)
    (rows,) = np.nonzero(sites.is_counted[sites.index])
    return take_rows(indexable(X)[0], rows), labels.take(rows), [note]


def _check_others(others: _Models, taken: list[str], task: str) -> None:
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
    estimator: BaseEstimator, penalties: Any, task: str, rng: np.random.RandomState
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

    def network(penalty: str | Penalty | None) -> BaseEstimator:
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


def _describe_help(helped: list[str], scores: _Scores) -> str:
    if not helped:
        return "No penalty helped: none beats the same network without one."
    if scores.is_worst_withheld:
        return f"A penalty helped: {', '.join(helped)}."
    best = max(helped, key=scores.worst)
    ours, theirs = (scores.sign * scores.worst(model) for model in (best, _PLAIN))
    return (
        f"A penalty helped: {', '.join(helped)}. With {best}, the worst environment "
        f"scores {ours:.3g}, against {theirs:.3g} without."
    )
