"""A fitted model's score, with an interval, and calibration in each environment."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from .._core._checks import count_rows
from .._core._nested import own_task
from .._core._types import MatrixLike
from .._outcomes import estimator_task
from .._reporting._report import Table
from ..metrics._by_environment import defined_only
from ..metrics._names import everyday
from ..metrics._resampled import one_scorer
from ..metrics._subsets import Scoring
from ..model_selection._held_out import CrossFit, Dataset
from ..shift._labels import Labels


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
    return Labels.read(y, groups, count_rows(X), caller, task, least=least)


def score_environments(
    fitted: BaseEstimator, X: MatrixLike, labels: Labels, scoring: Scoring, seed: int
) -> tuple[Table, str]:
    """Return a row by environment, with signed scores, and the scorer's name."""
    check_is_fitted(fitted)
    outcome, sites = labels.outcome.known_to(fitted), labels.sites
    name, scorer = one_scorer(scoring, outcome)
    data = Dataset(X, labels.outcome.decode(labels.target), sites)
    fits = CrossFit.of_fitted("model", fitted, outcome, data)
    found = fits.measure("model", {name: scorer}, seed)[name.removeprefix("neg_")]
    sign, record = everyday(name)[1], fits.record
    low, high = np.sort([sign * found.low, sign * found.high], axis=0)
    columns = {"score": sign * found.values, "low": low, "high": high}
    if record.predicts("model"):
        columns |= outcome.miscalibration(
            record.target, record.prediction("model"), sites
        )
    table: Table = [
        row | {key: float(values[i]) for key, values in columns.items()}
        for i, row in enumerate(labels.table())
    ]
    defined_only({r["environment"]: (r["score"], r["size"]) for r in table}, name)
    return table, name
