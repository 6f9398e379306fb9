"""A fitted model's score, with an interval, and calibration in each environment."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils.validation import check_is_fitted

from .._core._nested import own_task
from .._core._quiet import warn
from .._core._text import format_names
from .._core._types import Floats, MatrixLike
from .._inputs import Inputs, Labels
from .._outcomes import Outcome, estimator_task, of_classes
from .._reporting._report import Table
from ..metrics import HeldOutPredictions
from ..metrics._by_environment import defined_only
from ..metrics._names import everyday
from ..metrics._resampled import one_scorer
from ..metrics._subsets import Scoring
from ..model_selection._held_out import CrossFit, Dataset


def read_labels(
    estimator: BaseEstimator,
    X: MatrixLike,
    y: ArrayLike,
    groups: ArrayLike,
    caller: str,
    least: int = 2,
) -> Labels:
    """Read y as the estimator would, and at `least` so many environments."""
    if (task := estimator_task(estimator)) == "auto":
        raise TypeError(
            f"{type(estimator).__name__} is no classifier or regressor. Pass one."
        )
    if own_task(estimator):
        raise TypeError(f"{caller} takes no model of counts or of times. Use validate.")
    return Inputs(X, y, groups).read(
        caller, task, least_environments=least, several_outputs=True
    )


def score_environments(
    fitted: BaseEstimator, X: MatrixLike, labels: Labels, scoring: Scoring, seed: int
) -> tuple[Table, str]:
    """Return a row by environment, with signed scores, and the scorer's name."""
    check_is_fitted(fitted)
    sites = labels.sites
    outcome = labels.outcome
    if is_classifier(fitted):
        outcome = _with_classes_of(fitted, outcome.decode(np.unique(labels.target)))
    name, scorer = one_scorer(scoring, outcome)
    data = Dataset(X, labels.outcome.decode(labels.target), sites)
    fits = CrossFit.of_fitted("model", fitted, outcome, data)
    found = fits.measure("model", {name: scorer}, seed)[name.removeprefix("neg_")]
    sign, record = everyday(name)[1], fits.record
    low, high = np.sort([sign * found.low, sign * found.high], axis=0)
    columns = {"score": sign * found.values, "low": low, "high": high}
    if record.predicts("model"):
        columns |= _miscalibration(fitted, record)
    table: Table = [
        row | {key: float(values[i]) for key, values in columns.items()}
        for i, row in enumerate(labels.table())
    ]
    defined_only({r["environment"]: (r["score"], r["size"]) for r in table}, name)
    return table, name


def _with_classes_of(fitted: BaseEstimator, classes: NDArray[Any]) -> Outcome:
    """Return the outcome that has both y's `classes` and the model's own."""
    known = np.asarray(fitted.classes_)
    if known.dtype.kind == classes.dtype.kind == "M":  # dates, perhaps in two units
        known = known.astype(classes.dtype)
    unknown = [label for label in classes if label not in set(known)]
    if unknown:
        problem = (
            f"y has classes that the model does not know: {format_names(unknown)}. "
            f"Its own are {format_names(known)}."
        )
        if len(unknown) == len(classes):
            raise ValueError(
                f"{problem} Pass labels of the task that it was fitted on."
            )
        warn(f"{problem} Those rows count as mistakes.", stacklevel=4)
    return of_classes(np.union1d(known, classes))


def _miscalibration(
    fitted: BaseEstimator, record: HeldOutPredictions
) -> dict[str, Floats]:
    """Sum up each environment's calibration in one number, under its name."""
    observed, expected = record.observed_expected("model")
    errors = (expected - observed).reshape(len(observed), -1)
    if not is_classifier(fitted):
        return {"mean error": record.sites.mean(errors).mean(axis=1)}
    # The expected calibration error, over ten bins of probability.
    bins = np.minimum(expected * 10, 9).astype(np.intp)
    gaps = record.sites.mean((bins[:, None] == range(10)) * errors)
    return {"calibration error": np.abs(gaps).sum(axis=1)}
