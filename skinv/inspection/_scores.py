"""A fitted model's score, its 95% interval and its calibration in each environment.

Nothing is fitted here. `environment_report` prints these scores, and
`EnvironmentScoresDisplay` draws them.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils.validation import check_is_fitted

from .._core._nested import untagged_task
from .._core._quiet import warn
from .._core._text import format_names
from .._core._types import Floats, MatrixLike
from .._inputs import Inputs, Labels
from .._outcomes import Outcome, estimator_task, of_classes
from .._reporting._report import Table
from ..metrics import HeldOutPredictions
from ..metrics._by_environment import defined_only
from ..metrics._names import score_sign
from ..metrics._scoring_argument import one_scorer
from ..metrics._subsets import Scoring
from ..model_selection._held_out import CrossFit, Dataset

# The customary number of bins of probability in the expected calibration error.
_CALIBRATION_BINS = 10


def read_labels(
    estimator: BaseEstimator, inputs: Inputs, caller: str, least_environments: int = 2
) -> Labels:
    """Read y and the environments, for a classifier or a regressor.

    Any other estimator raises an error. There must be at least `least_environments`
    environments, and y may have several columns. `caller` is the name of the public
    function, for error messages.
    """
    task = estimator_task(estimator)
    if task == "auto":  # the estimator's tags don't say what it predicts
        raise TypeError(
            f"{type(estimator).__name__} is no classifier or regressor. Pass one."
        )
    if untagged_task(estimator):  # "counts" or "survival", which have no tags
        raise TypeError(f"{caller} takes no model of counts or of times. Use validate.")
    return inputs.read(
        caller, task, least_environments=least_environments, several_outputs=True
    )


def score_environments(
    fitted: BaseEstimator, X: MatrixLike, labels: Labels, scoring: Scoring, seed: int
) -> tuple[Table, str]:
    """Return a table with a row for each environment, and the scorer's name.

    A row has the environment's size and mean target, the ``score`` with its interval
    from ``low`` to ``high``, and a measure of calibration. Scores have the scorer's
    sign, so greater is better.
    """
    check_is_fitted(fitted)
    y = labels.outcome.decode(labels.target)
    outcome = labels.outcome
    if is_classifier(fitted):
        outcome = _with_classes_of(fitted, outcome.decode(np.unique(labels.target)))
    name, scorer = one_scorer(scoring, outcome)
    # Store the fitted model's predictions of these rows under the name "model". This
    # gives the same object as a cross-validation would, but fits nothing.
    fits = CrossFit.of_fitted("model", fitted, outcome, Dataset(X, y, labels.sites))
    # `measure` gives each metric's estimates by environment, the scorer's among them.
    measures = fits.measure("model", {name: scorer}, seed)

    # The measures hold a loss as positive, and negating it swaps the interval's ends.
    estimates = measures[name.removeprefix("neg_")]
    sign = score_sign(name)
    low, high = np.sort([sign * estimates.low, sign * estimates.high], axis=0)
    columns = {"score": sign * estimates.values, "low": low, "high": high}
    if fits.record.predicts("model"):  # False for a classifier without probabilities
        if is_classifier(fitted):
            columns["calibration error"] = _calibration_error(fits.record)
        else:
            columns["mean error"] = _mean_error(fits.record)

    table = labels.table()  # each environment's name, size and mean target
    for i, row in enumerate(table):
        row |= {column: float(values[i]) for column, values in columns.items()}
    # This warns of environments without a score, and raises if none has one.
    scores = {row["environment"]: (row["score"], row["size"]) for row in table}
    defined_only(scores, name)
    return table, name


def _with_classes_of(fitted: BaseEstimator, classes: NDArray[Any]) -> Outcome:
    """Return an outcome with both the `classes` of y and those of the model.

    Warns if some classes of y are new to the model, and raises if all are.
    """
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


def _mean_error(record: HeldOutPredictions) -> Floats:
    """Return each environment's mean of prediction less target, over all outputs."""
    observed, expected = record.observed_expected("model")
    errors = (expected - observed).reshape(len(observed), -1)
    return record.sites.mean(errors).mean(axis=1)


def _calibration_error(record: HeldOutPredictions) -> Floats:
    """Return each environment's expected calibration error.

    The rows are binned by their predicted probability. In each bin, take the absolute
    difference between the mean probability and the observed rate. The result is the
    mean of those differences, weighted by the bins' shares of the rows.
    """
    observed, expected = record.observed_expected("model")
    errors = (expected - observed).reshape(len(observed), -1)
    last_bin = _CALIBRATION_BINS - 1
    bins = np.minimum(expected * _CALIBRATION_BINS, last_bin).astype(np.intp)
    is_in_bin = bins[:, None] == np.arange(_CALIBRATION_BINS)
    # Averaging a bin's errors over all of the environment's rows, with 0 for the rows
    # of other bins, gives the bin's mean error times its share of the rows.
    weighted_errors = record.sites.mean(np.where(is_in_bin, errors, 0.0))
    return np.abs(weighted_errors).sum(axis=1)
