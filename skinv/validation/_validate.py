"""Hold out each environment, and forecast the next."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.model_selection import KFold, check_cv

from .._core._checks import MatrixLike, as_seed, count_rows
from .._core._nested import brief, fingerprint
from .._core._sites import Sites, Split
from .._core._sklearn import metric_of
from .._core._text import in_words, printable
from .._outcomes import read_target
from ..exceptions import EnvironmentWarning
from ..metrics._resampled import check_scorers
from ..model_selection._held_out import CrossFit, Dataset, predict_held_out
from ..preprocessing import read_amounts
from ..shift._labels import Labels
from ._baselines import Baselines
from ._evidence import _Evidence
from ._models import check_models, is_table
from ._result import Validation
from ._summary import summarise
from ._table import Table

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
    seed = as_seed(random_state)
    models, task = check_models(estimator, seed)
    outcome, target = read_target(read_amounts(y, task), count_rows(X), task)
    outcome.check_learnable(target)
    scorers = check_scorers(scoring, outcome)
    labels = Labels(outcome, target, Sites.read(groups, len(target), "validate"))
    data = Dataset(X, outcome.decode(target), labels.sites)
    splits, notes = _held_out_splits(cv, data, labels)
    n_folds = int(np.clip(len(splits), 2, _SHUFFLED_FOLDS))
    mixed = KFold(n_folds, shuffle=True, random_state=seed).split(target)

    def predict(models: dict[str, Any], splits: list[Split]) -> CrossFit:
        keep = not all(map(metric_of, scorers.values()))
        options: Any = {"keep_models": keep, "n_jobs": n_jobs, "verbose": verbose}
        fits = predict_held_out(models, outcome, data, splits, **options)
        notes.extend(_failures(fits))
        return fits

    fits = predict(models, splits)
    models = dict(fits.estimators)
    measures = {name: fits.measure(name, scorers, seed) for name in models}
    shuffled = predict(models, labels.learnable(mixed)).by_fold()
    promised = {
        name: shuffled.measure(name, scorers, seed, budget=10)
        for name in shuffled.estimators
    }

    baselines, surveyed = Baselines(fits, data, splits, scorers, seed), {}
    if is_table(X, models) and (table := Table.read(X, models, labels, notes)):
        baselines.add_linear(table.encoded)
        surveyed = table.survey(labels, seed)
    evidence = _Evidence(
        record=fits.record,
        measures=measures | baselines.measures,
        constant=baselines.constant,
        linear=baselines.linear,
        asked=list(scorers),
        fingerprints={name: fingerprint(model) for name, model in models.items()},
    )
    design = (
        "We used internal-external cross-validation: "
        f"{len(evidence.sites):,} environments ({len(fits.record.rows):,} rows) were "
        f"held out {_how(cv, len(splits), len(evidence.sites))}, and predicted by "
        "models that were fitted anew without them. We tested "
        f"{'; '.join(map(brief, models.values()))}. As baselines we took "
        f"{baselines.design}. Shuffled {n_folds}-fold cross-validation served for "
        f"contrast. The seed was {seed}."
    )
    if scorers:
        design += " Added scorers have bootstrap intervals."
    notes += baselines.notes
    return summarise(evidence, y, groups, design, notes, promised, **surveyed)


def _held_out_splits(
    cv: Any, data: Dataset, labels: Labels
) -> tuple[list[Split], list[str]]:
    """Return splits that test a row once at most, and a note on those left untested."""
    sites = labels.sites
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
    untested = np.flatnonzero(~sites.holding(is_tested))
    names = in_words(printable(sites.keys[i]) for i in untested)
    note = f"These were never held out, and have no score: {names}."
    return splits, [note] if names else []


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
