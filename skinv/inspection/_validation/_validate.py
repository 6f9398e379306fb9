"""Hold out each environment, and forecast the next."""

import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.model_selection import KFold, check_cv
from sklearn.utils import check_random_state

from ..._core._checks import MatrixLike, count_rows
from ..._core._sklearn import metric_of
from ..._core._text import format_names, in_words, printable
from ...exceptions import EnvironmentWarning
from ...metrics._calibration import ByEnvironment
from ...metrics._measures import Measures
from ...model_selection._held_out import (
    Dataset,
    HeldOut,
    Split,
    deal_environments,
    predict_held_out,
)
from .._labels import LabelSummary
from ._evidence import _Evidence, measure
from ._models import (
    LINEAR_ROWS,
    check_models,
    check_target,
    is_table,
    predict_baselines,
    unused_name,
)
from ._result import Validation
from ._scorers import add_scores, check_scorers
from ._summary import summarise
from ._unlike import describe_sample, search_sample, unlike_columns

_FOLDS, _SHUFFLED_FOLDS = 10, 5


def validate(
    estimator: BaseEstimator | Mapping[str, BaseEstimator],
    X: MatrixLike,
    y: ArrayLike,
    groups: ArrayLike,
    *,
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
    estimator : classifier or regressor, or a dict of them by name
        Of any kind, pipelines and searches included. Each gets X as it is, and
        ``groups`` if it takes them.
    X : array-like, data frame or sparse matrix
        Anything but a table, such as a list of texts, gets no linear baseline.
    y : array-like of shape (n_samples,)
        Of two classes, the second in sorted order is the event whose risk is judged.
    groups : array-like of shape (n_samples,)
        Each row's environment.
    scoring : str, scorer, or a list or dict of them, default=None
        Measured beside the standard metrics, with bootstrap intervals. The first then
        ranks the models, which otherwise the log loss or the RMSE does.
    cv : int, splitter or iterable, default=None
        A number is that many folds of whole environments. None is 10, so that up to
        ten are held out one by one. A split that trains and tests on the same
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
    0.86, from 0.51 to 0.97
    """
    rng = check_random_state(random_state)
    seed = int(
        random_state if isinstance(random_state, Integral) else rng.randint(2**31)
    )
    models, task = check_models(estimator, seed)
    target, classes = check_target(y, task, count_rows(X))
    scorers = check_scorers(scoring, classes)
    labels = LabelSummary.of(target, groups, task, len(target), "validate")
    data = Dataset(X, target, groups, "validate")
    splits, notes = _held_out_splits(cv, data, labels)
    n_folds = int(np.clip(len(splits), 2, _SHUFFLED_FOLDS))
    mixed = KFold(n_folds, shuffle=True, random_state=seed).split(target)

    def predict(models: dict[str, Any], splits: list[Split]) -> dict[str, HeldOut]:
        keep = not all(map(metric_of, scorers.values()))
        options: Any = {"keep_models": keep, "n_jobs": n_jobs, "verbose": verbose}
        return _successes(predict_held_out(models, data, splits, **options), notes)

    has_table = is_table(X, models)
    held_out = predict(models, splits)
    shuffled = predict({m: models[m] for m in held_out}, labels.learnable(mixed))
    plain = predict_baselines(data, splits, task, has_table=has_table, seed=seed)
    plain = {unused_name(name, models): result for name, result in plain.items()}
    held_out |= plain
    constant, linear, *_ = *plain, None

    rows = held_out[constant].rows
    tested, index = np.unique(labels.index[rows], return_inverse=True)
    evidence = _Evidence.of(
        target[rows],
        classes,
        index,
        {name: _responses(result) for name, result in held_out.items()},
        environments=[labels.environments[i] for i in tested],
        asked=list(scorers),
        constant=constant,
        linear=linear,
    )
    promised: dict[str, Measures] = {}
    for name, result in shuffled.items():
        by_fold = ByEnvironment(result.folds)
        promised[name] = measure(
            target[result.rows], classes, _responses(result), by_fold
        )
        add_scores(promised[name], scorers, result, result.folds, seed, budget=10)
    for name, result in held_out.items():
        # A scorer may read what only the user's models have, such as their coef_.
        with suppress(*[AttributeError, TypeError] * (name in plain)):
            add_scores(evidence.measures[name], scorers, result, index, seed)

    shift = columns = shortcuts = None
    if has_table:
        shift = describe_sample(data, labels, seed)
        columns = unlike_columns(X, labels)
        shortcuts = search_sample(data, classes, seed)
    return summarise(
        evidence,
        predictions={m: _in_row_order(r, len(target)) for m, r in held_out.items()},
        target=y,
        groups=groups,
        design=_design(evidence, models, cv, len(splits), n_folds, seed),
        notes=notes,
        shuffled=promised,
        columns=columns,
        shift=shift,
        shortcuts=shortcuts,
    )


def _held_out_splits(
    cv: Any, data: Dataset, labels: LabelSummary
) -> tuple[list[Split], list[str]]:
    """Return splits that test a row once at most, and a note on those left untested."""
    if cv is None or isinstance(cv, Integral):
        given = deal_environments(labels.index, _FOLDS if cv is None else int(cv))
    else:
        given = data.split(check_cv(cv))
    places, splits = np.arange(len(labels.index)), []
    is_tested = np.zeros(len(places), dtype=bool)
    for train, test in labels.learnable(given):
        if len(both := np.intersect1d(labels.index[train], labels.index[test])):
            names = format_names(labels.environments[i] for i in both)
            raise ValueError(
                f"cv trains and tests on the same environments ({names}), so its "
                "scores say nothing of a new one. Leave cv at None, or pass a splitter "
                "of whole environments, such as GroupKFold or ForwardEnvironmentSplit."
            )
        if len(fresh := places[test][~is_tested[test]]):
            splits.append((places[train], fresh))
            is_tested[fresh] = True
    if not labels.has_contrast(is_tested):
        raise ValueError(
            "The environments that can be held out hold only one class, so no model "
            "can be judged there. Each class must occur in at least two environments."
        )
    untested = np.setdiff1d(labels.index, labels.index[is_tested])
    names = in_words(printable(labels.environments[i]) for i in untested)
    note = f"These were never held out, and have no score: {names}."
    return splits, [note] if len(untested) else []


def _successes(results: dict[str, Any], notes: list[str]) -> dict[str, HeldOut]:
    """Leave out the networks that diverged, unless nothing else is left."""
    errors = {name: r for name, r in results.items() if isinstance(r, Exception)}
    if len(errors) == len(results):
        raise errors.popitem()[1]
    for name in errors:
        notes.append(f"{name} diverged in training, and is left out there.")
        warnings.warn(printable(notes[-1]), EnvironmentWarning, stacklevel=4)
    kept = {name: r for name, r in results.items() if name not in errors}
    for name, result in kept.items():
        for method, values in result.predictions.responses.items():
            if values.dtype.kind == "f" and not np.isfinite(values).all():
                raise ValueError(
                    f"The {method} of {name!r} gives NaN or infinity for some held-out "
                    "rows. Check X for missing or extreme values."
                )
    return kept


def _responses(result: HeldOut) -> dict[str, NDArray[Any]]:
    responses = result.predictions.responses
    return responses | {"predict": responses["predict"].ravel()}


def _in_row_order(result: HeldOut, n_rows: int) -> NDArray[Any]:
    responses = _responses(result)
    values = responses.get("predict_proba", responses["predict"])
    if len(values) == n_rows:
        return values[np.argsort(result.rows)]
    kind = float if values.dtype.kind in "iuf" else object
    whole = np.full((n_rows, *values.shape[1:]), np.nan, dtype=kind)
    whole[result.rows] = values
    return whole


def _design(
    evidence: _Evidence,
    models: Mapping[str, BaseEstimator],
    cv: Any,
    n_splits: int,
    n_shuffled: int,
    seed: int,
) -> str:
    def brief(thing: Any) -> str:
        return " ".join(re.sub(r" at 0x\w+", "", repr(thing)).split())

    how = f"in {n_splits} folds of whole environments"
    if hasattr(cv, "split"):
        how = f"in {n_splits} splits by {brief(cv)}"
    elif n_splits == len(evidence.environments):
        how = "one at a time"
    linear = bool(evidence.linear) * (
        f", and ridge or logistic regression on at most {LINEAR_ROWS:,} rows, whose "
        "columns were scaled and one-hot encoded beforehand without the target"
    )
    return (
        f"We used internal-external cross-validation: {len(evidence.environments):,} "
        f"environments ({len(evidence.y):,} rows) were held out {how}, and predicted "
        "by models that were fitted anew without them. We tested "
        f"{'; '.join(brief(models[name]) for name in evidence.own)}. As baselines we "
        f"took the training average{linear}. Shuffled {n_shuffled}-fold "
        f"cross-validation served for contrast. The seed was {seed}."
        + bool(evidence.asked)
        * " Added scorers have bootstrap intervals."
    )
