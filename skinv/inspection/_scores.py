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
    """Read y and the environments for a classifier or a regressor; refuse any other."""
    task = estimator_task(estimator)
    if task == "auto":
        raise TypeError(
            f"{type(estimator).__name__} is no classifier or regressor. Pass one."
        )
    if untagged_task(estimator):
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
    fits = CrossFit.of_fitted("model", fitted, outcome, Dataset(X, y, labels.sites))
    measures = fits.measure("model", {name: scorer}, seed)

    # The measures hold a loss as positive, and negating it swaps the interval's ends.
    estimates = measures[name.removeprefix("neg_")]
    sign = score_sign(name)
    low, high = np.sort([sign * estimates.low, sign * estimates.high], axis=0)
    columns = {"score": sign * estimates.values, "low": low, "high": high}
    if fits.record.predicts("model"):
        if is_classifier(fitted):
            columns["calibration error"] = _calibration_error(fits.record)
        else:
            columns["mean error"] = _mean_error(fits.record)

    table = labels.table()
    for i, row in enumerate(table):
        row |= {column: float(values[i]) for column, values in columns.items()}
    # This warns of environments without a score, and raises if none has one.
    scores = {row["environment"]: (row["score"], row["size"]) for row in table}
    defined_only(scores, name)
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


def _mean_error(record: HeldOutPredictions) -> Floats:
    """Return each environment's mean of prediction less target, over all outputs."""
    observed, expected = record.observed_expected("model")
    errors = (expected - observed).reshape(len(observed), -1)
    return record.sites.mean(errors).mean(axis=1)


def _calibration_error(record: HeldOutPredictions) -> Floats:
    """Return each environment's expected calibration error.

    That is the gap between the mean probability and the observed rate in each bin of
    probability, averaged with the bins' shares of the rows for weights.
    """
    observed, expected = record.observed_expected("model")
    errors = (expected - observed).reshape(len(observed), -1)
    last_bin = _CALIBRATION_BINS - 1
    bins = np.minimum(expected * _CALIBRATION_BINS, last_bin).astype(np.intp)
    is_in_bin = bins[:, None] == np.arange(_CALIBRATION_BINS)
    # A mean over all of an environment's rows already carries each bin's weight.
    weighted_gaps = record.sites.mean(np.where(is_in_bin, errors, 0.0))
    return np.abs(weighted_gaps).sum(axis=1)
