"""Hold out each environment, and forecast the next."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import check_cv

from .._core._checks import as_seed, count_rows
from .._core._groups import are_times
from .._core._nested import brief, fingerprint, trainable_models
from .._core._sites import as_splits
from .._core._sklearn import metric_of
from .._core._subjects import MIN_CELL_SIZE
from .._core._text import in_words, printable
from .._core._types import MatrixLike, Split
from .._inputs import Labels
from ..exceptions import EnvironmentWarning
from ..metrics._resampled import check_scorers
from ..model_selection import ForwardEnvironmentSplit
from ..model_selection._held_out import CrossFit, Dataset, predict_held_out
from ._baselines import Baselines
from ._evidence import HeldOutResults
from ._findings import Finding
from ._known import describe_known_sites, knows_sites, without_known_sites
from ._methods import describe_models, is_blend
from ._models import check_models, is_table, read_for
from ._result import Validation
from ._study import Study
from ._summary import summarise
from ._table import Table

_FOLDS, _SHUFFLED_FOLDS = 10, 5


def validate(
    estimator: BaseEstimator | Mapping[str, BaseEstimator],
    X: MatrixLike,
    y: ArrayLike,
    groups: ArrayLike | None = None,
    *,
    subjects: ArrayLike | None = None,
    horizon: float | None = None,
    exposure: ArrayLike | None = None,
    pos_label: Any = None,
    baseline: Any = None,
    subgroups: Any = None,
    thresholds: ArrayLike | None = None,
    min_cell_size: int = MIN_CELL_SIZE,
    scoring: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: bool = False,
    random_state: int | np.random.RandomState | None = 0,
) -> Validation:
    """Find out how a model will do in an environment that it has not seen.

    Each environment is predicted by a copy of the model that was fitted on others. The
    scores are pooled into a forecast for the next environment, and compared with those
    of a linear model, of a constant, and of an ordinary shuffled split.

    Parameters
    ----------
    estimator : classifier, regressor or survival model, or a dict of them by name
        Of any kind, pipelines, searches and scikit-survival's included. Each gets X as
        it is, and ``groups`` if it takes them.
    X : array-like, data frame or sparse matrix
        Anything but a table, such as a list of texts, gets no linear baseline.
    y : array-like of shape (n_samples,)
        Or times to an event, as `AutoSurvival` takes them.
    groups : array-like of shape (n_samples,), default=None
        Each row's environment. A model that was fitted elsewhere and wrapped by
        `skinv.freeze` needs none, and then gets all but the forecast.
    subjects : array-like of shape (n_samples,) or data frame, default=None
        Who each row is about, where a patient or a machine has several. No split then
        trains on a subject whom it tests, and every interval and test allows for rows
        that are alike. If each environment numbers its subjects anew, pass both
        columns. None takes exact duplicates within an environment for one subject.
    horizon : float, default=None
        For times to an event, the time by which risks are judged. None is the model's
        own, or else the time by which half of the events have happened.
    exposure : array-like of shape (n_samples,), default=None
        What each count in y was counted over. A regressor that takes no exposure
        learns the rates, with the exposure as their weight.
    pos_label : one of two classes, or a cause, default=None
        The event whose risk is judged. None is 1, true or yes where the labels are
        such, and otherwise the rarer class.
    baseline : array-like, or a frame or dict of them, default=None
        An existing score to beat: points, risks or a yes/no rule, which are compared
        by AUC, or predicted values. Rows where it has a gap are left out of that.
    subgroups : data frame, series or dict of columns, default=None
        Columns to break the results down by, each of 50 levels at most. Numbers and
        dates of over ten values are cut into quarters.
    thresholds : array-like of float, default=None
        Risks at which you would act, for the sensitivity, specificity and predictive
        values. None is three round ones near the prevalence.
    min_cell_size : int, default=5
        The page and the printed report withhold what rests on fewer subjects, and
        what that could be worked out from. ``to_frame`` keeps it.
    scoring : str, scorer, or a list or dict of them, default=None
        Measured beside the standard metrics, with bootstrap intervals. The first then
        ranks the models, which otherwise the log loss or the RMSE does.
    cv : int, splitter or iterable, default=None
        A number is that many folds of whole environments. None is 10, so that up to
        ten are held out one by one, unless they are years or dates: those are each
        predicted from the earlier ones. A split that trains and tests on the same
        environment is refused. A row that is tested twice counts the first time.
    n_jobs : int, default=None
        Fits in parallel.
    verbose : bool, default=False
        Show progress bars.
    random_state : int, RandomState or None, default=0
        Seeds the shuffled split, the bootstrap, and models that have no seed.

    Returns
    -------
    skinv.inspection.Validation

    See Also
    --------
    validate_predictions : The same for predictions that were made elsewhere.
    skinv.inspection.Validation : The result, with its tables and its web page.
    adapt : Adjusts the model to the environment where it is used.

    References
    ----------
    Debray et al., "A guide to systematic review and meta-analysis of prediction model
    performance", BMJ 356, 2017.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skinv import validate
    >>> from skinv.datasets import make_spurious_classification
    >>> X, y, site = make_spurious_classification(
    ...     500, spurious_flips=(0.1, 0.2, 0.3, 0.2, 0.4), random_state=0
    ... )
    >>> auc = validate(LogisticRegression(), X, y, site).forecast("roc_auc")
    >>> print(f"{auc.estimate:.2f}, from {auc.low:.2f} to {auc.high:.2f}")
    0.86, from 0.61 to 0.96
    """
    seed = as_seed(random_state)
    models, task = check_models(estimator, seed)
    outcome, target = read_for(models, task, y, count_rows(X), horizon, exposure)
    options = {"pos_label": pos_label, "baseline": baseline, "subgroups": subgroups}
    study = Study.read(
        outcome,
        target,
        y,
        groups,
        "validate",
        X,
        thresholds=thresholds,
        min_cell_size=min_cell_size,
        subjects=subjects,
        **options,
    )
    labels, outcome = study.labels, study.labels.outcome
    scorers, is_single = check_scorers(scoring, outcome), len(labels.sites) == 1
    data = Dataset.of(X, outcome, labels.target, labels.sites, subjects=subjects)
    if cv is None and not is_single:
        cv = _in_order_of_time(models, study)
    splits = _whole(models, labels) if is_single else _held_out_splits(cv, data, study)
    table = Table.read(X, models, study) if is_table(X, models) else None

    def predict(models: dict[str, Any], splits: list[Split], keep: bool) -> CrossFit:
        keep = keep or not all(map(metric_of, scorers.values()))
        options: Any = {"keep_models": keep, "n_jobs": n_jobs, "verbose": verbose}
        fits = predict_held_out(models, outcome, data, splits, **options)
        study.findings += [Finding("note", text) for text in _failures(fits)]
        return fits

    # No held-out row comes from a known environment.
    for_new = {name: without_known_sites(model) for name, model in models.items()}
    fits = predict(for_new, splits, any(map(is_blend, models.values())))
    # Nor will a row to come, where the environments are times.
    knowing = {
        name: models[name]
        for name in fits.estimators
        if knows_sites(models[name]) and not are_times(labels.sites.names)
    }
    models = dict(fits.estimators)
    measures = {name: fits.measure(name, scorers, seed) for name in models}
    existing = study.add_scores(fits.record, study.existing)
    measures |= {name: fits.record.measure(name) for name in existing}
    baselines, promised = Baselines(fits, data, splits, scorers, seed), {}
    design = "We assessed models that were fitted elsewhere, as they were."
    if not is_single:
        n_folds = int(np.clip(len(splits), 2, _SHUFFLED_FOLDS))
        mixed = as_splits(
            labels.sites.assign_folds(n_folds, np.random.RandomState(seed))
        )
        within = predict(models | knowing, labels.learnable(mixed), bool(knowing))
        study.findings += describe_known_sites(within, knowing)
        shuffled = within.by_fold()
        promised = {
            name: shuffled.measure(name, scorers, seed, budget=10)
            for name in shuffled.estimators
        }
        design = (
            "We used internal-external cross-validation: the environments were held "
            f"out {_how(cv, len(splits), len(fits.record.sites))}, and predicted by "
            f"models that were fitted anew without them. Shuffled {n_folds}-fold "
            f"cross-validation served for contrast. The seed was {seed}."
        )
        if table:
            baselines.add_linear(table.encoded)
            table.survey(study, seed)
    study.findings += [Finding("note", text) for text in baselines.notes]
    study.methods += [design, *describe_models(fits, models, study.predictors)]
    study.methods.append(f"As baselines we took {baselines.design}.")
    evidence = HeldOutResults(
        record=fits.record,
        measures=measures | baselines.measures,
        constant=baselines.constant,
        linear=baselines.linear,
        asked=list(scorers),
        fingerprints={name: fingerprint(model) for name, model in models.items()},
        existing=existing,
        refitted=tuple(
            n for n, m in models.items() if not isinstance(m, FrozenEstimator)
        ),
    )
    return summarise(evidence, study, promised)


def _whole(models: Mapping[str, Any], labels: Labels) -> list[Split]:
    """Return the one split that tests models from elsewhere in a single environment."""
    if not all(isinstance(model, FrozenEstimator) for model in models.values()):
        raise ValueError(
            "validate holds out environments, but groups is missing or holds only one "
            "environment. Pass rows from at least two. To test a model that was fitted "
            "elsewhere, wrap it in skinv.freeze, or use validate_predictions."
        )
    rows = np.arange(len(labels.target))
    return [(rows, rows)]


def _in_order_of_time(models: Mapping[str, Any], study: Study) -> Any:
    """Return a splitter that never trains on the future, if environments are times."""
    sites = study.labels.sites
    is_frozen = all(isinstance(model, FrozenEstimator) for model in models.values())
    if is_frozen or not are_times(sites.names):
        return None
    compares = any(map(trainable_models, models.values()))
    n_splits = min(_FOLDS, len(sites) - (2 if compares or len(sites) > 3 else 1))
    if n_splits < 2:
        study.note(
            "The environments look like times, but are too few to be taken in order, "
            "so a model was also trained on the future, which may flatter it.",
            "caveat",
        )
        return None
    study.note(
        "The environments are taken as times, so each was predicted from earlier ones "
        f"alone. If they are not, pass cv={_FOLDS} or --order none.",
        "caveat",
    )
    return ForwardEnvironmentSplit(n_splits)


def _held_out_splits(cv: Any, data: Dataset, study: Study) -> list[Split]:
    """Return splits that test a row once at most, and note those left untested."""
    labels, sites = study.labels, study.labels.sites
    if cv is None or isinstance(cv, Integral):
        given = sites.folds(_FOLDS if cv is None else int(cv))
    else:
        given = data.split(check_cv(cv))
    places, splits = np.arange(len(sites.index)), []
    is_tested = np.zeros(len(places), dtype=bool)
    for train, test in labels.learnable(given):
        if (in_both := sites.holding(train) & sites.holding(test)).any():
            raise ValueError(
                "cv trains and tests on the same environments "
                f"({sites.listed(in_both)}), so its scores say nothing of a new one. "
                "Leave cv at None, or pass a splitter of whole environments, such as "
                "GroupKFold or ForwardEnvironmentSplit."
            )
        if len(fresh := places[test][~is_tested[test]]):
            splits.append((places[train], fresh))
            is_tested[fresh] = True
    if not labels.outcome.is_learnable(labels.target[is_tested]):
        raise ValueError(
            "The environments that can be held out hold only one class, so no model "
            "can be judged there. Each class must occur in at least two environments."
        )
    untested = np.flatnonzero(
        ~sites.holding(is_tested | ~labels.outcome.judged(labels.target))
    )
    if names := in_words(printable(sites.keys[i]) for i in untested):
        study.note(f"These were never held out, and have no score: {names}.")
    return splits


def _failures(fits: CrossFit) -> list[str]:
    """Tell of the networks that diverged, or raise if nothing else is left."""
    if not fits.estimators:
        raise fits.errors.popitem()[1]
    for name, responses in fits.record.responses.items():
        for method, values in responses.items():
            if values.dtype.kind == "f" and not np.isfinite(values).all():
                raise ValueError(
                    f"The {method} of {name!r} gives NaN or infinity for some held-out "
                    "rows. Check X for missing or extreme values."
                )
    notes = [f"{n} diverged in training, and is left out there." for n in fits.errors]
    for note in notes:
        warnings.warn(printable(note), EnvironmentWarning, stacklevel=4)
    return notes


def _how(cv: Any, n_splits: int, n_sites: int) -> str:
    if hasattr(cv, "split"):
        return f"in {n_splits} splits by {brief(cv)}"
    if n_splits == n_sites:
        return "one at a time"
    return f"in {n_splits} folds of whole environments"
