"""`compare_penalties`: whether a penalty helps in an environment that is new.

The same network is cross-validated with each penalty and without any. The folds, the
constant and linear baselines and the paired t-test of the mean score come from
`validate`, through its class `CrossValidation`. This file adds a test of the worst
environment's score, which most penalties aim to raise, and writes the report.

A model's *label* here is its name in the tables, whereas the variable `labels` holds
the rows' targets and environments. A `Noun` is the word that the report uses for an
environment, such as "hospital", and comes from the name of the column ``groups``.
"""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.utils import check_random_state, indexable

from .._core._checks import as_seed
from .._core._nested import find_model
from .._core._sampling import sample_within_environments
from .._core._sites import Sites
from .._core._sklearn import take_rows
from .._core._subjects import MIN_CELL_SIZE
from .._core._text import format_names
from .._core._types import MatrixLike, Split
from .._inputs import Inputs, Labels
from .._outcomes import _Estimates, estimator_task
from .._reporting._noun import Noun, column_name
from .._reporting._report import Report, Table, with_sign
from .._reporting._small_cells import SmallCells, blanked, check_min_cell_size
from ..exceptions import EnvironmentWarning
from ..metrics._by_environment import defined_only
from ..metrics._comparison import Gain, worst_gain, worst_score
from ..metrics._names import metric_label, score_sign
from ..metrics._scoring_argument import one_scorer
from ..metrics._subsets import Scoring
from ..model_selection._held_out import Dataset
from ..preprocessing import _FeatureEncoder, _TableEncoder
from ..validation import CrossValidation, HeldOutResults, paired_gain
from ._scores import read_labels

if TYPE_CHECKING:
    from ..penalties import Penalty

    _Penalties = Sequence[str | Penalty] | Mapping[str, str | Penalty] | None

_Models = dict[str, BaseEstimator]  # by their labels in the tables

_UNPENALISED = "no penalty"
_BASELINES = ("constant", "linear", _UNPENALISED)
# The significance level of a finding. It is divided by the number of tests behind that
# finding (Bonferroni's correction).
_ALPHA = 0.05
# With only two environments, the penalties are compared on this customary share of each
# environment's rows.
_TEST_SHARE = 0.3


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
        The scorer's name. In `tables`, a greater score is better, so a loss is
        negative. The printed report shows a loss as positive.
    """

    helped: list[str]
    beats_constant: list[str]
    scoring: str = "score"

    def _shown(self) -> dict[str, Table]:
        """Return the tables as they are printed, with each loss made positive.

        The gains keep their sign, so a positive gain is always an improvement.
        """
        sign = score_sign(self.scoring)
        shown = {}
        # `_public` is `tables` with the small cells withheld.
        for name, table in self._public.items():
            # The other tables have a column of scores for each model.
            scores = ["mean", "worst"] if name == "models" else list(table[0])[1:]
            shown[name] = with_sign(table, sign, scores)
        return shown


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

    The penalties are compared with the same network without one (``"erm"``). The folds,
    a linear and a constant baseline, and the test of the mean score are those of
    `skinv.validate`, so more than ten environments are held out in ten folds.

    One model beats another if it is significantly better in the mean or in the worst
    environment, and significantly worse in neither. The 95% intervals allow for the
    number of comparisons. A small environment beside large ones counts less, and one of
    a handful of rows is left out.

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
        None is accuracy, or the negated root mean squared error. For the linear
        baseline, a scorer gets that model's encoded features in place of X.
    min_cell_size : int, default=5
        The page and the printed report withhold any figure that rests on fewer rows,
        and the figures from which it could be worked out. ``to_frame`` keeps them all.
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
    These three sites are all alike, so a penalty has nothing to gain.

    >>> from skinv import InvariantMLPClassifier
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.inspection import compare_penalties
    >>> X, y, site = make_spurious_classification(
    ...     300, spurious_flips=[0.1] * 3, random_state=0
    ... )
    >>> model = InvariantMLPClassifier(learning_rate=0.1, max_epochs=3)
    >>> comparison = compare_penalties(model, X, y, site, ["groupdro"])
    >>> print(comparison.findings[0])
    No penalty helped: none beats the same network without one.
    """
    min_cell_size = check_min_cell_size(min_cell_size)
    rng = check_random_state(random_state)
    groups_name = column_name(groups)
    noun = Noun.of(groups_name)
    labels = read_labels(estimator, Inputs(X, y, groups), "compare_penalties")
    scorer_name, scorer = one_scorer(scoring, labels.outcome)
    unpenalised, penalised = _make_networks(estimator, penalties, rng)
    others = dict(others or {})
    _check_others(others, penalised, labels.outcome.task)
    X, labels, notes = _without_tiny_environments(X, labels, noun)

    data = Dataset.of(X, labels.outcome, labels.target, labels.sites)
    cv = CrossValidation(
        data, labels, {scorer_name: scorer}, as_seed(random_state), n_jobs, verbose
    )
    experiment = _Experiment(cv, _linear_features(estimator, X), min_cell_size)
    models = {_UNPENALISED: unpenalised} | penalised | others
    n_comparisons = len(penalised) + len(others)

    # The `_Scores` for each table, by the table's name. All verdicts rest on the scores
    # in held-out environments.
    scores = {}
    if len(labels.sites) > 2:
        held_out = experiment.run(models, cv.splits())
        helped = held_out.that_beat(_UNPENALISED, penalised, n_comparisons)
        findings = [_describe_help(helped, held_out, noun)]
        scores["environments"] = held_out
    else:
        # Only one environment is left to train on, and even the penalty "erm" requires
        # two. So the network is trained with penalty=None, which requires no groups.
        prefix, _ = find_model(estimator, "")
        plain = clone(unpenalised).set_params(**{f"{prefix}penalty": None})
        held_out = experiment.run({_UNPENALISED: plain} | others, cv.splits())
        helped = []
        findings = [_describe_two_environments(noun)]
        scores["environments"] = held_out
        scores["within"] = experiment.run(models, [_split_within(labels.sites, rng)])

    if others:
        better = held_out.that_beat(_UNPENALISED, others, n_comparisons)
        names = ", ".join(better) or "none"
        findings.append(f"Of the other models, these beat the plain network: {names}.")
    n_besides_constant = len(held_out.models) - 1
    beats_constant = held_out.that_beat(
        held_out.results.constant, held_out.models, n_besides_constant
    )
    findings.append(_describe_constant(beats_constant, noun))
    findings.append(_describe_tables(scorer_name, noun))

    tables = {"models": held_out.summary(n_comparisons)}
    suppressed = {}  # a copy of each table that has small cells, with those blanked
    if held_out.is_worst_withheld:
        withheld = ["worst", "worst gain", "worst ±"]
        suppressed["models"] = [blanked(row, withheld) for row in tables["models"]]
    for name, each in scores.items():
        tables[name] = each.by_environment()
        # `outcomes` is the set of the environments whose scores must be withheld for
        # privacy, and `blank` returns the table with those scores emptied.
        if each.small_cells.outcomes:
            suppressed[name] = each.small_cells.blank(tables[name])
        notes += [note for note in each.notes if note not in notes]
    is_unscored = np.array([key not in held_out.scored for key in labels.sites.keys])
    if is_unscored.any():
        unscored = labels.sites.listed(is_unscored)
        notes.append(f"The scores leave out {unscored}, where there is none.")

    return PenaltyComparison(
        findings + notes,
        tables,
        helped=helped,
        beats_constant=beats_constant,
        scoring=scorer_name,
        _suppressed=suppressed,
        _min_cell_size=min_cell_size,
        _groups_name=groups_name,
    )


def _make_networks(
    estimator: BaseEstimator, penalties: _Penalties, rng: np.random.RandomState
) -> tuple[BaseEstimator, _Models]:
    """Return a copy of the estimator without a penalty, and one with each penalty."""
    # `model` is the network, and `prefix` starts the names of its parameters in a
    # pipeline, as in "model__". The text is the error's advice if there is no network.
    prefix, model = find_model(estimator, "Pass one, or a pipeline that ends in one.")
    if hasattr(estimator, "refit"):
        raise ValueError(
            f"{type(estimator).__name__} is a search, and the penalties would each "
            "need another. Pass its estimator, or its best_estimator_."
        )
    if penalties is None:
        penalties = ["irm", "vrex"]
        # LEIR acts on a learnt representation, which a linear model lacks.
        if np.size(getattr(model, "hidden_layer_sizes", 1)) > 0:
            penalties.append("leir")
    if isinstance(penalties, str | BaseEstimator):
        penalties = [penalties]
    if not isinstance(penalties, Mapping):
        penalties = {str(penalty): penalty for penalty in penalties}
    if not penalties or any(label in _BASELINES for label in penalties):
        raise ValueError(
            "Pass at least one penalty, under a label other than "
            f"{format_names(_BASELINES)}."
        )

    # The networks must differ in nothing but the penalty, so they share a seed. They
    # also all screen out noise columns, which screening="auto" does for only some
    # penalties.
    seed = rng.randint(2**31) if model.random_state is None else model.random_state
    shared = {f"{prefix}random_state": seed}
    if getattr(model, "screening", None) == "auto" and model.penalty_weight == "auto":
        shared[f"{prefix}screening"] = True

    def with_penalty(penalty: str | Penalty) -> BaseEstimator:
        # Raise for an invalid penalty now, before any time is spent on fitting.
        clone(model).set_params(penalty=penalty)._check_penalty()
        return clone(estimator).set_params(**shared, **{f"{prefix}penalty": penalty})

    penalised = {label: with_penalty(penalty) for label, penalty in penalties.items()}
    return with_penalty("erm"), penalised


def _check_others(others: _Models, penalised: _Models, task: str) -> None:
    """Raise unless each other model has an unused label and suits the task."""
    taken = {*_BASELINES, *penalised, "environment"}  # the tables' other columns
    for label, other in others.items():
        if label in taken or not isinstance(label, str):
            raise ValueError(
                f"others can't use the label {label!r}. Pass a text of its own."
            )
        if not hasattr(other, "fit") or estimator_task(other) != task:
            raise ValueError(
                f"others[{label!r}] is no estimator for {task}. Pass one that is."
            )


def _without_tiny_environments(
    X: MatrixLike, labels: Labels, noun: Noun
) -> tuple[MatrixLike, Labels, list[str]]:
    """Drop the environments that are too small to count.

    A network would give a tiny environment as much weight as a large one. Returns X and
    the labels of the remaining rows, and a note for the report if any were dropped.
    """
    sites = labels.sites
    if sites.is_counted.all():
        return X, labels, []
    note = (
        f"The {noun.plural} {sites.listed(~sites.is_counted)} have too few rows "
        "beside the others, and are left out. Check groups for a mistyped name."
    )
    if sites.is_counted.sum() < 2:
        raise ValueError(f"{note} That leaves one {noun}, and a comparison takes two.")
    warnings.warn(note, EnvironmentWarning, stacklevel=3)
    rows = np.flatnonzero(sites.is_counted[sites.index])
    return take_rows(indexable(X)[0], rows), labels.take(rows), [note]


def _linear_features(estimator: BaseEstimator, X: MatrixLike) -> MatrixLike | None:
    """Return X as scaled numbers for the linear baseline, or None if that fails.

    X is encoded once for all folds. The encoding doesn't use y, so it can't reveal the
    held-out rows' targets.
    """
    # The networks' own fits give any warnings about X.
    with warnings.catch_warnings(action="ignore"):
        if isinstance(estimator, Pipeline) and len(estimator) > 1:
            with suppress(TypeError, ValueError):  # a step that needs y is left out
                X = clone(estimator[:-1]).fit_transform(X)
        with suppress(TypeError, ValueError):
            if len(np.shape(X)) == 2:  # a table, which `validate` encodes this way too
                return _TableEncoder().set_output(transform="default").fit_transform(X)
            if _FeatureEncoder.reads(X):  # such as images
                return _FeatureEncoder().fit_transform(X)
    return None


def _split_within(sites: Sites, rng: np.random.RandomState) -> Split:
    """Hold out the same share of every environment's rows."""
    shuffled = rng.permutation(len(sites.index))
    test = sample_within_environments(shuffled, sites.index, _TEST_SHARE)
    return np.setdiff1d(shuffled, test), test


@dataclass(frozen=True)
class _Experiment:
    """The rows, the scorer and the settings with which models are compared."""

    cv: CrossValidation  # holds the rows, and just one scorer
    linear_features: MatrixLike | None  # None if there can be no linear baseline
    min_cell_size: int  # a figure that rests on fewer rows is withheld

    def run(self, models: _Models, splits: list[Split]) -> _Scores:
        """Cross-validate the models and the two baselines on those splits."""
        cv = self.cv
        # `fits` holds each model's held-out predictions, or the error that stopped it.
        fits = cv.predict(models, splits)
        if _UNPENALISED in fits.errors:  # there would be nothing to compare with
            raise fits.errors[_UNPENALISED]
        notes = [f"{label} diverged, and is left out." for label in fits.errors]
        of_models = cv.measure(fits)

        constant = cv.add_constant(fits, splits)
        # The constant was fitted without features, but a user's scorer may read X. So
        # the constant is scored with the real X.
        fits.datasets[constant.name] = cv.data
        measures = {constant.name: fits.measure(constant.name, cv.scorers, cv.seed)}
        linear = None
        if self.linear_features is not None:
            linear = cv.add_linear(fits, splits, self.linear_features, constant)
        if linear is None or cv.failed_scorers(linear.measures):
            notes.append("No linear baseline could be both fitted and scored.")
        else:
            measures[linear.name] = linear.measures

        record = fits.record
        results = HeldOutResults(
            record=record,
            measures=measures | of_models,
            constant=constant.name,
            asked=list(cv.scorers),
        )
        # A count may be small among the tested rows, even if it is not among all rows.
        tested = Labels(record.outcome, record.target, record.sites)
        small_cells = cv.labels.small_cells(self.min_cell_size)
        small_cells |= tested.small_cells(self.min_cell_size)
        scored = _scored_environments(results, cv.labels.sites)
        return _Scores(results, scored, small_cells, notes)


def _scored_environments(results: HeldOutResults, given: Sites) -> set[Hashable]:
    """Return the environments where every model has a score, and warn of the others.

    `given` has all the environments, including any of which no row was tested.
    """
    (scorer_name,) = results.asked
    metric = scorer_name.removeprefix("neg_")
    # The sum is NaN wherever any model's score is.
    totals = np.sum([each[metric].values for each in results.measures.values()], axis=0)
    scores_and_sizes = dict.fromkeys(given.keys, (np.nan, 0))
    for i, environment in enumerate(results.sites.keys):
        scores_and_sizes[environment] = (totals[i], results.sites.sizes[i])
    return set(defined_only(scores_and_sizes, scorer_name))


@dataclass(frozen=True)
class _Scores:
    """Every model's scores on one set of splits, with the tests and tables of them."""

    # Each model's metrics by environment, in which a loss is positive. Its `asked`
    # lists the name of the one scorer.
    results: HeldOutResults
    scored: set[Hashable]  # the environments in which the metric is defined
    # Its `outcomes` are the environments whose scores the report must withhold.
    small_cells: SmallCells
    notes: list[str]  # sentences for the report, on the models that are left out

    @property
    def models(self) -> list[str]:
        return list(self.results.measures)

    @property
    def sign(self) -> int:
        """The factor that makes greater values better: -1 for a loss, and else 1."""
        return score_sign(self.results.asked[0])

    def _estimates(self, model: str) -> _Estimates:
        """Return the model's metric in each environment, with its variance."""
        metric = self.results.asked[0].removeprefix("neg_")
        return self.results.measures[model][metric]

    def worst(self, model: str) -> float:
        """Return the metric in the model's worst environment. A loss is positive."""
        return worst_score(self._estimates(model), self.sign, self.results.sites)

    def gains(self, model: str, other: str, n_comparisons: int) -> tuple[Gain, Gain]:
        """Return the gains over `other`, in the mean and in the worst environment."""
        alpha = _ALPHA / (2 * n_comparisons)  # each comparison makes two tests
        in_mean = paired_gain(self.results, model, other, alpha)
        in_worst = worst_gain(
            self._estimates(model),
            self._estimates(other),
            self.sign,
            self.results.sites,
            alpha,
        )
        return in_mean, in_worst

    def that_beat(
        self, other: str, candidates: Iterable[str], n_comparisons: int
    ) -> list[str]:
        """Return the candidates that beat the model `other`.

        A winner is significantly better in the mean or in the worst environment, and
        significantly worse in neither. A gain's sign is 0 unless it is significant.
        """
        winners = []
        for model in candidates:
            if model not in self.models:  # it diverged
                continue
            signs = [gain.sign for gain in self.gains(model, other, n_comparisons)]
            if max(signs) > 0 and min(signs) >= 0:
                winners.append(model)
        return winners

    @property
    def is_worst_withheld(self) -> bool:
        """Whether any model's worst environment has its scores withheld."""
        sites = self.results.sites
        for model in self.models:
            worst, _ = sites.extremes(self.sign * self._estimates(model).values)
            # `outcomes` is the set of the environments whose scores must be withheld.
            if sites.keys[worst] in self.small_cells.outcomes:
                return True
        return False

    def summary(self, n_comparisons: int) -> Table:
        """Return a row for each model: its scores, and its gains over no penalty."""
        table = []
        for model in self.models:
            mean = self.results.sites.average(self._estimates(model).values)
            in_mean, in_worst = self.gains(model, _UNPENALISED, n_comparisons)
            table.append(
                {
                    "model": model,
                    "mean": self.sign * mean,
                    "mean gain": in_mean.value,
                    "mean ±": in_mean.half_width,
                    "worst": self.sign * self.worst(model),
                    "worst gain": in_worst.value,
                    "worst ±": in_worst.half_width,
                }
            )
        return table

    def by_environment(self) -> Table:
        """Give each environment a row with every model's score."""
        table = []
        for i, environment in enumerate(self.results.sites.keys):
            if environment in self.scored:
                row = {"environment": environment}
                for model in self.models:
                    row[model] = self.sign * float(self._estimates(model).values[i])
                table.append(row)
        return table


def _describe_help(helped: list[str], scores: _Scores, noun: Noun) -> str:
    """Name the penalties that helped, and give the best one's worst score."""
    if not helped:
        return "No penalty helped: none beats the same network without one."
    text = f"A penalty helped: {', '.join(helped)}."
    if scores.is_worst_withheld:
        return text
    best = max(helped, key=lambda model: scores.sign * scores.worst(model))
    return (
        f"{text} With {best}, the worst {noun} scores {scores.worst(best):.3g}, "
        f"against {scores.worst(_UNPENALISED):.3g} without."
    )


def _describe_two_environments(noun: Noun) -> str:
    return (
        f"With two {noun.plural}, holding one out leaves one to train on, and a "
        f"penalty needs two. To tell whether a penalty helps in a new {noun} takes a "
        "third. The first tables show how the baselines carry over from each to the "
        "other. The table 'Within' compares the penalties on held-out rows of both."
    )


def _describe_constant(beats_constant: list[str], noun: Noun) -> str:
    if beats_constant:
        return f"Better than the constant: {', '.join(beats_constant)}."
    return (
        f"Nothing beats the constant in a new {noun}: what these models learn does not "
        "carry over."
    )


def _describe_tables(scorer_name: str, noun: Noun) -> str:
    """Return the finding that explains how to read the tables."""
    metric = metric_label(scorer_name)
    sign = score_sign(scorer_name)
    better = "greater" if sign > 0 else "less"
    return (
        f"Scores are the {metric} on held-out {noun.plural}; {better} is better. Gains "
        "are improvements over the network with no penalty, ± a 95% interval. A mean "
        f"gain within it still counts if every {noun} shows it. They rest on one "
        "training run per fold."
    )
